#pragma once

#include <optional>

#include "dsl/algebra/rewrite.h"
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
/// The total is a little shorter where the origin is the values' own extreme. To see that of an origin that
/// is stored, `definition_of` gives what a read of it stands for.
[[nodiscard]] std::optional<ShiftedSum> as_shifted_sum(const Expr& reduction, bool may_round_early = false,
                                                       const Rule& definition_of = {});

/// A sum over the points where a value equals its own minimum or maximum, such as a count of ties, as a
/// reduction over tuples that finds that extreme as it goes. Null for any other reduction.
[[nodiscard]] Expr as_sum_over_winners(const Expr& reduction);

}  // namespace tc::transform
