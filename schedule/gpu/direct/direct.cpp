#include "schedule/gpu/direct/direct.h"

#include <algorithm>
#include <functional>
#include <unordered_map>
#include <utility>

#include "dsl/algebra/rewrite.h"
#include "dsl/diagnostics.h"
#include "dsl/text.h"
#include "plan/cost.h"
#include "schedule/gpu/direct/direct_grid.h"
#include "schedule/gpu/direct/direct_kernel.h"
#include "schedule/groups/pieces.h"
#include "transform/analysis/rows.h"
#include "transform/analysis/traffic.h"
#include "transform/products/product.h"

namespace tc::schedule {
namespace {

std::string describe(const Context& context, const std::vector<Stage>& stages, const DirectLayout& layout) {
  std::string text =
      fmt::format("{}: direct, {} per thread",
                  dsl::join(stages, ", ", [&](const Stage& stage) { return context.name_of(stage.tensor); }),
                  dsl::count_of(layout.x_vector * layout.x_unroll * layout.y_tile, "point"));
  if (layout.y) text += fmt::format(", tiled along dimension {}", layout.y->id);
  if (!layout.staged.empty()) text += ", transposed through shared memory";
  if (layout.team.size > 1 && !layout.reductions.empty())
    text += fmt::format(", {} shared by {} threads", dsl::count_of(layout.reductions.size(), "reduction"),
                        layout.team.size);
  return text;
}

using Cutter = std::function<SplitReduction(const std::string& role, const Expr& reduction)>;

Parts map_in_pieces(Context& context, std::vector<Stage> stages, std::vector<Expr> reductions,
                    const Cutter& cut, bool may_split);

/// Those whose runs are no whole vectors. With a piece for each place in a run, threads load vectors across
/// them.
std::vector<Expr> interleaved_reductions(const Flow& flow, const std::vector<Stage>& stages) {
  std::vector<Expr> reductions = free_reductions(values_of(stages));
  const std::vector<Expr>& indices = stages.front().indices;
  std::erase_if(reductions, [&](const Expr& reduction) {
    const Expr place = interleaved_variable(flow, reduction);
    return !place || count_of(used_by(reduction, indices)) != count_of(indices) ||
           extent_of(place).is_multiple_of(kVectorBytes /
                                           reads_by_size(flow, {reduction}).front().element_bytes) ||
           !dsl::collect(reduction->operands, Kind::reduce).empty();
  });
  return reductions;
}

Parts map_direct(Context& context, const std::vector<Stage>& stages, bool may_split) {
  const Stage& first = stages.front();
  if (const auto reductions = may_split ? interleaved_reductions(context.flow, stages) : std::vector<Expr>();
      !reductions.empty() && context.pick_flag(first.tensor, "split_runs", true)) {
    const Cutter by_places = [&](const std::string& role, const Expr& reduction) {
      return split_along(context, first, role, reduction, interleaved_variable(context.flow, reduction));
    };
    return map_in_pieces(context, stages, reductions, by_places, true);
  }
  const DirectLayout layout = choose_direct_layout(context, stages, may_split);
  if (layout.splits > 1) {
    constexpr int64_t kLeastPiece = 16;
    std::vector<Expr> long_ones = layout.reductions;
    std::erase_if(long_ones, [&](const Expr& r) { return point_count(r) < kLeastPiece * layout.splits; });
    const Cutter evenly = [&](const std::string& role, const Expr& reduction) {
      return split_reduction(context, first, role, reduction, layout.splits);
    };
    return map_in_pieces(context, stages, long_ones, evenly, false);
  }
  Part part = write_direct_kernel(context.flow, stages, layout);
  part.may_reverse = true;
  // A large fill takes few instructions, and should not run long before its use.
  part.is_short = has_little_work(context.target, stages) &&
                  memory_us(context.target, bytes_of(context.flow.tensors[stages.front().tensor])) <
                      launches_us(context.target, 1);
  part.description = describe(context, stages, layout);
  part.scopes = {context.scope_of(stages.front().tensor)};
  return {std::move(part)};
}

/// The pieces of `reductions` get a launch of their own, one for all that are cut alike, which `may_split`
/// them further.
Parts map_in_pieces(Context& context, std::vector<Stage> stages, std::vector<Expr> reductions,
                    const Cutter& cut, bool may_split) {
  std::vector<std::vector<Stage>> partials;
  std::unordered_map<Expr, Expr> totals;
  for (const Expr& reduction : take_independent(reductions)) {
    if (totals.contains(reduction)) continue;
    const std::string role = totals.empty() ? "partials" : fmt::format("partials{}", totals.size());
    const SplitReduction split = cut(role, reduction);
    const Tuple members = whole_tuple(reduction);
    for (size_t k = 0; k < members.size(); ++k) {
      const auto alike = std::ranges::find(partials, split.stages[k].indices,
                                           [](const auto& some) { return some.front().indices; });
      (alike == partials.end() ? partials.emplace_back() : *alike).push_back(split.stages[k]);
      totals.emplace(members[k], split.totals[k]);
    }
  }
  for (Stage& stage : stages)
    stage.value = replace(
        stage.value, [&](const Expr& expr) { return totals.contains(expr) ? totals.at(expr) : nullptr; });
  const std::string scope = context.scope_of(stages.front().tensor);
  Parts parts;
  std::ranges::stable_sort(partials, {},
                           [](const auto& alike) { return typical_of(extents_of(alike.front().indices)); });
  for (const std::vector<Stage>& alike : partials)
    parts = joined(std::move(parts), map_direct(context, alike, may_split));
  context.enter_phase(stages.front().tensor, "total");
  parts.push_back(map_direct(context, stages, false).front());
  for (Part& part : parts) part.scopes.push_back(scope);
  return parts;
}

}  // namespace

bool has_little_work(const Target& target, const std::vector<Stage>& stages) {
  double instructions = 0;
  for (const Stage& stage : stages) {
    instructions += points_of(stage.indices) * (4 + instruction_estimate(expressions_of(stage)));
  }
  return instructions_us(target, instructions) < launches_us(target, 4);
}

Parts map_direct(Context& context, const std::vector<Stage>& stages) {
  return map_direct(context, stages, true);
}

Parts map_with_column_sums(Context& context, const std::vector<Stage>& stages, const ColumnSums& sums) {
  const DirectLayout layout = choose_layout_for_sums(context, stages, sums);
  std::vector<TensorId> tensors;
  std::vector<Stage> merging;
  for (const ColumnSum& sum : sums) {
    const Pieces pieces =
        make_pieces(context, sum.stage, "pieces", members_of(sum.reduction), count_of_pieces(layout));
    tensors.push_back(pieces.tensors.front());
    merging.emplace_back(sum.stage).value =
        replace({sum.stage.value}, {sum.reduction}, pieces.totals).front();
  }
  Part part = write_direct_kernel(context.flow, stages, layout, sums, tensors);
  part.resident_blocks = static_cast<int>(layout.resident_blocks);
  part.description = fmt::format(
      "{}, with the column sums of {}", describe(context, stages, layout),
      dsl::join(merging, ", ", [&](const Stage& stage) { return context.name_of(stage.tensor); }));
  part.scopes = {context.scope_of(stages.front().tensor)};
  Parts parts{std::move(part)};
  for (const Stage& stage : merging) {
    context.enter_phase(stage.tensor, "total");
    parts = joined(std::move(parts), map_direct(context, {stage}));
  }
  return parts;
}

}  // namespace tc::schedule
