#pragma once

#include "dsl/expr.h"

namespace tc::dsl {

/// The quotient rounded down, and what remains. `divisor` is positive.
[[nodiscard]] constexpr int64_t floor_quotient(int64_t value, int64_t divisor) {
  return value / divisor - (value % divisor < 0 ? 1 : 0);
}
[[nodiscard]] constexpr int64_t floor_remainder(int64_t value, int64_t divisor) {
  return value % divisor + (value % divisor < 0 ? divisor : 0);
}
[[nodiscard]] constexpr int64_t ceil_quotient(int64_t value, int64_t divisor) {
  return value / divisor + (value % divisor > 0 ? 1 : 0);
}
[[nodiscard]] constexpr int64_t round_up(int64_t value, int64_t unit) {
  return ceil_quotient(value, unit) * unit;
}

/// An interval that holds every value of `node`, from those of its operands. It is all of `int64_t` for a
/// floating type, for `uint64`, and wherever the arithmetic may wrap.
[[nodiscard]] Interval bounds_of(const Node& node);

}  // namespace tc::dsl
