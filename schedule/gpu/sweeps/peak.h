#pragma once

#include <optional>

#include "schedule/gpu/sweeps/sweep.h"

namespace tc::schedule::sweeps {

/// An exponent that cancels no more than this, in bits, is good enough for a weight in 16 bits.
inline constexpr double kLargestCancelling = 1024;

/// A running maximum of `f(x)`, where `f` multiplies by a positive scale, and powers `2^(k * (f(x) -
/// origin))`.
///
/// A thread takes the maximum of its own `x` in a step, their *peak*, and applies `f` to that alone. For any
/// `base`, a power's exponent is then `(x - base) * slope + k * (f(base) - origin)`: one fused instruction
/// for each `x - base`, its *level*. With the peak as the base, the exponent at the maximum is exactly 0.
struct Peak {
  size_t member = 0;
  Expr x;
  Expr top;    ///< The member's term, of the symbol `base`.
  Expr slope;  ///< Of the last power. Null if there is none.
  Expr base;
  Expr scaled_base;         ///< A symbol for `f(base)`.
  Expr level;               ///< And one for `x - base`.
  std::vector<Expr> terms;  ///< All of the sweep's, with those two.
  bool has_ceiling =
      false;  ///< The powers are measured from a finite value also where the maximum is infinite.
};

/// Whether the score `symbol` is `x` itself, and counts only through the maximum and the powers.
[[nodiscard]] bool tells_of(const Peak& peak, const Expr& symbol);

/// `terms` are those of `sweep` in some form, and `units` positive values that they may use.
[[nodiscard]] std::optional<Peak> find_peak(const Sweep& sweep, const std::vector<Expr>& terms,
                                            const std::vector<Expr>& units);

}  // namespace tc::schedule::sweeps
