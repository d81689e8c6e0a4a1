#include "schedule/gpu/direct/direct_grid.h"

#include <algorithm>

#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"

namespace tc::schedule {
namespace {

/// Whether each team beside column sums takes a run of rows, or of tiles of them, to itself.
bool takes_runs(const DirectLayout& layout) { return layout.heads != 1 || layout.team_blocks > 0; }

/// How many teams then take the rows of each head.
Extent teams_per_head(const DirectLayout& layout) { return ceil_quotient(layout.rows_of_head, layout.trips); }

Extent x_blocks(const DirectLayout& layout) {
  if (takes_runs(layout)) return ceil_quotient(teams_per_head(layout) * layout.heads, layout.x_threads);
  return ceil_quotient(count_of(layout.x), layout.trips * layout.x_span());
}

/// Or those of one team.
Extent y_blocks(const DirectLayout& layout) {
  if (layout.team_blocks > 0) return layout.team_blocks;
  return layout.y ? ceil_quotient(extent_of(layout.y), layout.y_span()) : 1;
}

}  // namespace

Extent count_of_blocks(const DirectLayout& layout) { return x_blocks(layout) * y_blocks(layout); }

Extent count_of_pieces(const DirectLayout& layout) {
  return takes_runs(layout) ? teams_per_head(layout) : x_blocks(layout) * layout.x_threads;
}

DirectGrid::DirectGrid(Emitter& emitter, const DirectLayout& layout)
    : emitter_(emitter),
      layout_(layout),
      thread_(dot({floor_modulo(emitter.block(), std::max<int64_t>(1, layout.team_blocks)), emitter.thread()},
                  {layout.threads(), 1})),
      lane_(floor_modulo(floor_divide(thread_, layout.team.stride), layout.team.size)) {}

Expr DirectGrid::x_block() const {
  return layout_.x_first ? floor_modulo(emitter_.block(), x_blocks(layout_))
                         : floor_divide(emitter_.block(), y_blocks(layout_));
}

Expr DirectGrid::y_block() const {
  return layout_.x_first ? floor_divide(emitter_.block(), x_blocks(layout_))
                         : floor_modulo(emitter_.block(), y_blocks(layout_));
}

/// Among those of all blocks, with column sums.
Expr DirectGrid::team_number() const {
  return plus(times(x_block(), layout_.x_threads), floor_divide(thread_, layout_.team.size));
}

Position DirectGrid::piece() const {
  const Expr number = floor_divide(team_number(), layout_.heads);
  return takes_runs(layout_) ? Position{number, in_range(number, teams_per_head(layout_))} : valid(number);
}

Expr DirectGrid::head() const { return floor_modulo(team_number(), layout_.heads); }

/// The row, or the tile of rows, that this team takes in a trip of its run.
Expr DirectGrid::row_of_run(const Expr& trip) const {
  const Expr turn = plus(times(floor_divide(team_number(), layout_.heads), layout_.trips), trip);
  return plus(times(turn, layout_.heads), head());
}

/// The points of vector number `piece` along `x`.
std::vector<Position> DirectGrid::points_of_vector(const Expr& piece, Vectors vectors) const {
  const Extent count = count_of(layout_.x);
  const Extent pieces = floor_quotient(count, layout_.x_vector);
  Position own = valid(piece);
  if (vectors == Vectors::clamped) own = emitter_.clamp(piece, pieces);
  if (vectors == Vectors::inside) own.index = emitter_.declare(piece, {0, pieces - 1});
  std::vector<Position> points;
  for (int64_t v = 0; v < layout_.x_vector; ++v) {
    const Expr x = plus(times(own.index, layout_.x_vector), v);
    points.push_back(vectors == Vectors::cut ? emitter_.clamp(x, count) : Position{x, own.is_valid});
  }
  return points;
}

/// The points of tile number `strip` along `y`. The last moves back to end with `y` where it can, so that
/// its points stay neighbours, and stores only those that are its own.
std::vector<Position> DirectGrid::points_of_strip(const Expr& strip) const {
  const Extent extent = layout_.y ? extent_of(layout_.y) : 1;
  const int64_t tile = layout_.y_tile;
  std::vector<Position> points;
  if (extent.is_multiple_of(tile)) {
    const Position own = emitter_.clamp(strip, layout_.y_strips());
    for (int64_t k = 0; k < tile; ++k) points.push_back({plus(times(own.index, tile), k), own.is_valid});
  } else if (layout_.staged.empty() && extent.least() >= tile) {
    const Expr first = emitter_.clamp(times(strip, tile), extent - tile + 1).index;
    for (int64_t k = 0; k < tile; ++k)
      points.push_back({plus(first, k), at_most(times(strip, tile), plus(first, k))});
  } else {
    for (int64_t k = 0; k < tile; ++k) points.push_back(emitter_.clamp(plus(times(strip, tile), k), extent));
  }
  return points;
}

std::vector<DirectGrid::Point> DirectGrid::tile(const Expr& trip, Vectors vectors) const {
  std::vector<Point> points;
  const Expr seat = layout_.team.stride == 1 ? floor_divide(thread_, layout_.team.size)
                                             : floor_modulo(thread_, layout_.team.stride);
  const Expr x_thread = floor_modulo(seat, layout_.x_threads);
  const Expr x_turn = plus(times(x_block(), layout_.trips), trip);
  const Expr row = takes_runs(layout_) ? emitter_.declare(row_of_run(trip)) : nullptr;
  const std::vector<Position> ys =
      points_of_strip(row ? emitter_.declare(floor_modulo(row, layout_.y_strips()))
                          : plus(times(y_block(), layout_.y_threads), floor_divide(seat, layout_.x_threads)));
  for (int64_t u = 0; u < layout_.x_unroll; ++u) {
    const Expr piece =
        row ? floor_divide(row, layout_.y_strips())
            : plus(times(plus(times(x_turn, layout_.x_unroll), u), layout_.x_threads), x_thread);
    const std::vector<Position> xs = points_of_vector(piece, vectors);
    for (int64_t k = 0; k < layout_.y_tile; ++k) {
      for (int64_t v = 0; v < layout_.x_vector; ++v) {
        points.push_back({xs[v].index,
                          ys[k].index,
                          all_of({xs[v].is_valid, ys[k].is_valid}),
                          {plus(times(plus(x_thread, u * layout_.x_threads), layout_.x_vector), v),
                           plus(times(floor_divide(seat, layout_.x_threads), layout_.y_tile), k)}});
      }
    }
  }
  return points;
}

}  // namespace tc::schedule
