#include "schedule/gpu/sweeps/staged.h"

#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"

namespace tc::schedule::sweeps {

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
    const Expr offset = tile.shape.is_transposed ? tile.shape.offset_of(points.row_place, points.place)
                                                 : tile.shape.offset_of(points.place, points.row_place);
    nodes_.push_back(walk.sweep.pair_reads[parcel.product].value);
    loads_.push_back(walk.emitter.load(tile.array, plus(tile.start, offset)));
  }
}

std::vector<Expr> Staged::in(const std::vector<Expr>& terms) const { return replace(terms, nodes_, loads_); }

void Staged::release() const {
  if (nodes_.empty()) return;
  const SweepLayout& layout = group_.walk.layout;
  // The copy engine overwrites what ordinary loads have read, and only a fence orders the two.
  if (layout.pairs && layout.engine == Engine::groups && layout.uses_copy_engine)
    group_.walk.emitter.call(Primitive::show_to_engines);
  group_.walk.emitter.call(Primitive::meet_warp);
  if (group_.columns != nullptr) group_.column_cursor->release();
  if (layout.pairs) group_.supply.release(*layout.pairs, 0);
}

}  // namespace tc::schedule::sweeps
