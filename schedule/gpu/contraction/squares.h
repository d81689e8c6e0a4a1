#pragma once

#include <vector>

#include "kernel/emitter.h"
#include "schedule/gpu/contraction/contraction.h"

namespace tc::schedule::contraction {

/// A thread's share of one tile of the tensor cores, in a step.
struct Square {
  std::vector<Expr> totals;  ///< Registers, for two rows of two columns.
  /// For each product that is added to them, two words of each row and then two of a column.
  std::vector<std::vector<Expr>> words;
};

/// Of the `products` that a step adds to a square, how many the tensor cores sum on their own, if they take
/// limbs. They truncate as they add, so the error grows with this, while that of a plain sum grows with the
/// root of its length.
[[nodiscard]] int64_t limb_run(const Contraction& contraction, int64_t products);

void multiply_squares(kernel::Emitter& emitter, const Contraction& contraction, std::vector<Square> squares);

}  // namespace tc::schedule::contraction
