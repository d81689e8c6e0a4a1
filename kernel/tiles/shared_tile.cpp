#include "kernel/tiles/shared_tile.h"

#include "dsl/algebra/linear.h"
#include "dsl/bounds.h"

namespace tc::kernel {

int64_t SharedTile::panels() const { return dsl::ceil_quotient(inner(), kPanelWidth); }

Expr SharedTile::offset_of(const Expr& inner_place, const Expr& outer_place) const {
  const Expr vector =
      make_apply(Op::bit_xor, {floor_divide(floor_modulo(inner_place, kPanelWidth), kTileVector),
                               floor_modulo(outer_place, kTileVector)});
  return dot(
      {floor_divide(inner_place, kPanelWidth), outer_place, vector, floor_modulo(inner_place, kTileVector)},
      {panel_size(), kPanelWidth, kTileVector, 1});
}

PlacedTile PlacedTile::from(const Expr& own, const Expr& depth) const {
  const Expr& outer = shape.is_transposed ? depth : own;
  const Expr& inner = shape.is_transposed ? own : depth;
  return {shape, array,
          plus(start, dot({outer, floor_divide(inner, kPanelWidth), floor_modulo(inner, kPanelWidth)},
                          {kPanelWidth, shape.panel_size(), 1}))};
}

}  // namespace tc::kernel
