#include "kernel/tiles/shared_tile.h"

#include "dsl/algebra/linear.h"
#include "dsl/bounds.h"

namespace tc::kernel {

int64_t SharedTile::panels() const { return dsl::ceil_quotient(inner(), panel_width()); }

Expr SharedTile::offset_of(const Expr& inner_place, const Expr& outer_place) const {
  const int64_t width = panel_width();
  const Expr vector =
      make_apply(Op::bit_xor, {floor_divide(floor_modulo(inner_place, width), kTileVector),
                               floor_divide(floor_modulo(outer_place, kTileVector), kPanelWidth / width)});
  return dot({floor_divide(inner_place, width), outer_place, vector, floor_modulo(inner_place, kTileVector)},
             {panel_size(), width, kTileVector, 1});
}

PlacedTile PlacedTile::from(const Expr& own, const Expr& depth) const {
  const int64_t width = shape.panel_width();
  const Expr& outer = shape.is_transposed ? depth : own;
  const Expr& inner = shape.is_transposed ? own : depth;
  return {shape, array,
          plus(start, dot({outer, floor_divide(inner, width), floor_modulo(inner, width)},
                          {width, shape.panel_size(), 1}))};
}

}  // namespace tc::kernel
