#pragma once

#include "polyhedral/ir.h"

namespace tc::polyhedral {

/// Tiles of `size` points along `point`, a variable from 0. The variable `tile` numbers them.
struct TiledAxis {
  Expr point;
  Expr tile;
  int64_t size = 1;
};

/// Along the columns, the tiles in which a condition holds somewhere.
struct TileRange {
  Expr first;  ///< In terms of the tile of rows. Both are arbitrary where there is none.
  Expr last;
  Expr is_live;  ///< In terms of both tiles. True if it holds for all from the first to the last.
};

// The conditions are quasi-affine. Their other variables are parameters, in terms of which the answers are
// too.

[[nodiscard]] TileRange tiles_meeting(const Expr& condition, const TiledAxis& rows, const TiledAxis& columns);
/// Whether `condition` holds at all points of a tile.
[[nodiscard]] Expr holds_in_whole_tile(const Expr& condition, const TiledAxis& rows,
                                       const TiledAxis& columns);

}  // namespace tc::polyhedral
