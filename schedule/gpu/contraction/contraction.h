#pragma once

#include <optional>
#include <vector>

#include "schedule/groups/terms.h"
#include "transform/declined.h"

namespace tc::schedule::contraction {

/// An index of the stage or a variable that is reduced over. It runs from 0.
struct Axis {
  Expr variable;
  /// Typical. A tiling is chosen for that, and serves any other: only its kernel needs `extent_of(variable)`.
  int64_t extent = 1;
  int64_t most = 1;     ///< The largest extent.
  int64_t divisor = 1;  ///< Of every extent.

  bool slides = false;        ///< Shares a dimension of some source with another axis, as in `X(h + r)`.
  int64_t output_stride = 0;  ///< In elements, without its sign.
  uint32_t users = 0;         ///< A bit per source that depends on it.
  int64_t lanes = 1;          ///< Tensor cores set so many threads of a warp along it, with two points each.

  [[nodiscard]] static Axis of(const Expr& variable, const Extent& extent) {
    return {variable, extent.typical(), extent.most(), extent.divisor()};
  }
  [[nodiscard]] bool varies() const { return most != extent || divisor != extent; }
  [[nodiscard]] int64_t least_tile() const { return lanes > 1 ? 2 : 1; }
};

/// A sum of axes that a source depends on as a whole.
struct Dimension {
  struct Term {
    int axis = 0;
    int64_t coefficient = 1;
  };
  std::vector<Term> terms;
  Expr coordinate;     ///< The variable that stands for the sum.
  int64_t extent = 1;  ///< Typical, as is `stride`.
  int64_t stride = 0;  ///< In global memory, in elements, without its sign.
};

/// A part of the reductions' bodies whose values a block keeps in shared memory.
struct Source {
  Expr node;                          ///< As the bodies hold it.
  Expr value;                         ///< The same in terms of the dimensions' coordinates.
  std::vector<Dimension> dimensions;  ///< In memory order, the contiguous one last.
  bool is_copy = false;               ///< Bits of a tensor, or zeros: they need not pass through registers.
  int stored_bytes = 4;               ///< Of an element in global memory.
  double instructions = 0;            ///< To compute one value.
  /// This many values along the last dimension are one aligned load, where the coordinate plus `phase` is a
  /// multiple of it.
  int64_t vector = 1;
  int64_t phase = 0;

  [[nodiscard]] int bytes() const { return dsl::size_in_bytes(node->type); }
  /// How many different values there are.
  [[nodiscard]] double count() const;
};

inline constexpr int64_t kRowLanes = 8;
inline constexpr int64_t kColumnLanes = 4;
inline constexpr int64_t kDepthWords = 2 * kColumnLanes;

/// Which axes are those of the matrices in `tc_multiply_tiles`. The body's two operands are their words.
struct TensorCores {
  int row_axis = 0;
  int column_axis = 0;
  int depth_axis = 0;
  Type element = Type::float32;
};

/// A `Map` stage seen as reductions over the same variables, and an epilogue.
struct Contraction {
  /// The stage's indices in the output's memory order, then the reduced variables, the best to unroll last,
  /// then those of the reductions nested in the bodies, which a thread runs whole at each point.
  std::vector<Axis> axes;
  int output_rank = 0;  ///< How many of the axes are the stage's.
  int nested_rank = 0;
  std::vector<Source> sources;
  std::vector<Expr> reductions;  ///< As the stage's value holds them.
  std::vector<Expr> bodies;      ///< Theirs, in terms of the axes.
  std::optional<TensorCores> cores;

  double point_instructions = 1;    ///< At one point of the first `rank()` axes, given the sources' values.
  double written_instructions = 1;  ///< What such a point adds to the kernel's text.
  double epilogue_instructions = 0;
  int total_bytes = 4;  ///< Of one running total of each reduction.
  int output_bytes = 4;
  int64_t output_vector = 1;  ///< So many results along the last index are one aligned store.

  [[nodiscard]] int rank() const { return static_cast<int>(axes.size()) - nested_rank; }
  /// Whether tensor cores multiply limbs of the factors. A total that is not finite cannot then be trusted.
  [[nodiscard]] bool has_limbs() const { return cores && cores->element == Type::float32; }
  [[nodiscard]] double output_count() const;
  [[nodiscard]] double point_count() const;
  /// How often each value of the least used source is used.
  [[nodiscard]] double reuse() const;
};

/// Sets the sources, and what they say of the axes, from the bodies.
void find_sources(Contraction& contraction, const Flow& flow);

/// The costliest reduction of `stage` with those over the same variables. Pins the extents of short windows
/// and of nested reductions, which lie on chip whole.
[[nodiscard]] OrDeclined<Contraction> find_contraction(const Flow& flow, const Stage& stage);

}  // namespace tc::schedule::contraction
