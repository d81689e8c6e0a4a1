#include "schedule/gpu/sweeps/tile_walk.h"

#include <algorithm>

#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"

namespace tc::schedule::sweeps {
namespace {

int64_t largest_divisor(int64_t count, int64_t most) {
  int64_t divisor = std::clamp<int64_t>(most, 1, count);
  while (count % divisor != 0) --divisor;
  return divisor;
}

/// Under a mask, tiles go by length through a few batches at a time: enough for two rounds of the card, in
/// which a long tile can make up for a short one, and no more, since those that run together share factors.
int64_t batches_together(const Sweep& sweep, const SweepLayout& layout, const Target& target) {
  const int64_t all = count_of(sweep.batch);
  int64_t count =
      std::clamp<int64_t>(15 * target.multiprocessors / (8 * layout.row_tiles * layout.splits), 1, all);
  while (all % count != 0) ++count;
  return count;
}

Expr reversed_if(const Expr& condition, const Expr& index, int64_t count) {
  return select(condition, minus(integer(count - 1), index), index);
}

Expr is_odd(const Expr& number) { return at_most(integer(1), floor_modulo(number, 2)); }

}  // namespace

TileWalk::TileWalk(Emitter& builder, const Sweep& walked, const SweepLayout& chosen, const Target& target)
    : emitter(builder),
      sweep(walked),
      layout(chosen),
      products(walked.all_products()),
      mask(walked),
      column_values((chosen.stages_columns ? ColumnValues::of : ColumnValues::none)(walked, mask)),
      batches_together_(mask.skips() ? batches_together(sweep, layout, target) : 1),
      row_tile_(emitter.placeholder(layout.row_tiles)),
      step_(emitter.placeholder(layout.column_tiles)),
      steps_(mask.steps_of(row_tile_, layout.rows(), step_, layout.columns)),
      group_tile_(emitter.placeholder(layout.row_tiles * layout.groups)),
      is_full_(mask.is_full(group_tile_, layout.group_rows(), step_, layout.columns)) {
  // Warps copy a fixed number of steps ahead.
  if (layout.engine == Engine::warps) steps_.is_live = dsl::make_boolean(true);
}

/// Blocks take the tiles of each round in the opposite order to the round before. Where their lengths change
/// steadily, that evens out the blocks' sums.
void TileWalk::for_each_tile(const std::function<void(const Tile&)>& work) const {
  emitter.loop(Extent(layout.tiles).pieces(layout.blocks), 1, [&](const Expr& round) {
    const Expr seat =
        mask.skips() ? reversed_if(is_odd(round), emitter.block(), layout.blocks) : emitter.block();
    const Expr number = plus(times(round, layout.blocks), seat);
    emitter.when(in_range(number, layout.tiles), [&] {
      work(tile_at(emitter.declare(number, {0, layout.tiles - 1})));
    });
  });
}

Tile TileWalk::tile_at(const Expr& number) const {
  // Tiles that run at the same time should form a square, whose factors the second cache holds.
  constexpr int64_t kSquareSide = 16;
  const int64_t band = sweep.is_swept ? layout.row_tiles : largest_divisor(layout.row_tiles, kSquareSide);
  const int64_t runs = count_of(sweep.owned_batch()) / batches_together_;
  std::vector<Expr> digits =
      unflatten(number, {runs, layout.row_tiles / band, layout.splits,
                         sweep.is_swept ? 1 : layout.column_tiles, band, batches_together_});
  for (Expr& digit : digits) digit = emitter.declare(digit);
  Tile tile{unflatten(dot({digits[0], digits[5]}, {batches_together_, 1}), extents_of(sweep.owned_batch())),
            dot({digits[1], digits[4]}, {band, 1}), digits[3], digits[3], digits[2]};
  for (Expr& place : tile.batch) place = emitter.declare(place);
  tile.batch.resize(sweep.batch.size(), integer(0));
  // Under the usual masks the last rows have most steps, and the kernel should end with short tiles.
  if (mask.skips())
    tile.row_tile = reversed_if(is_odd(minus(integer(runs), digits[0])), tile.row_tile, layout.row_tiles);
  tile.row_tile = emitter.declare(tile.row_tile);
  if (!sweep.is_swept) return tile;
  const Expr least = times(tile.split, layout.steps_per_split());
  const Expr most = clamped(plus(least, layout.steps_per_split() - 1), layout.column_tiles).index;
  const auto within = [&](const Expr& step, const Expr& earliest) {
    const Expr own = substitute(substitute(step, sweep.batch, tile.batch), {row_tile_}, {tile.row_tile});
    return emitter.declare(compute(Op::min, {compute(Op::max, {own, earliest}), most}));
  };
  tile.first_step = within(steps_.first, least);
  tile.last_step = within(steps_.last, tile.first_step);
  return tile;
}

void TileWalk::for_each_summand(const Tile& tile, const std::function<void(const Tile&)>& work) const {
  if (sweep.summed.empty()) return work(tile);
  const int64_t count = count_of(sweep.summed);
  emitter.loop(layout.summands, 1, [&](const Expr& turn) {
    const Expr number = plus(times(tile.split, layout.summands), turn);
    emitter.when(in_range(number, count), [&] {
      Tile own = tile;
      std::ranges::copy(flattened(sweep.summed, sweep.summed, emitter.declare(number, {0, count - 1})),
                        own.batch.end() - std::ssize(sweep.summed));
      work(own);
    });
  });
}

void TileWalk::for_each_step(const Tile& tile, int64_t skipped,
                             const std::function<void(const Expr&)>& work) const {
  const Expr span = minus(tile.last_step, tile.first_step);
  const Expr count =
      plus(emitter.declare(span, {std::max<int64_t>(0, span->bounds.min), span->bounds.max}), 1 - skipped);
  emitter.loop({count, 1, layout.column_tiles}, 1, [&](const Expr& turn) {
    const Expr step =
        emitter.declare(plus(plus(tile.first_step, turn), skipped), {skipped, layout.column_tiles - 1});
    const Expr is_live = substitute(substitute(steps_.is_live, sweep.batch, tile.batch), {row_tile_, step_},
                                    {tile.row_tile, step});
    emitter.when(compute(Op::logical_or, {is_live, at_most(plus(turn, skipped), integer(0))}),
                 [&] { work(step); });
  });
}

Expr TileWalk::is_full(const Tile& tile, const Expr& group, const Expr& step) const {
  const Expr group_tile = plus(times(tile.row_tile, layout.groups), group);
  return all_of(
      {substitute(substitute(is_full_, sweep.batch, tile.batch), {group_tile_, step_}, {group_tile, step}),
       in_range(step, count_of(sweep.columns) / layout.columns)});
}

Expr TileWalk::first_term(const Tile& tile, const Feed& feed, const Expr& chunk) const {
  return times(sweep.reduces() ? chunk : plus(times(tile.split, feed.chunks), chunk), feed.chunk);
}

}  // namespace tc::schedule::sweeps
