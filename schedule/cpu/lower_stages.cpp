#include "schedule/cpu/lower_stages.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <utility>

#include "dsl/algebra/ragged.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "dsl/algebra/tuples.h"
#include "plan/processor.h"
#include "schedule/cpu/masks.h"
#include "schedule/cpu/operands.h"
#include "schedule/cpu/reductions.h"
#include "schedule/cpu/register_tiles.h"
#include "schedule/groups/pieces.h"
#include "schedule/stages/factored.h"
#include "schedule/stages/in_place.h"
#include "schedule/stages/padded.h"
#include "transform/analysis/readers.h"
#include "transform/analysis/traffic.h"
#include "transform/products/guards.h"

namespace tc::schedule::cpu {
namespace {

using Stages = std::vector<Stage>;

/// Whether even the largest operand of the nest's reduction is needed many times.
bool has_reuse(const Flow& flow, const Expr& reduction, const std::vector<Expr>& indices) {
  constexpr double kManyUses = 8;
  const std::vector<Access> reads = reads_by_size(flow, {reduction});
  return !reads.empty() &&
         points_of(indices) * points_of(bound_variables(reduction)) * reads.front().element_bytes >=
             kManyUses * reads.front().bytes;
}

class StageLowerer {
 public:
  explicit StageLowerer(Context& context) : context_(context), flow_(context.flow) {}

  void add(const Stages& stages) {
    const Stage& first = stages.front();
    if (is_map(first)) return add_maps(stages);
    if (std::holds_alternative<Check>(first.form)) return finish(nest_of_check(context_, first));
    if (std::holds_alternative<Recurrence>(first.form))
      return finish(nest_of_recurrence(flow_, first, scheduler_));
    if (stages.size() > 1 && !go_together(stages)) {
      for (const Stage& slice : stages) add({slice});
      return;
    }
    if (!flow_.tensors[first.tensor].home)
      add_maps({{first.tensor, element_variables(flow_.tensors[first.tensor].shape),
                 std::get<Scatter>(first.form).initial}});
    context_.enter_phase(first.tensor, "scatter");
    finish(nest_of_scatters(flow_, stages, scheduler_));
  }

  std::vector<Nest> nests() && { return std::move(nests_); }

 private:
  /// How far some stages have come. The steps below come in this order, each at most once.
  enum class Progress : uint8_t { written, multiplied_out, cut, stored };

  /// Whether slices have the same points, and read nothing that any of them writes.
  [[nodiscard]] bool go_together(const Stages& slices) {
    const auto condition_of = [](const Stage& slice) { return std::get<Scatter>(slice.form).condition; };
    const auto is_written = [&](const Expr& read) {
      return std::ranges::any_of(slices, [&](const Stage& slice) {
        return memory_of(flow_, slice.tensor) == memory_of(flow_, read->id);
      });
    };
    return std::ranges::all_of(
               slices,
               [&](const Stage& slice) { return condition_of(slice) == condition_of(slices.front()); }) &&
           std::ranges::none_of(reads_in(flow_, nest_of_scatters(flow_, slices, scheduler_)), is_written);
  }

  void add_maps(Stages stages, Progress progress = Progress::written) {
    const std::vector<Expr>& indices = stages.front().indices;
    for (std::vector<Expr> all; !(all = long_tuples(values_of(stages))).empty();) {
      const std::vector<Expr> used = used_by(all.front(), indices);
      if (all.size() == 1 && count_of(used) == count_of(indices)) break;
      add_maps(store_totals(stages, all.front(),
                            in_memory_order(access_of(flow_, stages.front().tensor, indices), used)));
    }
    if (progress == Progress::written && stages.size() == 1 && !has_tuples(stages.front().value) &&
        rewrite_product(stages.front()))
      return;
    for (const Stage& stage : stages) refuse_endless_work(context_, stage);

    Nest nest = nest_of_maps(flow_, stages);
    if (nest.reduction && progress != Progress::stored) {
      nest.live = masks_.live_terms(nest, context_.target.is_strict);
      nest.tile = fastest_of(register_tiles_of(context_, nest, true));
      const Expr reduction = long_tuples(values_of(stages)).front();
      if (progress != Progress::cut && !has_ragged_reduction(reduction) &&
          cut_into_pieces(stages, reduction, nest))
        return;
      if (crowds_the_tile(nest)) {
        std::vector<Expr> order = nest.indices;
        std::erase_if(order,
                      [&](const Expr& index) { return std::ranges::count(nest.tile.along, index) > 0; });
        add_maps(store_totals(stages, reduction, joined(order, nest.tile.along)), Progress::stored);
        nest = nest_of_maps(flow_, stages);
      }
    }
    for (const Stage& stage : stages) masks_.add(stage);
    finish(std::move(nest));
  }

  /// Stages for the members of `reduction` that `stages` use, which from then on read those.
  Stages store_totals(Stages& stages, const Expr& reduction, const std::vector<Expr>& dimensions) {
    const TensorId parent = stages.front().tensor;
    const std::vector<Expr> used = dsl::collect(values_of(stages), Kind::reduce);
    Stages stored;
    for (const Expr& member : whole_tuple(reduction)) {
      if (std::ranges::count(used, member) == 0) continue;
      stored.push_back(
          tabulate(context_, parent, fmt::format("total{}", totals_stored_[parent]++), dimensions, member));
      for (Stage& stage : stages)
        stage.value =
            replace({stage.value}, {member}, {simplify(read_of(flow_, stored.back().tensor, dimensions))})
                .front();
    }
    return stored;
  }

