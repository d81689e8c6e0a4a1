#include "schedule/lower.h"

#include <fmt/core.h>

#include <array>

#include "dsl/algebra/rewrite.h"
#include "dsl/assumptions.h"
#include "schedule/assembly/assemble.h"
#include "schedule/cpu/map_for_cpu.h"
#include "schedule/gpu/map_groups.h"
#include "schedule/gpu/products/map_matrix_product.h"
#include "schedule/gpu/recurrence/selection.h"
#include "schedule/gpu/sweeps/one_hot.h"
#include "schedule/gpu/sweeps/winners.h"
#include "schedule/groups/group.h"
#include "schedule/trace.h"
#include "transform/analysis/readers.h"
#include "transform/fusion/demand.h"
#include "transform/fusion/factored_powers.h"
#include "transform/fusion/hoisting.h"
#include "transform/fusion/inlining.h"
#include "transform/fusion/ragged.h"
#include "transform/fusion/running_reductions.h"
#include "transform/memory/live_steps.h"
#include "transform/memory/memory.h"
#include "transform/numerics/exact_rounding.h"
#include "transform/numerics/index_doubles.h"
#include "transform/numerics/one_value.h"
#include "transform/numerics/roundings.h"
#include "transform/numerics/short_math.h"

namespace tc::schedule {
namespace {

void lay_out(Flow& flow, std::span<const Layout> layouts) {
  for (Tensor& tensor : flow.tensors) {
    const Layout layout = tensor.slot ? layouts[*tensor.slot] : Layout{};
    tensor.strides = layout.strides.empty() ? dense_strides(tensor.shape) : layout.strides;
    tensor.alignment_bytes = layout.is_by_value ? 1 : layout.alignment_bytes;
    tensor.is_by_value = layout.is_by_value;
  }
}

void change_all(Flow& flow, const std::function<Expr(const Expr&)>& change) {
  for (Stage& stage : flow.stages) change_expressions(stage, change);
}

std::set<TensorId> members_in(const std::vector<Stream>& streams) {
  std::set<TensorId> members;
  for (const Stream& stream : streams) members.insert(stream.members.begin(), stream.members.end());
  return members;
}

/// A whole call, before it is divided.
struct Call : transform::Context {
  std::span<const Layout> layouts;
};

/// One of the flows that `bound_memory` divides a call into.
struct Section : Context {
  explicit Section(transform::Context section) : Context(std::move(section), map_stage_for_gpu) {}

  [[nodiscard]] bool is_for_cpu() const { return target.processor != nullptr; }

