#pragma once

#include <algorithm>
#include <vector>

#include "kernel/team.h"
#include "schedule/gpu/direct/column_sums.h"

namespace tc::schedule {

/// How stages of one shape are spread over threads that load straight from global memory.
///
/// A team of threads shares the reductions of one point of the band. The band's indices form two axes: `y` is
/// at most one index, and `x` is all the others, flattened. The indices outside the band, which the team's
/// reductions do not depend on, are spread over the team as a reduction's are.
struct DirectLayout {
  std::vector<Expr> x;  ///< The last runs fastest.
  Expr y;               ///< May be null.
  std::vector<Expr> inner;
  std::vector<Expr> staged;      ///< Reads that run along `y`, and are transposed through shared memory.
  std::vector<Expr> reductions;  ///< Those that the team shares, inner ones first.

  int64_t x_threads = 1;
  /// Neighbouring points per thread. Divides the axis, unless that varies and the stages reduce nothing.
  int64_t x_vector = 1;
  int64_t x_unroll = 1;  ///< Vectors per thread, `x_threads` apart.
  int64_t y_threads = 1;
  int64_t y_tile = 1;         ///< Neighbouring points per thread.
  bool x_first = false;       ///< Neighbouring blocks lie along `x`, and not along `y`.
  bool loads_onward = false;  ///< See `Emitter::load_onward`.
  Team team;
  int64_t team_vector = 1;  ///< Neighbouring points of a reduction per thread, where that divides it.
  int64_t unroll_limit = 32;
  int64_t splits = 1;       ///< Into how many runs of blocks each long reduction is cut.
  Extent trips = 1;         ///< How many rows each team takes in turn, beside column sums.
  Extent heads = 1;         ///< Those rows lie so many apart along `x`, if that is over 1: see `ColumnSum`.
  Extent rows_of_head = 1;  ///< Counted in tiles, where rows are tiled.
  bool prefetches = false;  ///< A team asks the second cache for its next row before it takes one.
  /// The windows of the stages slide along `y`, and are all written out, so that its tile shares their terms.
  bool slides = false;
  /// Beside column sums, the trips then take tiles of `y`, and a team may be spread over so many blocks.
  int64_t team_blocks = 0;
  int64_t resident_blocks = 0;  ///< As in `Part`.

  [[nodiscard]] int64_t threads() const {
    return x_threads * y_threads * team.size / std::max<int64_t>(1, team_blocks);
  }
  /// The points of a block along each axis.
  [[nodiscard]] int64_t x_span() const { return x_threads * x_vector * x_unroll; }
  [[nodiscard]] int64_t y_span() const { return y_threads * y_tile; }
  /// How many tiles cover `y`.
  [[nodiscard]] Extent y_strips() const;
};

/// The heuristic's layout, as far as the options leave it.
[[nodiscard]] DirectLayout choose_direct_layout(Context& context, const std::vector<Stage>& stages,
                                                bool may_split);
/// The same for the host of `sums`. Their columns are the inner indices, and a thread has one row at a time.
[[nodiscard]] DirectLayout choose_layout_for_sums(Context& context, const std::vector<Stage>& stages,
                                                  const ColumnSums& sums);

}  // namespace tc::schedule
