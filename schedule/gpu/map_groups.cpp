#include "schedule/gpu/map_groups.h"

#include "dsl/algebra/linear.h"
#include "dsl/algebra/ragged.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/tuples.h"
#include "schedule/gpu/cascade/map_cascade.h"
#include "schedule/gpu/contraction/map_contraction.h"
#include "schedule/gpu/direct/direct.h"
#include "schedule/gpu/direct/map_check.h"
#include "schedule/gpu/products/map_by_fourier.h"
#include "schedule/gpu/products/map_matrix_product.h"
#include "schedule/gpu/recurrence/followers.h"
#include "schedule/gpu/recurrence/map_recurrence.h"
#include "schedule/gpu/scatter/map_scatter.h"
#include "schedule/gpu/split_indices.h"
#include "schedule/gpu/sweeps/map_sweep.h"
#include "schedule/groups/riders.h"
#include "schedule/groups/siblings.h"
#include "schedule/stages/factored.h"
#include "schedule/stages/in_place.h"
#include "schedule/stages/padded.h"

namespace tc::schedule {
namespace {

Mapped map_factored(Context& context, const Stage& stage, const Product& product) {
  const OrDeclined<FactoredStages> factored = factor_stage(context, stage, product);
  if (!factored) return factored.declined();
  const auto apart = [&] {
    context.enter_phase(stage.tensor, factored->phase);
    return map_apart(context, factored->stages);
  };
  return map_by_first(
      context, stage.tensor,
      {{"a cascade", [&] { return map_cascade(context, factored->stages); }}, {"apart", apart}});
}

Mapped map_padded(Context& context, const Stage& stage, const Product& product) {
  const OrDeclined<Stage> padded = pad_factors(context, stage, product);
  if (!padded) return padded.declined();
  return map_stage(context, *padded);
}

Parts map_group(Context& context, const Group& group, const std::set<TensorId>& on_chip) {
  if (group.stream != nullptr) return map_stream(context, *group.stream, group.stages, on_chip);
  if (group.is_cascade) return map_together_or_apart(context, group.stages);
  const Stage& first = group.stages.front();
  const std::vector<Stage> rest(group.stages.begin() + 1, group.stages.end());
  if (std::holds_alternative<Recurrence>(first.form)) return map_recurrence(context, first, rest);
  if (std::holds_alternative<Scatter>(first.form)) return map_scatter(context, first, rest);
  return group.stages.size() > 1 ? map_direct(context, group.stages)
                                 : map_stage(context, group.stages.front());
}

}  // namespace

Parts map_stage_for_gpu(Context& context, const Stage& stage) {
  if (std::holds_alternative<Check>(stage.form)) return map_check(context, stage);
  if (std::holds_alternative<Recurrence>(stage.form)) return map_recurrence(context, stage);
  if (std::holds_alternative<Scatter>(stage.form)) return map_scatter(context, stage);
  if (has_tuples(stage.value) || has_ragged_reduction(stage.value)) return map_direct(context, {stage});
  const std::optional<Product> product = find_product(context, stage);
  const auto on_product = [&](Mapped (*map)(Context&, const Stage&, const Product&)) {
    return [&, map] { return product ? map(context, stage, *product) : Declined::unrelated(); };
  };
  const auto tiled = [&] {
    refuse_endless_work(context, stage);  // The mappings from here on compute every term.
    return map_contraction(context, stage);
  };
  return map_by_first(context, stage.tensor,
                      {{"split indices", [&] { return map_with_split_indices(context, stage); }},
                       {"factored", on_product(map_factored)},
                       {"FFT", on_product(map_by_fourier)},
                       {"padded factors", on_product(map_padded)},
                       {"cuBLASLt", on_product(map_matrix_product)},
                       {"tiled", tiled},
                       {"direct", [&] { return map_direct(context, {stage}); }}});
}

Parts map_groups(Context& context, const std::vector<Stream>& streams, const Sweeps& sweeps,
                 const Readouts& readouts) {
  const std::set<TensorId> on_chip = kept_on_chip(context.flow, streams);
  Parts parts;
  std::vector<Group> groups = group_streams(context.flow, streams);
  groups = join_checks(context, std::move(groups));
  groups = join_followers(context, std::move(groups));
  groups = join_siblings(context, std::move(groups));
  groups = join_riders(context, std::move(groups));
  groups = join_cascades(context, std::move(groups));
  groups = update_in_place(context, std::move(groups));
  const std::map<TensorId, ColumnSums> sums = take_column_sums(context, groups);
  for (const Group& group : groups) {
    if (const Stage& stage = group.stages.front(); std::holds_alternative<Swept>(stage.form)) {
      if (readouts.contains(stage.tensor))
        parts = joined(std::move(parts), map_readout(context, readouts.at(stage.tensor)));
      if (sweeps.contains(stage.tensor))
        parts = joined(std::move(parts), map_sweep(context, sweeps.at(stage.tensor)));
      continue;
    }
    const auto own = sums.find(group.stages.front().tensor);
    // All parts of a small group are short. A larger one's mapping may still have made short ones.
    const bool is_small = group.stream == nullptr && has_little_work(context.target, group.stages);
    for (Part& part : own != sums.end() ? map_with_column_sums(context, group.stages, own->second)
                                        : map_group(context, group, on_chip)) {
      part.is_short = part.is_short || is_small;
      parts.push_back(std::move(part));
    }
  }
  return parts;
}

}  // namespace tc::schedule
