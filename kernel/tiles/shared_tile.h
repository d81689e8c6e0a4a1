#pragma once

#include "kernel/emitter.h"

// The tile level of the kernel IR: matrices in global memory, tiles of them in shared memory and in
// registers, copies and products of tiles, and rings that pipeline those. Each lowers itself to the emitter's
// statements.
namespace tc::kernel {

inline constexpr int64_t kNarrowBytes = 2;  ///< Of an element of a factor.
inline constexpr int64_t kTileVector = kVectorBytes / kNarrowBytes;
inline constexpr int64_t kPanelWidth = kLineBytes / kNarrowBytes;
inline constexpr int64_t kTileAlignmentBytes = 1024;

/// A 16-bit factor in shared memory: `own` rows or columns of a product, by `depth` terms. Both are multiples
/// of 16. It lies in panels that are 128 bytes wide, or in one of 64 if that holds it. In their rows the
/// vectors are shuffled so that neither direction has bank conflicts.
struct SharedTile {
  int64_t own = 0;
  int64_t depth = 0;
  bool is_transposed = false;  ///< Vectors run along `own`, not along `depth`.

  [[nodiscard]] int64_t inner() const { return is_transposed ? own : depth; }
  [[nodiscard]] int64_t outer() const { return is_transposed ? depth : own; }
  [[nodiscard]] int64_t panels() const;
  [[nodiscard]] int64_t panel_width() const {
    return 2 * inner() <= kPanelWidth ? kPanelWidth / 2 : kPanelWidth;
  }
  [[nodiscard]] int64_t panel_size() const { return outer() * panel_width(); }
  [[nodiscard]] int64_t size() const { return panels() * panel_size(); }
  /// The same memory, as a factor whose terms are this one's rows or columns.
  [[nodiscard]] SharedTile transposed() const { return {depth, own, !is_transposed}; }
  [[nodiscard]] Expr offset_of(const Expr& inner_place, const Expr& outer_place) const;
};

struct PlacedTile {
  SharedTile shape;
  ArrayId array = 0;
  Expr start;

  /// The part from there on. Both are multiples of 64, unless warpgroups alone use it, and only within a
  /// panel.
  [[nodiscard]] PlacedTile from(const Expr& own, const Expr& depth) const;
};

}  // namespace tc::kernel
