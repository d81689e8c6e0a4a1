#pragma once

#include <optional>

#include "transform/terms.h"

namespace tc::transform {

/// A sum whose terms depend on `origin`, which is the same at all its points, only through `value - origin`.
struct ShiftedSum {
  Expr value;
  Expr origin;
  Expr total;  ///< The same sum from a reduction over tuples that does not depend on `origin`.
};

/// Knows two kinds of term, either of which may be masked by a condition: a scale times the square of the
/// difference, and anything times the exponential of a scale times the difference. A scale is positive, and
/// made of constants and sizes.
/// With `may_round_early`, the exponential may be cast to 16 bits, which then happens before its repair.
/// An infinite value gives NaN, as it does beside an infinite origin, unless the sum `keeps_infinity`.
[[nodiscard]] std::optional<ShiftedSum> as_shifted_sum(const Expr& reduction, bool may_round_early = false,
                                                       bool keeps_infinity = false);

/// An origin that is chosen or clamped, as in a log-sum-exp, may be finite beside an infinite value.
[[nodiscard]] bool is_chosen(const Expr& origin);

/// A sum over the points where a value equals its own minimum or maximum, such as a count of ties, as a
/// reduction over tuples that finds that extreme as it goes. Null for any other reduction.
[[nodiscard]] Expr as_sum_over_winners(const Expr& reduction);

}  // namespace tc::transform