  /// Leaves the innermost loop of a sum of products one multiply-add.
  bool rewrite_product(const Stage& stage) {
    constexpr double kLargeProduct = 1 << 16;
    const std::optional<Product> product = find_product(context_, stage);
    if (!product || has_ragged_reduction(product->reduction)) return false;
    if (const OrDeclined<FactoredStages> factored = factor_stage(context_, stage, *product)) {
      context_.enter_phase(stage.tensor, factored->phase);
      for (const Stage& step : factored->stages) add_maps({step}, Progress::multiplied_out);
      return true;
    }
    if (point_count(product->reduction) <= kShortReduction ||
        product->point_count() < kLargeProduct * context_.target.processor->fixed_costs ||
        !has_reuse(flow_, product->reduction, stage.indices))
      return false;
    const OrDeclined<Stage> padded = pad_factors(context_, stage, *product);
    add_maps({padded ? *padded : with_short_product(context_, stage, &flow_)}, Progress::multiplied_out);
    return true;
  }

  /// Pieces keep a long sum accurate, a product's panel in the cache, and the cores busy where there are few
  /// results. Their number depends on no count of cores, so neither do the bits of a result.
  [[nodiscard]] int64_t pieces_for(const Nest& nest) const {
    constexpr double kLongSum = 1 << 16;
    constexpr double kEnoughTiles = 32;
    constexpr double kLeastPieceCycles = 20'000;
    constexpr double kRowsInFlight = 64;
    constexpr double kMostPieces = 4096;
    constexpr double kMostStoredElements = 1 << 24;
    constexpr double kMostPanelPieces = 8;
    const RegisterTile& tile = nest.tile;
    const double points = points_of(nest.reduced());
    const double results = points_of(nest.indices);
    const auto cache_bytes = static_cast<double>(context_.target.processor->l2_bytes);
    const double tiles = results / static_cast<double>(tile.rows * (nest.reduces_lanes() ? 1 : tile.step()));
    double count =
        std::max(points / kLongSum,
                 std::min({kEnoughTiles / tiles,
                           tile.cycles / (kLeastPieceCycles * context_.target.processor->fixed_costs),
                           points / kRowsInFlight}));
    double most = kMostStoredElements / results;
    if (!nest.reduces_lanes() && !tile.along.empty() && !nest.live) {
      const double panel_bytes =
          points * static_cast<double>(tile.step() * dsl::size_in_bytes(nest.reduction->type));
      if (has_reuse(flow_, nest.reduction, nest.indices)) {
        if (2 * panel_bytes > cache_bytes) count = std::max(count, 4 * panel_bytes / cache_bytes);
        most = std::max(most, kMostPanelPieces);
      } else if (count_of(tile.along).typical() > tile.step() && results * points > cache_bytes) {
        count =
            std::max(count, points / kRowsInFlight);  // A walk down whole columns would defeat prefetching.
      }
    }
    return power_below(static_cast<int64_t>(std::min({count, most, kMostPieces})));
  }

  bool cut_into_pieces(Stages& stages, const Expr& reduction, const Nest& nest) {
    const Stage& first = stages.front();
    const int64_t usual = pieces_for(nest);
    const int64_t most = std::min(4 * usual, point_count(reduction) / 2);
    if (usual == 1 && !context_.is_given(first.tensor, "pieces")) return false;
    const int64_t count =
        context_.pick(first.tensor, "pieces", usual,
                      {1, std::max<int64_t>(1, usual / 2), usual, std::max(usual, std::min(2 * usual, most))},
                      from_to(1, most));
    if (count == 1) return false;
    const SplitReduction split = split_reduction(context_, first, "pieces", reduction, count);
    add_maps(split.stages, Progress::cut);
    for (Stage& stage : stages)
      stage.value = replace({stage.value}, whole_tuple(reduction), split.totals).front();
    context_.enter_phase(first.tensor, "merge");
    add_maps(stages, Progress::multiplied_out);
    return true;
  }

  /// Whether what surrounds the reduction would be written out too often, or would store across its lanes.
  [[nodiscard]] bool crowds_the_tile(const Nest& nest) const {
    constexpr double kMostInstructions = 200;
    const RegisterTile& tile = nest.tile;
    if (nest.reduces_lanes() || tile.along.empty()) return false;
    const Tuple members = whole_tuple(nest.reduction);
    Tuple totals;
    for (const Expr& member : members) totals.push_back(dsl::make_symbol("total", member->type));
    const std::vector<Expr> rest = replace(nest.expressions(), members, totals);
    return has_fallback(rest) ||
           instruction_estimate(rest) * static_cast<double>(tile.rows * tile.vectors) > kMostInstructions ||
           std::ranges::any_of(nest.writes, [&](const Write& write) {
             return exact_stride(flow_, target_of(flow_, write), tile.along.back()) != 1;
           });
  }

  void finish(Nest nest) {
    nest.live = masks_.live_terms(nest, context_.target.is_strict);
    pair_terms(context_, nest);
    nest.tile = pick_register_tile(context_, nest, register_tiles_of(context_, nest, false));
    for (const Stage& table : pack_operands(context_, nest)) add_maps({table});
    pick_prefetches(context_, nest);
    if (nest.owner != kNoTensor) nest.scopes = {context_.scope_of(nest.owner)};
    nests_.push_back(std::move(nest));
  }

  Context& context_;
  Flow& flow_;
  polyhedral::Scheduler scheduler_;
  Masks masks_;
  std::map<TensorId, int> totals_stored_;
  std::vector<Nest> nests_;
};

}  // namespace

std::vector<Nest> nests_of(Context& context, const std::vector<Group>& groups) {
  StageLowerer lowerer(context);
  for (const Group& group : groups) lowerer.add(group.stages);
  return std::move(lowerer).nests();
}

}  // namespace tc::schedule::cpu
