#pragma once

#include <cstdint>

namespace tc::dsl {

/// Names a row of the table in dsl/op_table.cpp, which says all else about it. The order means nothing.
// clang-format off
enum class Op : uint8_t {
  // Operators, with the language's semantics.
  add, subtract, multiply,
  divide,  ///< Integers round down, and give 0 for a divisor of 0.
  modulo,  ///< Has the divisor's sign, for floating types too.
  negate, abs,
  min, max,  ///< They ignore a NaN operand. Of `bool` they are "and" and "or".
  minimum, maximum,  ///< Of floating types alone. They keep a NaN operand.
  less, less_equal, equal, not_equal,
  logical_and, logical_or, logical_not,  ///< These and `select` evaluate only what they need.
  select,  ///< A `bool`, then the two arms.
  cast,    ///< To the node's type. One to a storage type is the whole value stored, or is cast again.

  // Operators on integers.
  bit_and, bit_or, bit_xor,
  shift_left, shift_right,  ///< A count that is negative, or the width or more, shifts everything out.
  popcount,  ///< Of a `uint32` or a `uint64`.
  bitcast,   ///< To the node's type, which is as wide as the operand's. Storage types are as for `cast`.

  // The language's math functions.
  acos, acosh, asin, asinh, atan, atan2, atanh, cbrt, ceil, copysign, cos, cosh, cospi, cyl_bessel_i0,
  cyl_bessel_i1, erf, erfc, erfcinv, erfcx, erfinv, exp, exp10, exp2, expm1, fabs, fdim, fdivide, floor, fma,
  fmax, fmin, fmod, hypot, isinf, isnan, j0, j1, jn, ldexp, lgamma, log, log10, log1p, log2, logb, nearbyint,
  nextafter, norm3d, norm4d, normcdf, normcdfinv, pow, rcbrt, remainder, rhypot, rint, rnorm3d, rnorm4d, round,
  rsqrt, scalbln, scalbn, sigmoid, sin, sinh, sinpi, sqrt, tan, tanh, tgamma, trunc, y0, y1, yn,
  with_slope,  ///< Its first operand, whose derivative is taken to be the third by the second. No graph holds it.

  // What is lowered to the above once shapes are known. No graph holds these.
  complex, real, imag, conj,
  argmin, argmax,  ///< As reductions.

  // What only the compiler makes.
  pad,       ///< A read, and the value outside its tensor. A `select` takes its place once shapes are known.
  /// True, but the call fails if the first operand holds. The node's name is the message, and the second operand the
  /// value for it. No flow holds it.
  checked,
  is_before,  ///< `less`, which also ends the loop of a reduction (dsl/algebra/ragged.h).
  rounded,   ///< Its operand, which no rewrite looks into from outside.
  likely,    ///< Its operand, a `bool` that is nearly always true.
  fallback,  ///< `Flow::fallbacks[id]`, with the operands as the values of its variables.
  exact_div, exact_sqrt, exact_rsqrt, exact_cbrt, exact_rcbrt,  ///< Correctly rounded.
  unless_gap,       ///< The second operand, but 0 where that is NaN and the first is 0.
  exact_div_by_constant,  ///< The same in `float`, by one from 2^-30 to 2^30, without calling a subroutine.
  checked_product,  ///< NaN where the product underflows.
  roots,            ///< The work that the next two share. Only they take it as an operand.
  root_of_roots, inverse_of_roots,  ///< `sqrt` and `rsqrt` of the operand of `roots`.
  clamp_unit,                       ///< To [-1, 1].
  sqrt_unit, sqrt_normal, acos_unit, exp_small, exp_bounded,  ///< Shorter code for a known range.
  approximate_exp2, approximate_inverse,  ///< Of `float`: one instruction, which takes subnormals for 0.
  rough_inverse,  ///< Of a `float` from 1 on, to 13 bits, without the special function unit.
  pack_half, pack_bfloat16,  ///< Two values in one `uint32`.
  word_product,              ///< The dot product of the elements in two words, for the tensor cores.

  count,  ///< No operation: the number of those above.
};
// clang-format on

}  // namespace tc::dsl
