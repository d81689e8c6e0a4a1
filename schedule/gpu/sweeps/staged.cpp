#include "schedule/gpu/sweeps/staged.h"

#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"

namespace tc::schedule::sweeps {
namespace {

/// A thread's neighbours lie apart in a transposed tile of `bfloat16`, but a warp can load them eight at a
/// time.
Expr load_in_words(const Group& group, const Points& points, const PlacedTile& tile) {
  Emitter& emitter = group.walk.emitter;
  const SweepLayout& layout = group.walk.layout;
  const ArrayId words =
      load_words(emitter, tile.from(times(group.number, layout.group_rows()), integer(0)), layout.strips);
  const Expr word =
      emitter.load(words, dot({floor_divide(points.own_row, 2), floor_divide(points.own_column, 2),
                               floor_modulo(points.own_row, 2)},
                              {layout.columns / kQuadLanes, 2, 1}));
  const auto number = [](int64_t value) { return cast(Type::uint32, integer(value)); };
  const Expr upper =
      select(in_range(floor_modulo(points.own_column, 2), 1), compute(Op::shift_left, {word, number(16)}),
             compute(Op::bit_and, {word, number(0xFFFF0000)}));
  return dsl::make_apply(Op::bitcast, Type::float32, {upper});
}

}  // namespace

Staged::Staged(const Group& group, const Points& points, const Expr& step) : group_(group) {
  const TileWalk& walk = group.walk;
  if (group.columns != nullptr) {
    const Expr slot = group.column_cursor->take();
    nodes_ = walk.column_values.values;
    loads_ = group.columns->values(slot, points.place);
    is_moderate_ = group.columns->is_moderate(slot);
  }
  if (!walk.layout.pairs) return;
  const size_t feed = *walk.layout.pairs;
  const Expr slot = group.supply.take(feed, {points.tile, step, integer(0)});
  for (const Parcel& parcel : walk.layout.feeds[feed].parcels) {
    const PlacedTile tile = group.feeds.tile_in(feed, slot, parcel);
    nodes_.push_back(walk.sweep.pair_reads[parcel.product].value);
    const Expr offset = tile.shape.is_transposed ? tile.shape.offset_of(points.row_place, points.place)
                                                 : tile.shape.offset_of(points.place, points.row_place);
    // Words hold a thread's plain columns. A result is computed after the threads have exchanged theirs.
    const bool has_plain_columns = !walk.layout.has_runs && (walk.sweep.reduces() || !walk.layout.exchanges);
    loads_.push_back(tile.shape.is_transposed && has_plain_columns &&
                             group.feeds.type_of_pairs() == Type::bfloat16
                         ? load_in_words(group, points, tile)
                         : walk.emitter.load(tile.array, plus(tile.start, offset)));
  }
}

std::vector<Expr> Staged::in(const std::vector<Expr>& terms) const { return replace(terms, nodes_, loads_); }

void Staged::release() const {
  if (nodes_.empty()) return;
  const SweepLayout& layout = group_.walk.layout;
  group_.walk.emitter.call(Primitive::meet_warp);
  if (group_.columns != nullptr) group_.column_cursor->release();
  if (layout.pairs) group_.supply.release(*layout.pairs, 0);
}

}  // namespace tc::schedule::sweeps
