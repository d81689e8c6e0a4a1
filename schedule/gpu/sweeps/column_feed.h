#pragma once

#include "kernel/tiles/ring.h"
#include "schedule/gpu/sweeps/tile_walk.h"

namespace tc::schedule::sweeps {

/// A ring by which the copying group hands the `ColumnValues` of each step to those that compute. Its loads
/// take longer than a step, so each slot has a warp of its own. The first warp is left to the copies.
class ColumnFeed {
 public:
  explicit ColumnFeed(const TileWalk& walk);

  /// As for a ring.
  void set_up() const;
  [[nodiscard]] const Ring& ring() const { return ring_; }
  /// `thread` numbers the threads of the copying group, all of which come here.
  void fill(const Ring::Cursor& cursor, const Tile& tile, const Expr& step, const Expr& thread) const;

  /// The values in `slot`, of the column at `place` within its step.
  [[nodiscard]] std::vector<Expr> values(const Expr& slot, const Expr& place) const;
  /// Whether all its columns are moderate.
  [[nodiscard]] Expr is_moderate(const Expr& slot) const;

 private:
  [[nodiscard]] Expr offset_of(const Expr& slot, int64_t value, const Expr& place) const;

  const TileWalk& walk_;
  const ColumnValues& values_;
  ArrayId array_;
  ArrayId verdicts_;  ///< Per slot.
  Ring ring_;
};

}  // namespace tc::schedule::sweeps
