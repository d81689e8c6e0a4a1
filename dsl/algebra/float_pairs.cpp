#include "dsl/algebra/float_pairs.h"

#include <cmath>

#include "dsl/algebra/floating.h"
#include "dsl/algebra/simplify.h"

namespace tc::algebra {
namespace {

Expr negated(const Expr& value) { return compute(Op::negate, {value}); }
Expr sum(const Expr& left, const Expr& right) { return right ? compute(Op::add, {left, right}) : left; }
Expr difference(const Expr& left, const Expr& right) { return compute(Op::subtract, {left, right}); }

/// `large + small`, where `small` is at most a few ulp of `large`.
FloatPair normalised(const Expr& large, const Expr& small) {
  const Expr high = sum(large, small);
  return {high, difference(small, difference(high, large))};
}

/// Whether `value` is 0 or a power of two, so that products with it are exact.
bool scales_exactly(const Expr& value) {
  if (dsl::is_apply(value, Op::select))
    return scales_exactly(value->operands[1]) && scales_exactly(value->operands[2]);
  int exponent = 0;
  const double fraction = std::abs(std::frexp(as_real(value).value_or(NAN), &exponent));
  return fraction == 0 || fraction == 0.5;
}

}  // namespace

Expr FloatPair::low_or_zero() const { return low ? low : identity(Op::add, high->type); }

FloatPair operator-(const FloatPair& value) {
  return {negated(value.high), value.low ? negated(value.low) : nullptr};
}

FloatPair operator+(const FloatPair& left, const FloatPair& right) {
  if (!dsl::is_floating(left.high->type)) return {sum(left.high, right.high)};
  const Expr a = rounded(left.high);
  const Expr b = rounded(right.high);
  const Expr high = sum(a, b);
  const Expr taken = difference(high, a);
  const Expr error = sum(difference(a, difference(high, taken)), difference(b, taken));
  return left.low || right.low ? normalised(high, sum(sum(error, left.low), right.low))
                               : FloatPair{high, error};
}

FloatPair operator*(const FloatPair& left, const FloatPair& right) {
  const Expr product = compute(Op::multiply, {left.high, right.high});
  if (!dsl::is_floating(product->type)) return {product};
  for (const auto& [power, other] : {std::pair(left, right), std::pair(right, left)}) {
    if (!power.low && scales_exactly(power.high))
      return {product, other.low ? compute(Op::multiply, {power.high, other.low}) : nullptr};
  }
  // With the small products first, the high part is ready after one more instruction.
  Expr small = right.low ? rounded(compute(Op::multiply, {left.high, right.low})) : nullptr;
  if (left.low)
    small = small ? multiply_add(left.low, right.high, small)
                  : rounded(compute(Op::multiply, {left.low, right.high}));
  const Expr high = small ? multiply_add(left.high, right.high, small) : rounded(product);
  return {high, sum(multiply_add(left.high, right.high, negated(high)), small)};
}

FloatPair operator/(const FloatPair& dividend, const FloatPair& divisor) {
  const Expr high = make_apply(Op::exact_div, {dividend.high, divisor.high});
  Expr rest = sum(multiply_add(negated(high), divisor.high, dividend.high), dividend.low);
  if (divisor.low) rest = multiply_add(negated(high), divisor.low, rest);
  return normalised(high, rounded(compute(Op::divide, {rest, divisor.high})));
}

FloatPair select(const Expr& condition, const FloatPair& chosen, const FloatPair& otherwise) {
  return {select(condition, chosen.high, otherwise.high),
          chosen.low || otherwise.low ? select(condition, chosen.low_or_zero(), otherwise.low_or_zero())
                                      : nullptr};
}

}  // namespace tc::algebra
