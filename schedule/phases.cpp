#include "schedule/phases.h"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <numeric>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "dsl/assumptions.h"
#include "schedule/trace.h"
#include "tc/error.h"
#include "transform/memory/lifetimes.h"
#include "transform/memory/memory.h"
#include "transform/memory/recomputation.h"

namespace tc::schedule {
namespace {

using polyhedral::Link;
using polyhedral::Phase;
using polyhedral::Phases;

/// A tensor that a loop uses lives through all of it.
transform::Scratch place_shared_tensors(const Phases& phases) {
  std::map<TensorId, std::pair<int, int>> spans;  // By the counter of each outermost loop.
  for (int position = 0; position < std::ssize(phases.list); ++position) {
    const std::vector<dsl::Loop>& loops = phases.list[position].loops;
    if (!loops.empty())
      spans.try_emplace(loops.front().counter, position, position).first->second.second = position;
  }
  std::vector<transform::Lifetime> lifetimes;
  for (int position = 0; position < std::ssize(phases.list); ++position) {
    const Phase& phase = phases.list[position];
    const auto [first, last] =
        phase.loops.empty() ? std::pair(position, position) : spans.at(phase.loops.front().counter);
    for (const auto& [slot, link] : phase.links) {
      if (phases.tensors[link.tensor].slot) continue;
      const auto known = std::ranges::find(lifetimes, link.tensor, &transform::Lifetime::tensor);
      (known == lifetimes.end() ? lifetimes.emplace_back(transform::Lifetime{link.tensor, first}) : *known)
          .last = last;
    }
  }
  transform::Scratch scratch;
  place_lifetimes({phases.tensors}, lifetimes, scratch);
  return scratch;
}

/// The copies of long sums in the phases, which have the same bits if they are mapped alike: in chunks of the
/// same shapes, and without options.
class Copies {
 public:
  Copies() = default;
  Copies(const transform::Recomputed& recomputed, size_t rank) : sums_(recomputed.long_sums), cuts_{rank} {}

  /// Lowers the flow of the phase at `position`.
  Plan lower_phase(size_t position, Flow flow, std::span<const Layout> layouts, const Target& target,
                   Options options, Trace* trace) {
    const std::map<TensorId, int>& sums = sums_[position];
    const auto is_about_a_copy = [&, first = flow.first_scope](const std::string& option) {
      return std::ranges::any_of(sums, [&](const auto& entry) {
        return option.substr(0, option.find_first_of("._")) == fmt::format("s{}", first + entry.first);
      });
    };
    std::erase_if(options, [&](const auto& option) { return is_about_a_copy(option.first); });
    transform::CopiedSums copied{cuts_};
    Plan plan = lower(std::move(flow), layouts, target, options, trace, sums.empty() ? nullptr : &copied);
    std::erase_if(plan.decisions, [&](const Decision& decision) { return is_about_a_copy(decision.name); });
    cuts_ = copied.cuts;
    for (const auto& [tensor, sum] : sums) shapes_[sum].insert(copied.shapes[tensor]);
    return plan;
  }

  /// A sum that is whole in each phase saves nothing.
  [[nodiscard]] bool are_cut_alike() const {
    if (!shapes_.empty() && cuts_.loops.empty()) return false;
    return std::ranges::all_of(shapes_, [](const auto& entry) { return entry.second.size() == 1; });
  }
  /// Keeps only the chunks' lengths, so that every phase will take the shortest.
  void start_again() { shapes_.clear(); }

 private:
  std::map<size_t, std::map<TensorId, int>> sums_;
  transform::CopyCuts cuts_;
  std::map<int, std::set<std::set<Shape>>> shapes_;  ///< Per sum, the ways in which phases have cut it.
};

class Linker {
 public:
  Linker(const Phases& phases, std::span<const Layout> layouts)
      : phases_(phases), layouts_(layouts), shared_(place_shared_tensors(phases)) {
    plan_.temporary_bytes = shared_.total_bytes;
    plan_.largest_temporary = fmt::format("`{}`, a {}", shared_.largest.name,
                                          dsl::describe_extents(shared_.largest.type, shared_.largest.shape));
  }

