#pragma once

#include <vector>

#include "dsl/algebra/tails.h"
#include "kernel/emitter.h"
#include "schedule/gpu/direct/direct_layout.h"

namespace tc::schedule {

[[nodiscard]] Extent count_of_blocks(const DirectLayout& layout);
/// Of each column sum.
[[nodiscard]] Extent count_of_pieces(const DirectLayout& layout);

/// Which points of the band a thread of a direct kernel takes.
class DirectGrid {
 public:
  /// How a block's vectors meet the end of `x`.
  enum class Vectors : uint8_t {
    clamped,  ///< Each lies wholly before it, or wholly past it.
    inside,   ///< All lie before it.
    cut,      ///< It may run through one.
  };

  struct Point {
    Expr x;
    Expr y;
    Expr is_valid;
    std::vector<Expr> in_block;  ///< Along `x` and `y`, from the block's corner.
  };

  /// `emitter` has `count_of_blocks(layout)` blocks.
  DirectGrid(Emitter& emitter, const DirectLayout& layout);

  [[nodiscard]] Expr x_block() const;
  [[nodiscard]] Expr y_block() const;
  /// The thread's place in its team.
  [[nodiscard]] const Expr& lane() const { return lane_; }
  /// The piece of the column sums that this team adds up, and the head that it does so for.
  [[nodiscard]] Position piece() const;
  [[nodiscard]] Expr head() const;

  /// The thread's points in one of the layout's trips. Those of a vector are neighbours.
  [[nodiscard]] std::vector<Point> tile(const Expr& trip, Vectors vectors) const;

 private:
  [[nodiscard]] Expr team_number() const;
  [[nodiscard]] Expr row_of_run(const Expr& trip) const;
  [[nodiscard]] std::vector<Position> points_of_vector(const Expr& piece, Vectors vectors) const;
  [[nodiscard]] std::vector<Position> points_of_strip(const Expr& strip) const;

  Emitter& emitter_;
  const DirectLayout& layout_;
  Expr thread_;  ///< Counts on through the blocks of a team.
  Expr lane_;
};

}  // namespace tc::schedule
