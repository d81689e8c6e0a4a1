#pragma once

#include <functional>
#include <vector>

#include "dsl/expr.h"

namespace tc::dsl {

/// The gradient by a value: `value` where all `conditions` hold, and none elsewhere. Having none differs from
/// having 0, in that no slope multiplies it, so an arm that is not taken makes no NaN.
struct Adjoint {
  std::vector<Expr> conditions;
  Expr value;  ///< Of a held type.

  /// As one expression, which is 0 where there is no gradient.
  [[nodiscard]] Expr or_zero() const;
};

struct Reached {
  Expr node;
  Adjoint adjoint;
};

using NodeTest = std::function<bool(const Expr&)>;

/// Carries `seed`, the gradient by `root`, back to the reads and symbols that `varies` accepts. It ends
/// earlier at the operations on the way that `stops` accepts. Simplifies nothing. Throws `ProgramError` at an
/// operation that has no derivative.
/// Where a slope `may_be_infinite`, as with these `masked` reads, a gradient of 0 stays 0.
[[nodiscard]] std::vector<Reached> pull_back(const Expr& root, Adjoint seed, const NodeTest& varies,
                                             const NodeTest& stops = nullptr,
                                             const NodeTest& masked = nullptr);

/// Whether an `INFINITY` that the program writes, as masks do, can be the value of `expr` or a term or factor
/// of it. `masked` says so of a read, and may be null.
[[nodiscard]] bool may_be_infinite(const Expr& expr, const NodeTest& masked);

/// `expr` with its value in the place of each `with_slope`.
[[nodiscard]] Expr without_slopes(const Expr& expr);

}  // namespace tc::dsl