  Plan run(const Target& target, const Options& options, Trace* trace, Copies& copies) && {
    int first_scope = 0;
    for (const Phase& phase : phases_.list) {
      if (phase.flow.stages.empty()) continue;
      std::vector<Layout> layouts(phase.links.rbegin()->first + 1);
      std::vector<Operand> operands(layouts.size());
      for (const auto& [slot, link] : phase.links)
        std::tie(layouts[slot], operands[slot]) = resolve(link, phase.loops);
      Flow flow = phase.flow;
      flow.first_scope = std::exchange(first_scope, first_scope + static_cast<int>(flow.tensors.size()));
      flow.first_fault_site = static_cast<int>(plan_.fault_messages.size());
      Plan own =
          copies.lower_phase(&phase - phases_.list.data(), std::move(flow), layouts, target, options, trace);
      assume_bounded_memory(own, target);
      add(std::move(own), phase.loops, operands);
    }
    if (plan_.temporary_bytes.typical() > target.memory_bytes)
      throw DeviceError(fmt::format(
          "the loops of this call need more memory than the device has; their largest tensor is {}",
          plan_.largest_temporary));
    return std::move(plan_);
  }

 private:
  [[nodiscard]] std::pair<Layout, Operand> resolve(const Link& link,
                                                   const std::vector<dsl::Loop>& loops) const {
    const auto loop = std::ranges::find(loops, link.tensor, &dsl::Loop::counter);
    if (loop != loops.end())
      return {{.is_by_value = true}, {Operand::Space::chunk_start, static_cast<int>(loop - loops.begin())}};

    const Tensor& tensor = phases_.tensors[link.tensor];
    Layout layout = tensor.slot ? layouts_[*tensor.slot] : Layout{};
    Operand operand =
        tensor.slot
            ? Operand{layout.is_by_value ? Operand::Space::value : Operand::Space::argument, *tensor.slot}
            : Operand{Operand::Space::temporary, 0, shared_.offset_bytes.at(link.tensor)};
    operand.chunk_stride_bytes.resize(loops.size());
    if (link.last_tensor) {
      const Extent distance = shared_.offset_bytes.at(*link.last_tensor) - operand.offset_bytes;
      const Extent at_first = distance * floor_remainder(loops.back().count, 2);
      operand.offset_bytes += at_first;
      operand.swap = {static_cast<int>(loops.size()) - 1, distance - 2 * at_first};
    }
    if (!link.rows.empty() && layout.strides.empty()) layout.strides = dense_strides(tensor.shape);
    for (auto row = link.rows.rbegin(); row != link.rows.rend(); ++row) {
      const Extent stride_bytes = layout.strides[row->first] * dsl::size_in_bytes(tensor.type);
      layout.strides.erase(layout.strides.begin() + static_cast<ptrdiff_t>(row->first));
      layout.alignment_bytes =
          static_cast<int>(std::gcd<int64_t>(layout.alignment_bytes, stride_bytes.divisor()));
      operand.offset_bytes += row->second.first * stride_bytes;
      for (size_t k = 0; k < loops.size(); ++k)
        operand.chunk_stride_bytes[k] += row->second.steps[k] * stride_bytes;
    }
    return {layout, operand};
  }

  /// `own` is an operand of a phase's plan, which lies in `depth` loops and whose slots are `slots`.
  [[nodiscard]] Operand linked(const Operand& own, const std::vector<Operand>& slots, size_t depth) const {
    const bool is_slot = own.space == Operand::Space::argument || own.space == Operand::Space::value;
    Operand operand = is_slot ? slots[own.slot] : Operand{own.space, own.slot, own.offset_bytes};
    if (own.space == Operand::Space::temporary) operand.offset_bytes += shared_.total_bytes;
    if (own.space == Operand::Space::chunk_start) operand.slot += static_cast<int>(depth);
    operand.chunk_stride_bytes.resize(depth);
    std::ranges::copy(own.chunk_stride_bytes, std::back_inserter(operand.chunk_stride_bytes));
    operand.map = own.map;
    operand.size = own.size;
    return operand;
  }