  std::vector<Stream> streams;
  Sweeps sweeps;
  Readouts readouts;
  Parts parts;
};

enum class Mode : uint8_t { any, not_strict };
enum class Devices : uint8_t { all, gpus };

template <class Unit>
struct Pass : PassName {
  void (*run)(Unit&);
  Mode mode = Mode::any;
  Devices devices = Devices::all;
};

// The pipeline: `kCallPasses`, `kDivision`, and then for each section `kFusionPasses` and `kFinalPasses`.

constexpr auto kCallPasses = std::to_array<Pass<Call>>({
    {{"layout", "gives each tensor its strides"}, [](Call& call) { lay_out(call.flow, call.layouts); }},
    {{"ragged", "lets a reduction visit only the places between bounds that come from tensors"},
     [](Call& call) { narrow_to_data_bounds(call); }},
    {{"name-indices", "numbers the indices of reductions"},
     [](Call& call) { change_all(call.flow, name_bound_variables); }},
    {{"round-at-source", "rounds a temporary whose readers all round it"},
     [](Call& call) { round_at_source(call.flow); }},
    {{"index-doubles", "replaces double arithmetic on indices by float"},
     [](Call& call) { change_all(call.flow, narrow_index_doubles); },
     Mode::not_strict},
    {{"exact-rounding", "marks the quotients and roots whose last bit matters"},
     [](Call& call) { round_exactly_where_needed(call.flow, call.target.is_strict); }},
    {{"shared-products", "marks the products that must round alike in all their uses"},
     [](Call& call) { round_shared_products(call.flow); }},
    {{"demand", "cuts temporaries to the elements that are read"}, [](Call& call) { cut_to_demand(call); }},
    {{"live-steps", "keeps only the steps of a recurrence that are still needed"},
     [](Call& call) { keep_live_steps(call); }},
});

constexpr PassName kDivision{"sections", "divides the call into sections and chunks, to bound its memory"};

constexpr auto kFusionPasses = std::to_array<Pass<Section>>({
    {{"inline-elementwise", "inlines the temporaries that are read element for element"},
     [](Section& section) { inline_elementwise(section); }},
    {{"streams", "joins chains of windows into streams"},
     [](Section& section) {
       section.streams = form_streams(section);
       if (!section.streams.empty()) inline_elementwise(section);
     },
     Mode::any,
     Devices::gpus},
    {{"selections", "computes the keys of a selection where it compares them"},
     [](Section& section) { feed_selections(section); },
     Mode::any,
     Devices::gpus},
    {{"readouts", "keeps the states of recurrences on chip, where only sums read them"},
     [](Section& section) { section.readouts = form_readouts(section); },
     Mode::not_strict,
     Devices::gpus},
    {{"one-hot", "gathers or scatters the terms of a sum that data picks, if the others are 0"},
     [](Section& section) { take_hot_terms(section, members_in(section.streams)); },
     Mode::not_strict,
     Devices::gpus},
    {{"sweeps", "keeps matrix products on chip, with the maps, reductions and products that follow them"},
     [](Section& section) {
       std::set<TensorId> taken = members_in(section.streams);
       taken.merge(eight_bit_products(section));
       section.sweeps = form_sweeps_around_winners(section, taken);
     },
     Mode::not_strict,
     Devices::gpus},
    {{"inline", "inlines the temporaries that cost less to compute again than to store"},
     [](Section& section) {
       inline_temporaries(
           section, section.is_for_cpu() ? cpu::better_kept(section.flow) : members_in(section.streams));
     }},
});

constexpr auto kFinalPasses = std::to_array<Pass<Section>>({
    {{"factor-powers", "takes roots and inverses of products from tables of their factors"},
     [](Section& section) { factor_powers(section, members_in(section.streams)); },
     Mode::not_strict},
    {{"hoist", "gives a stage of its own to a costly value that depends on few indices"},
     [](Section& section) { hoist_invariants(section); },
     Mode::any,
     Devices::gpus},
    {{"running-reductions", "lets a sum share one pass with the reduction that it depends on"},
     [](Section& section) {
       merge_dependent_reductions(
           section, section.is_for_cpu() ? cpu::with_cached_rows(section) : members_in(section.streams));
     },
     Mode::not_strict},
    {{"short-math", "picks the shorter forms of functions and quotients"},
     [](Section& section) { change_all(section.flow, [](const Expr& expr) { return shorten_math(expr); }); },
     Mode::not_strict},
    {{"fused-products", "marks the products that fusion has made shared"},
     [](Section& section) {
       round_shared_products(section.flow);
       round_shifted_exponents(section.flow);
     }},
    {{"map", "writes the kernels, which may add fallbacks to the flow"},
     [](Section& section) {
       section.parts = section.is_for_cpu()
                           ? cpu::map_for_cpu(section)
                           : map_groups(section, section.streams, section.sweeps, section.readouts);
     }},
});

template <class Unit>
void run(const auto& passes, Unit& unit, Trace* trace, std::string_view section = {}) {
  for (const Pass<Unit>& pass : passes) {
    if ((pass.mode == Mode::any || !unit.target.is_strict) &&
        (pass.devices == Devices::all || unit.target.processor == nullptr))
      pass.run(unit);
    if (trace != nullptr) trace->record(pass.name, section, unit);
  }
}

/// The `Fuse` by which `bound_memory` measures the sections that it tries.
std::set<TensorId> try_fusion(transform::Context& context) {
  const dsl::Attempt only_measured;
  Section trial(std::move(context));
  run(kFusionPasses, trial, nullptr);
  std::set<TensorId> on_chip = kept_on_chip(trial.flow, trial.streams);
  for (const auto& entry : trial.readouts) {
    for (const Readout::Track& track : entry.second.tracks) on_chip.insert(track.tensor);
  }
  context = std::move(trial);
  return on_chip;
}

Plan lower_in_sections(const Call& call, Trace* trace, transform::CopiedSums& copied) {
  Sequence sequence = bound_memory(call, try_fusion, copied.cuts);
  if (!sequence.copy_loops.empty()) copied.cuts.loops = sequence.copy_loops;
  for (const transform::Context& section : sequence.sections) {
    for (const Stage& stage : section.flow.stages) {
      if (is_map(stage) && section.flow.tensors[stage.tensor].must_be_stored)
        copied.shapes[stage.tensor].insert(typical_of(extents_of(stage.indices)));
    }
  }
  const size_t count = sequence.sections.size();
  Plan plan;
  std::optional<Section> earlier;
  for (size_t k = 0; k < count; ++k) {
    if (earlier) sequence.sections[k].follow(*earlier);
    Section& section = earlier.emplace(std::move(sequence.sections[k]));
    const std::string label =
        trace != nullptr && count > 1 ? fmt::format("section {} of {}", k + 1, count) : "";
    if (trace != nullptr) trace->record(kDivision.name, label, section);
    run(kFusionPasses, section, trace, label);
    run(kFinalPasses, section, trace, label);
    assemble(section, std::move(section.parts), sequence, plan, trace != nullptr ? &trace->account : nullptr);
  }
  return plan;
}

}  // namespace

std::vector<PassName> pass_names() {
  std::vector<PassName> names(kCallPasses.begin(), kCallPasses.end());
  names.push_back(kDivision);
  names.insert(names.end(), kFusionPasses.begin(), kFusionPasses.end());
  names.insert(names.end(), kFinalPasses.begin(), kFinalPasses.end());
  return names;
}

Plan lower(Flow flow, std::span<const Layout> layouts, const Target& target, const Options& options,
           Trace* trace, transform::CopiedSums* copied) {
  Call call{{std::move(flow), target, options}, layouts};
  run(kCallPasses, call, trace);
  Trace second_trace = trace != nullptr ? *trace : Trace{};
  transform::CopiedSums second_copied = copied != nullptr ? *copied : transform::CopiedSums{};
  transform::CopiedSums unwanted;
  Plan plan = lower_in_sections(call, trace, copied != nullptr ? *copied : unwanted);
  // Mappings add temporaries of their own, which shrink with the chunks.
  if (plan.chunk_loops.empty() || 5 * plan.temporary_bytes.typical() <= 8 * target.scratch_bytes) return plan;
  call.target.scratch_bytes /= 2;
  dsl::Attempt attempt;
  Plan smaller = lower_in_sections(call, trace != nullptr ? &second_trace : nullptr, second_copied);
  if (smaller.temporary_bytes.typical() >= plan.temporary_bytes.typical()) return plan;
  attempt.keep();
  if (trace != nullptr) *trace = std::move(second_trace);
  if (copied != nullptr) *copied = std::move(second_copied);
  return smaller;
}

}  // namespace tc::schedule
