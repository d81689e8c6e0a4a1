#include "schedule/gpu/sweeps/tile_walk.h"

#include <algorithm>

#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "transform/products/product.h"

namespace tc::schedule::sweeps {
namespace {

/// Tiles that run at the same time should form a square, whose factors the second cache holds. So a band of
/// rows goes along the columns together.
Extent band_of(const Extent& row_tiles) {
  constexpr int64_t kSquareSide = 16;
  if (row_tiles.varies()) return greater(ceil_quotient(row_tiles, ceil_quotient(row_tiles, kSquareSide)), 1);
  int64_t divisor = std::min(kSquareSide, row_tiles.typical());
  while (!row_tiles.is_multiple_of(divisor)) --divisor;
  return divisor;
}

/// Under a mask, tiles go by length through a few batches at a time: enough for two rounds of the card, in
/// which a long tile can make up for a short one, and no more, since those that run together share factors.
Extent batches_together(const Sweep& sweep, const SweepLayout& layout, const Target& target) {
  const Extent all = count_of(sweep.batch);
  const Extent least = greater(
      lesser(floor_quotient(15 * target.multiprocessors / 8, layout.row_tiles * layout.splits), all), 1);
  if (least.varies() || all.varies())
    return greater(ceil_quotient(all, greater(floor_quotient(all, least), 1)), 1);
  int64_t count = least.typical();
  while (!all.is_multiple_of(count)) ++count;
  return count;
}

/// A walk through `count` items in runs of `length`, the last of which may be shorter. Each run goes through
/// all points of `middle` before the next. Gives the run, that point, and the place in the run, at `number`.
std::vector<Expr> digits_in_runs(const Expr& number, const Extent& count, const Extent& length,
                                 const Extents& middle) {
  const auto digits_for = [&](const Expr& position, const Extent& runs, const Extent& own_length) {
    return unflatten(position, joined(Extents{runs}, middle, Extents{own_length}));
  };
  std::vector<Expr> digits = digits_for(number, greater(ceil_quotient(count, length), 1), length);
  const Extent rest = exact_quotient(count, length) ? 0 : floor_remainder(count, length);
  if (rest == 0) return digits;
  const Expr beyond = plus(number, (rest - count) * count_of_elements(middle));
  const std::vector<Expr> last = digits_for(compute(Op::max, {beyond, integer(0)}), 1, greater(rest, 1));
  for (size_t d = 1; d < digits.size(); ++d)
    digits[d] = select(at_most(integer(0), beyond), last[d], digits[d]);
  return digits;
}

/// The caller vouches that `index` lies from 0 to below `extent`.
Expr declare_below(Emitter& emitter, const Expr& index, const Extent& extent) {
  return index->varies || extent.varies() ? emitter.declare(index, {0, extent - 1}) : emitter.declare(index);
}

Expr reversed_if(const Expr& condition, const Expr& index, const Extent& count) {
  return select(condition, minus(integer(count - 1), index), index);
}

Expr is_odd(const Expr& number) { return at_most(integer(1), floor_modulo(number, 2)); }

}  // namespace

TileWalk::TileWalk(Emitter& builder, const Sweep& walked, const SweepLayout& chosen, const MaskTables& tables,
                   const Target& target)
    : emitter(builder),
      sweep(walked),
      layout(chosen),
      products(walked.all_products()),
      mask(walked, chosen.has_tables ? Mask::Use::with_tables : Mask::Use::alone),
      column_values((chosen.stages_columns ? ColumnValues::of : ColumnValues::none)(walked, mask)),
      tables_(tables),
      batches_together_(skips() ? batches_together(sweep, layout, target) : 1),
      row_tile_(emitter.placeholder(layout.row_tiles.most())),
      step_(emitter.placeholder(layout.column_tiles.most())),
      steps_(mask.steps_of(row_tile_, layout.rows(), step_, layout.columns)),
      group_tile_(emitter.placeholder(layout.row_tiles.most() * layout.groups)),
      is_full_(mask.is_full(group_tile_, layout.group_rows(), step_, layout.columns)) {
  if (layout.has_tables) {
    steps_ = {compute(Op::max, {steps_.first, tables.steps.first}),
              compute(Op::min, {steps_.last, tables.steps.last}),
              all_of({steps_.is_live, tables.steps.is_live})};
  }
  // Warps copy a fixed number of steps ahead.
  if (layout.engine == Engine::warps) steps_.is_live = dsl::make_boolean(true);
}

Expr TileWalk::placed(const Expr& value, const Tile& tile, const Expr& step) const {
  return substitute(substitute(value, sweep.batch, tile.batch),
                    joined(Variables{row_tile_, step_}, tables_.tile),
                    {tile.row_tile, step, tile.row_tile, step});
}

/// Blocks take the tiles of each round in the opposite order to the round before. Where their lengths change
/// steadily, that evens out the blocks' sums.
void TileWalk::for_each_tile(const std::function<void(const Tile&)>& work) const {
  emitter.loop(ceil_quotient(layout.tiles, layout.blocks), 1, [&](const Expr& round) {
    const Expr seat = skips() ? reversed_if(is_odd(round), emitter.block(), layout.blocks) : emitter.block();
    const Expr number = plus(times(round, layout.blocks), seat);
    emitter.when(in_range(number, layout.tiles), [&] {
      work(tile_at(emitter.declare(number, {0, layout.tiles - 1})));
    });
  });
}

Tile TileWalk::swept_tile_at(const Expr& number) const {
  const Extent count = count_of(sweep.batch);
  const Extent runs = greater(ceil_quotient(count, batches_together_), 1);
  std::vector<Expr> digits =
      digits_in_runs(number, count, batches_together_, {layout.splits, layout.row_tiles});
  const Extents extents{runs, layout.splits, layout.row_tiles, batches_together_};
  for (size_t d = 0; d < digits.size(); ++d) digits[d] = declare_below(emitter, digits[d], extents[d]);
  // Under the usual masks the last rows have most steps, and the kernel should end with short tiles.
  const Expr is_reversed = skips() ? is_odd(minus(integer(runs), digits[0])) : dsl::make_boolean(false);
  return {.batch = {dot({digits[0], digits[3]}, {batches_together_, 1})},
          .row_tile = reversed_if(is_reversed, digits[2], layout.row_tiles),
          .split = digits[1]};
}

Tile TileWalk::stored_tile_at(const Expr& number) const {
  const Extent band = band_of(layout.row_tiles);
  const Extent count = count_of(sweep.owned_batch());
  const std::vector<Expr> outer =
      unflatten(number, {count, layout.row_tiles * layout.splits * layout.column_tiles});
  const Expr batch = declare_below(emitter, outer[0], count);
  std::vector<Expr> digits =
      digits_in_runs(outer[1], layout.row_tiles, band, {layout.splits, layout.column_tiles});
  const Extents extents{ceil_quotient(layout.row_tiles, band), layout.splits, layout.column_tiles, band};
  for (size_t d = 0; d < digits.size(); ++d) digits[d] = declare_below(emitter, digits[d], extents[d]);
  return {{batch}, dot({digits[0], digits[3]}, {band, 1}), digits[2], digits[2], digits[1]};
}

Tile TileWalk::tile_at(const Expr& number) const {
  Tile tile = sweep.is_swept ? swept_tile_at(number) : stored_tile_at(number);
  const Extents extents = extents_of(sweep.owned_batch());
  tile.batch = unflatten(tile.batch.front(), extents);
  for (size_t k = 0; k < extents.size(); ++k)
    tile.batch[k] = declare_below(emitter, tile.batch[k], extents[k]);
  tile.batch.resize(sweep.batch.size(), integer(0));
  tile.row_tile = declare_below(emitter, tile.row_tile, layout.row_tiles);
  if (!sweep.is_swept) return tile;
  const Expr least = times(tile.split, layout.steps_per_split());
  const Expr most = clamped(plus(least, layout.steps_per_split() - 1), layout.column_tiles).index;
  const auto within = [&](const Expr& step, const Expr& earliest) {
    const Expr own = placed(step, tile, integer(0));
    return declare_below(emitter, compute(Op::min, {compute(Op::max, {own, earliest}), most}),
                         layout.column_tiles);
  };
  tile.first_step = within(steps_.first, least);
  tile.last_step = within(steps_.last, tile.first_step);
  return tile;
}

void TileWalk::for_each_summand(const Tile& tile, const std::function<void(const Expr&)>& work) const {
  if (sweep.summed.empty()) return work(integer(0));
  emitter.loop(layout.summands, 1, [&](const Expr& turn) {
    emitter.when(in_range(plus(times(tile.split, layout.summands), turn), count_of(sweep.summed)),
                 [&] { work(turn); });
  });
}

Tile TileWalk::with_summand(Tile tile, const Expr& turn) const {
  if (sweep.summed.empty()) return tile;
  const Expr number =
      emitter.clamp(plus(times(tile.split, layout.summands), turn), count_of(sweep.summed)).index;
  std::ranges::copy(flattened(sweep.summed, sweep.summed, number),
                    tile.batch.end() - std::ssize(sweep.summed));
  return tile;
}

bool TileWalk::opens_with_tail() const {
  return !skips() && layout.has_tail() && count_of(sweep.columns).varies();
}

void TileWalk::for_each_step(const Tile& tile, int64_t skipped,
                             const std::function<void(const Expr&)>& work) const {
  const Expr span = minus(tile.last_step, tile.first_step);
  const Expr count =
      plus(emitter.declare(span, {std::max<int64_t>(0, span->bounds.min), span->bounds.max}), 1 - skipped);
  emitter.loop(count, 1, [&](const Expr& turn) {
    if (skipped > 0 && opens_with_tail())
      return work(emitter.declare(plus(tile.first_step, turn), {0, layout.whole_column_tiles - 1}));
    const Expr step =
        emitter.declare(plus(plus(tile.first_step, turn), skipped), {skipped, layout.column_tiles - 1});
    const Expr is_live = placed(steps_.is_live, tile, step);
    emitter.when(compute(Op::logical_or, {is_live, at_most(plus(turn, skipped), integer(0))}),
                 [&] { work(step); });
  });
}

Expr TileWalk::is_full(const Tile& tile, const Expr& group, const Expr& step) const {
  const Expr group_tile = plus(times(tile.row_tile, layout.groups), group);
  return all_of(
      {substitute(substitute(is_full_, sweep.batch, tile.batch), {group_tile_, step_}, {group_tile, step}),
       is_full_by_tables(tile, step), in_range(step, layout.whole_column_tiles)});
}

Expr TileWalk::is_full_by_tables(const Tile& tile, const Expr& step) const {
  return placed(tables_.is_full, tile, step);
}

Expr TileWalk::declare_whole(const Expr& step) const {
  if (!count_of(sweep.columns).varies() || !layout.has_whole_step()) return nullptr;
  return emitter.clamp(step, layout.whole_column_tiles).index;
}

Expr TileWalk::first_term(const Tile& tile, const Feed& feed, const Expr& chunk) const {
  return times(sweep.reduces() ? chunk : plus(times(tile.split, feed.chunks), chunk), feed.chunk);
}

}  // namespace tc::schedule::sweeps
