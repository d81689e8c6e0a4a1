#include "schedule/assembly/assemble.h"

#include <tc/error.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "dsl/text.h"
#include "kernel/kernel.h"
#include "schedule/assembly/directions.h"
#include "schedule/assembly/launches.h"
#include "schedule/assembly/scratch.h"
#include "schedule/stages/in_place.h"
#include "transform/analysis/readers.h"

namespace tc::schedule {
namespace {

Operand operand_for(const Context& context, TensorId id, const Scratch& scratch) {
  const Tensor& tensor = context.flow.tensors[id];
  if (!tensor.slot) return {Operand::Space::temporary, 0, scratch.offset_bytes.at(id)};
  Operand operand =
      context.inner_slots.contains(*tensor.slot)
          ? context.inner_slots.at(*tensor.slot)
          : Operand{tensor.is_by_value ? Operand::Space::value : Operand::Space::argument, *tensor.slot};
  operand.chunk_stride_bytes = tensor.chunk_stride_bytes;
  return operand;
}

Step step_of(const Context& context, const Bundle& bundle, const Scratch& scratch, int first_step) {
  Step step{.is_aside = bundle.is_aside};
  if (first_step > 0) step.after.push_back(first_step - 1);
  for (const int earlier : bundle.after) step.after.push_back(first_step + earlier);
  for (const Part& part : bundle.parts) {
    for (const Part::Parameter& parameter : part.parameters) {
      step.operands.push_back(operand_for(context, parameter.tensor, scratch));
      step.operands.back().map = parameter.map;
    }
    for (const Extent& size : part.sizes)
      step.operands.push_back({.space = Operand::Space::size, .size = size});
    step.scopes.insert(step.scopes.end(), part.scopes.begin(), part.scopes.end());
  }
  if (std::ranges::any_of(bundle.parts, &Part::reports)) step.operands.push_back({Operand::Space::fault});
  step.description = dsl::join(bundle.parts, "; ", [](const Part& part) { return part.description; });
  return step;
}

/// Whether a thread may read `input` when another has already written `output`.
bool is_read_late(const std::vector<Bundle>& bundles, TensorId input, TensorId output) {
  bool is_written = false;
  for (const Bundle& bundle : bundles) {
    for (const Part& part : bundle.parts) {
      const auto has = [&](TensorId tensor) {
        return std::ranges::count(part.parameters, tensor, &Part::Parameter::tensor) > 0;
      };
      if (has(input) && (is_written || part.repeats_points)) return true;
      is_written = is_written || has(output);
    }
  }
  return false;
}

/// An input can be an output's own memory if one stage alone reads it, each element just to compute that
/// element, or if the output's updates spare what is read of it.
std::vector<std::pair<int, int>> in_place_pairs(const Flow& flow, const std::vector<Bundle>& bundles) {
  std::vector<std::pair<int, int>> pairs = inputs_clear_of_updates(flow);
  const std::vector<std::set<size_t>> readers = readers_of(flow);
  for (TensorId input = 0; input < std::ssize(readers); ++input) {
    if (!flow.tensors[input].slot || readers[input].size() != 1) continue;
    const Stage& stage = flow.stages[*readers[input].begin()];
    const std::vector<Expr> reads = reads_of(stage, input);
    if (reads.size() != 1 || !is_elementwise(flow, stage, reads.front()) ||
        !dsl::collect({stage.value}, Kind::reduce).empty())
      continue;
    const Tensor& output = flow.tensors[stage.tensor];
    if (output.slot && output.type == flow.tensors[input].type &&
        !is_read_late(bundles, input, memory_of(flow, stage.tensor)))
      pairs.emplace_back(*flow.tensors[input].slot, *output.slot);
  }
  return pairs;
}

/// A pass that drops a stage which a kernel still needs must not make that kernel read stale memory.
void check_all_are_written(const Flow& flow, const std::vector<Part>& parts) {
  std::set<TensorId> written;
  for (const Part& part : parts) {
    for (const Part::Parameter& parameter : part.parameters) {
      if (parameter.is_written) written.insert(parameter.tensor);
    }
    for (const Part::Parameter& parameter : part.parameters) {
      const Tensor& tensor = flow.tensors[parameter.tensor];
      if (!tensor.slot && !written.contains(parameter.tensor) && count_of_elements(tensor.shape) != 0)
        throw InternalError(fmt::format("no step computes `{}` for {}", tensor.name, part.description));
    }
  }
}

void reserve(Plan& plan, const Scratch& scratch, const Target& target) {
  const int64_t bytes = scratch.total_bytes.typical();
  const Extent before =
      std::exchange(plan.temporary_bytes, greater(plan.temporary_bytes, scratch.total_bytes));
  if (bytes <= before.typical()) return;
  plan.largest_temporary = fmt::format("`{}`, a {}", scratch.largest.name,
                                       describe_extents(scratch.largest.type, scratch.largest.shape));
  if (bytes <= target.memory_bytes) return;
  constexpr double kGiB = 1 << 30;
  throw DeviceError(fmt::format(
      "the temporary {}, cannot be computed in pieces: with it the call needs {:.4g} GiB, and "
      "the device has {:.4g}",
      plan.largest_temporary, std::max(bytes_of(scratch.largest), static_cast<double>(bytes)) / kGiB,
      static_cast<double>(target.memory_bytes) / kGiB));
}

}  // namespace

void assemble(Context& context, std::vector<Part> parts, const Sequence& sequence, Plan& plan,
              Account* account) {
  // From here on the versions of a tensor are one, so that its updates wait for its readers and each other.
  for (Part& part : parts) {
    for (Part::Parameter& parameter : part.parameters)
      parameter.tensor = memory_of(context.flow, parameter.tensor);
  }
  check_all_are_written(context.flow, parts);
  alternate_directions(context, parts);
  const bool is_alone = sequence.sections.size() == 1;
  const std::vector<Bundle> bundles = bundle_parts(context, std::move(parts), is_alone);
  const Scratch scratch = place_temporaries(context.flow, bundles, sequence.carried);
  reserve(plan, scratch, context.target);
  if (account != nullptr) add_steps(*account, context, bundles);
  const auto first_step = static_cast<int>(plan.steps.size());
  for (ChunkLoop loop : context.chunk_loops) {
    loop.first_step = first_step;
    loop.step_count = static_cast<int>(bundles.size());
    plan.chunk_loops.push_back(loop);
  }
  plan.fault_messages = context.fault_messages;
  if (is_alone && context.chunk_loops.empty()) plan.in_place = in_place_pairs(context.flow, bundles);
  plan.decisions = context.decisions();
  plan.notes = context.notes;
  std::map<std::string, int> kernel_positions;
  for (const Kernel& kernel : plan.kernels) kernel_positions.emplace(kernel.name, kernel_positions.size());
  for (const Bundle& bundle : bundles) {
    Step& step = plan.steps.emplace_back(step_of(context, bundle, scratch, first_step));
    if (const std::optional<Action>& call = bundle.parts.front().library_call) {
      step.action = *call;
      continue;
    }
    const std::optional<Kernel>& written = bundle.parts.front().host_kernel;
    Kernel kernel = written ? *written : write_kernel(context.flow, bundle.parts, context.target);
    const auto [known, is_new] = kernel_positions.emplace(kernel.name, plan.kernels.size());
    if (is_new) plan.kernels.push_back(std::move(kernel));
    Launch launch{known->second, 0, bundle.parts.front().rounds};
    for (const Part& part : bundle.parts) launch.blocks += part.blocks;
    step.action = launch;
  }
}

}  // namespace tc::schedule