  void add(Plan own, const std::vector<dsl::Loop>& loops, const std::vector<Operand>& slots) {
    const auto first_step = static_cast<int>(plan_.steps.size());
    for (const dsl::Loop& loop : loops) {
      const auto [entry, is_new] = loop_positions_.emplace(loop.counter, plan_.chunk_loops.size());
      if (is_new)
        plan_.chunk_loops.push_back(
            {.extent = loop.count, .size = 1, .first_step = first_step, .step_count = 0});
      plan_.chunk_loops[entry->second].step_count += static_cast<int>(own.steps.size());
    }
    for (const ChunkLoop& loop : own.chunk_loops)
      plan_.chunk_loops.emplace_back(loop).first_step += first_step;
    for (Step& step : own.steps) {
      if (auto* launch = std::get_if<Launch>(&step.action))
        launch->kernel = position_of(own.kernels[launch->kernel]);
      for (Operand& operand : step.operands) operand = linked(operand, slots, loops.size());
      step.after.assign(plan_.steps.empty() ? 0 : 1, static_cast<int>(plan_.steps.size()) - 1);
      step.is_aside = false;
      plan_.steps.push_back(std::move(step));
    }
    plan_.temporary_bytes = greater(plan_.temporary_bytes, shared_.total_bytes + own.temporary_bytes);
    for (size_t site = plan_.fault_messages.size(); site < own.fault_messages.size(); ++site)
      plan_.fault_messages.push_back(own.fault_messages[site]);
    for (const Decision& decision : own.decisions) {
      if (std::ranges::count(plan_.decisions, decision.name, &Decision::name) == 0)
        plan_.decisions.push_back(decision);
    }
    std::ranges::move(own.notes, std::back_inserter(plan_.notes));
  }

  int position_of(const Kernel& kernel) {
    const auto position = static_cast<int>(std::ranges::find(plan_.kernels, kernel.name, &Kernel::name) -
                                           plan_.kernels.begin());
    if (position == std::ssize(plan_.kernels)) plan_.kernels.push_back(kernel);
    return position;
  }

  const Phases& phases_;
  std::span<const Layout> layouts_;
  transform::Scratch shared_;
  std::map<TensorId, size_t> loop_positions_;  ///< In the plan, by counter.
  Plan plan_;
};

/// Absent if the copies of a long sum cannot all be cut along the dimension of that `rank` by length.
std::optional<Plan> lower_with_copies(const transform::Recomputed& recomputed, size_t rank,
                                      std::span<const Layout> layouts, const Target& target,
                                      const Options& options, Trace* trace) {
  Copies copies(recomputed, rank);
  const Trace before = trace != nullptr ? *trace : Trace{};
  for (int round = 0; round < 2; ++round) {
    dsl::Attempt attempt;
    std::optional<Plan> plan;
    try {
      plan = Linker(recomputed.phases, layouts).run(target, options, trace, copies);
    } catch (const DeviceError&) {
      // A copy that stays whole may outgrow the device, where another rank would do.
      if (recomputed.long_sum_count == 0) throw;
    }
    if (plan && copies.are_cut_alike()) {
      attempt.keep();
      return plan;
    }
    if (trace != nullptr) *trace = before;
    copies.start_again();
  }
  return std::nullopt;
}

Plan lower_loops(const Phases& phases, std::span<const Layout> layouts, const Target& target,
                 const Options& options, Trace* trace) {
  const std::optional<transform::Recomputed> recomputed =
      transform::recompute_in_each_phase(phases, target, options);
  for (size_t rank = 0; recomputed && rank < 2; ++rank) {
    if (std::optional<Plan> plan = lower_with_copies(*recomputed, rank, layouts, target, options, trace))
      return std::move(*plan);
  }
  Copies none;
  return Linker(phases, layouts).run(target, options, trace, none);
}

}  // namespace

Plan lower(const Phases& phases, std::span<const Layout> layouts, const Target& target,
           const Options& options, Trace* trace) {
  if (phases.list.size() > 1) return lower_loops(phases, layouts, target, options, trace);
  Plan plan = lower(phases.list.front().flow, layouts, target, options, trace);
  assume_bounded_memory(plan, target);
  return plan;
}

}  // namespace tc::schedule
