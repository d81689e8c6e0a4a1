#pragma once

#include "dsl/algebra/terms.h"

namespace tc::algebra {

/// Where a thread works that may stand past the end of its range, in the tail. It then repeats the last
/// point, so that its loads need no guard, and stores nothing.
struct Position {
  Expr index;
  Expr is_valid;
};
/// For an `index` that is known to lie in its range.
[[nodiscard]] Position valid(const Expr& index);
/// `index` is not negative, and `extent` is not 0.
[[nodiscard]] Position clamped(const Expr& index, const Extent& extent);

}  // namespace tc::algebra
