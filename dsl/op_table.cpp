// The table of operators, functions and intrinsics. All that the passes know of one is in its row.
#include "dsl/op_table.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <numbers>

#include "dsl/arithmetic.h"
#include "dsl/derivative.h"
#include "dsl/host_math.h"
#include "tc/error.h"

namespace tc::dsl {
namespace {

using namespace arithmetic;
using namespace trait;
using host_math::kPi;
using host_math::kSqrt2;
using host_math::kSqrtPi;
using std::numbers::ln10;
using std::numbers::ln2;

constexpr Operand kAny{};
constexpr Operand kSteps{.sensitivity = Sensitivity::steps};
constexpr Operand kStepAtZero{.sensitivity = Sensitivity::step_at_zero};
constexpr Operand kEdge{.sensitivity = Sensitivity::edge};
constexpr Operand kEdgeAtZero{.sensitivity = Sensitivity::edge_at_zero};
constexpr Operand kBool{Type::boolean};
constexpr Operand kInt{Type::int32};
constexpr Operand kIndex{Type::int64};

constexpr Traits kOwnMath = kCallable | kApproximate;  ///< Its device code is in plan/prelude/.
constexpr Traits kCudaMath = kOwnMath | kFromCuda;

// Evaluations.

template <class Function>
constexpr auto generic(Function /*function*/) {
  return on_type<Function>;
}

template <double (*kFunction)(double)>
double unary(const double* x) {
  return kFunction(x[0]);
}

template <double (*kFunction)(double, double)>
double binary(const double* x) {
  return kFunction(x[0], x[1]);
}

template <double (*kFunction)(double, double, double)>
double ternary(const double* x) {
  return kFunction(x[0], x[1], x[2]);
}

template <double (*kFunction)(double, double, double, double)>
double quaternary(const double* x) {
  return kFunction(x[0], x[1], x[2], x[3]);
}

template <double (*kFunction)(int, double)>
double with_order(const double* x) {
  return kFunction(static_cast<int>(x[0]), x[1]);
}

double first(const double* x) { return x[0]; }
double scale(const double* x) { return std::ldexp(x[0], static_cast<int>(x[1])); }
double next_float(const double* x) {
  return std::nextafter(static_cast<float>(x[0]), static_cast<float>(x[1]));
}

/// The system's `cbrt` misses exact roots, such as that of 3375.
double cube_root(double x) { return static_cast<double>(cbrtl(x)); }

/// `lgamma` itself writes a global variable.
double log_gamma(double x) {
  int sign = 0;
  return lgamma_r(x, &sign);
}

template <class T>
double checked_product(const double* x) {
  const auto product = static_cast<T>(x[0] * x[1]);
  return std::abs(product) < std::numeric_limits<T>::min() && x[0] != 0 && x[1] != 0 ? NAN : product;
}

// Derivatives.

using Slopes = std::vector<Quantity>;

/// One slope for each operand, in terms of the members of `Point`.
#define SLOPES(...)                                             \
  [](const Point& point) -> Slopes {                            \
    [[maybe_unused]] const auto& [f, x, y, z, w, node] = point; \
    return {__VA_ARGS__};                                       \
  }

template <class... Values>
Quantity of(Op op, const Values&... operands) {
  return {op, {Quantity(operands)...}};
}

Quantity choose(const Quantity& condition, const Quantity& a, const Quantity& b) {
  return of(Op::select, condition, a, b);
}
Quantity sign(const Quantity& x) { return choose(x == 0, 0, of(Op::copysign, 1, x)); }
/// The slope of `max(x, 0)`.
Quantity step(const Quantity& x) { return choose(0 < x, 1, choose(x == 0, 0.5, 0)); }

Slopes flat(const Point& p) { return Slopes(p.node->operands.size()); }

/// An operand that is NaN is not the result, so it gets nothing.
Slopes of_extreme(const Point& p) {
  const Quantity share = choose(p.x == p.y, 0.5, 1);
  return {choose(p.f == p.x, share, 0), choose(p.f == p.y, share, 0)};
}

/// The quotient comes from the result, so the two agree on which side of a jump they are.
Slopes of_remainder(const Point& p) { return {1, -of(Op::rint, (p.x - p.f) / p.y)}; }

Slopes of_acos(const Point& p) { return {-of(Op::rsqrt, (1 - p.x) * (1 + p.x))}; }
Slopes of_rsqrt(const Point& p) { return {-0.5 * p.f * p.f * p.f}; }
Slopes of_cbrt(const Point& p) { return {1 / (3 * p.f * p.f)}; }
Slopes of_rcbrt(const Point& p) { return {-p.f / (3 * p.x)}; }
Slopes of_scaling(const Point& p) { return {of(Op::ldexp, 1, p.y), 0}; }

/// 0 at the origin, as in PyTorch.
Slopes of_atan2(const Point& p) {
  const Quantity inverse = of(Op::rhypot, p.x, p.y);
  const Quantity is_origin = of(Op::logical_and, p.x == 0, p.y == 0);
  return {choose(is_origin, 0, p.y * inverse * inverse), choose(is_origin, 0, -p.x * inverse * inverse)};
}

/// `pow(x, 0)` and, for a positive `y`, `pow(0, y)` are constant, where the formulas would give NaN.
Slopes of_pow(const Point& p) {
  return {choose(p.y == 0, 0, p.y * of(Op::pow, p.x, p.y - 1)),
          choose(of(Op::logical_and, p.x == 0, of(Op::less_equal, 0, p.y)), 0, p.f * of(Op::log, p.x))};
}

/// 0 at the origin, like the slope of `abs`.
Slopes of_norm(const Point& p) {
  Slopes slopes;
  for (const Expr& operand : p.node->operands) slopes.push_back(choose(p.f == 0, 0, Quantity(operand) / p.f));
  return slopes;
}

Slopes of_inverse_norm(const Point& p) {
  Slopes slopes;
  for (const Expr& operand : p.node->operands) slopes.push_back(-Quantity(operand) * p.f * p.f * p.f);
  return slopes;
}

/// For a Bessel function of order `x` at `y`. CUDA has none of a negative order.
Quantity by_next_order(const Point& p) {
  return Quantity(p.x.as(p.node->type)) * p.f / p.y - of(p.node->op, p.x + 1, p.y);
}
Slopes of_jn(const Point& p) { return {0, choose(p.y == 0, choose(p.x == 1, 0.5, 0), by_next_order(p))}; }
Slopes of_yn(const Point& p) { return {0, by_next_order(p)}; }

/// The slope of `lgamma`, as a formula, so that it has derivatives itself. The argument is reflected to the
/// right of a half and moved up by 10, where the asymptotic series is as accurate as `double`.
Quantity digamma(const Quantity& x) {
  constexpr int kShift = 10;
  const Quantity is_left = x < 0.5;
  const Quantity right = choose(is_left, 1 - x, x);
  const Quantity inverse = 1 / (right + kShift);
  Quantity series = 1.0 / 12;
  for (const double term : {-691.0 / 32760, 1.0 / 132, -1.0 / 240, 1.0 / 252, -1.0 / 120, 1.0 / 12})
    series = term + series * inverse * inverse;
  Quantity sum = of(Op::log, right + kShift) - inverse * (0.5 + inverse * series);
  for (int k = kShift - 1; k >= 0; --k) sum = sum - 1 / (right + k);
  return sum - choose(is_left, kPi * of(Op::cospi, x) / of(Op::sinpi, x), 0);
}

std::vector<OpInfo> rows() {  // NOLINT(readability-function-size): a table
  // clang-format off
  return {
      // Operators.
      {.op = Op::add, .name = "+", .operands = {kAny, kAny}, .traits = kOperator | kWraps | kKeepsNonNegative | kOnComplex,
       .on_type = on_type<Wrapped<std::plus<>>>, .slopes = SLOPES(1, 1), .spelling = "{} + {}",
       .instructions = 1},
      {.op = Op::subtract, .name = "-", .operands = {kAny, kAny}, .traits = kOperator | kWraps | kSubtracts | kOnComplex,
       .on_type = on_type<Wrapped<std::minus<>>>, .slopes = SLOPES(1, -1), .spelling = "{} - {}",
       .instructions = 1},
      {.op = Op::multiply, .name = "*", .operands = {kAny, kAny},
       .traits = kOperator | kWraps | kKeepsSigns | kKeepsNonNegative | kOnComplex,
       .on_type = on_type<Wrapped<std::multiplies<>>>, .slopes = SLOPES(y, x), .spelling = "{} * {}",
       .instructions = 1},
      {.op = Op::divide, .name = "/", .operands = {kAny, kEdgeAtZero},
       .traits = kOperator | kApproximate | kKeepsSigns | kKeepsNonNegative | kOnComplex,
       .on_type = generic([](auto a, auto b) { return quotient(a, b); }), .slopes = SLOPES(1 / y, -f / y),
       .spelling = "tc_div({}, {})", .instructions = 6, .instructions_with_constant = 1,
       .exact_form = Op::exact_div},
      {.op = Op::modulo, .name = "%", .operands = {kSteps, kSteps}, .traits = kOperator,
       .on_type = generic([](auto a, auto b) { return modulus(a, b); }), .slopes = of_remainder,
       .spelling = "tc_mod({}, {})", .instructions = 6, .instructions_with_constant = 1},
      {.op = Op::negate, .name = "-", .operands = {kAny}, .traits = kOperator | kWraps | kHandsOn,
       .on_type = generic([](auto a, auto) { return negated(a); }), .slopes = SLOPES(-1), .spelling = "-{}",
       .instructions = 1},
      {.op = Op::abs, .name = "abs", .operands = {kAny},
       .traits = kOperator | kCallable | kHandsOn | kNeverNegative | kOnComplex,
       .on_type = generic([](auto a, auto) { return magnitude(a); }), .slopes = SLOPES(sign(x)),
       .instructions = 1},
      {.op = Op::min, .name = "min", .operands = {kAny, kAny},
       .traits = kOperator | kCallable | kHandsOn | kKeepsNonNegative | kExtreme,
       .on_type = generic([](auto a, auto b) { return b < a || std::isnan(a) ? b : a; }),
       .slopes = of_extreme, .instructions = 1},
      {.op = Op::max, .name = "max", .operands = {kAny, kAny}, .traits = kOperator | kCallable | kHandsOn | kExtreme,
       .on_type = generic([](auto a, auto b) { return b > a || std::isnan(a) ? b : a; }),
       .slopes = of_extreme, .instructions = 1},
      {.op = Op::minimum, .name = "minimum", .operands = {kAny, kAny},
       .traits = kOperator | kCallable | kHandsOn | kKeepsNonNegative | kExtreme,
       .on_type = generic([](auto a, auto b) { return b < a || std::isnan(b) ? b : a; }),
       .slopes = of_extreme, .instructions = 1},
      {.op = Op::maximum, .name = "maximum", .operands = {kAny, kAny},
       .traits = kOperator | kCallable | kHandsOn | kKeepsNonNegative | kExtreme,
       .on_type = generic([](auto a, auto b) { return b > a || std::isnan(b) ? b : a; }),
       .slopes = of_extreme, .instructions = 1},
      {.op = Op::less, .name = "<", .operands = {kSteps, kSteps}, .result = Type::boolean,
       .traits = kOperator | kCompares, .on_type = on_type<std::less<>>, .slopes = flat,
       .spelling = "{} < {}", .instructions = 1},
      {.op = Op::less_equal, .name = "<=", .operands = {kSteps, kSteps}, .result = Type::boolean,
       .traits = kOperator | kCompares, .on_type = on_type<std::less_equal<>>, .slopes = flat,
       .spelling = "{} <= {}", .instructions = 1},
      {.op = Op::equal, .name = "==", .operands = {kSteps, kSteps}, .result = Type::boolean,
       .traits = kOperator | kCompares, .on_type = on_type<std::equal_to<>>, .slopes = flat,
       .spelling = "{} == {}", .instructions = 1},
      {.op = Op::not_equal, .name = "!=", .operands = {kSteps, kSteps}, .result = Type::boolean,
       .traits = kOperator | kCompares, .on_type = on_type<std::not_equal_to<>>, .slopes = flat,
       .spelling = "{} != {}", .instructions = 1},
      {.op = Op::logical_and, .name = "&&", .operands = {kBool, kBool}, .result = Type::boolean,
       .traits = kOperator | kLogical, .on_type = on_type<std::logical_and<>>, .slopes = flat,
       .spelling = "{} && {}", .instructions = 1},
      {.op = Op::logical_or, .name = "||", .operands = {kBool, kBool}, .result = Type::boolean,
       .traits = kOperator | kLogical, .on_type = on_type<std::logical_or<>>, .slopes = flat,
       .spelling = "{} || {}", .instructions = 1},
      {.op = Op::logical_not, .name = "!", .operands = {kBool}, .result = Type::boolean,
       .traits = kOperator | kLogical, .on_type = generic([](auto a, auto) { return a == 0; }),
       .slopes = flat, .spelling = "!{}", .instructions = 1},
      {.op = Op::select, .name = "select", .operands = {kBool, kAny, kAny},
       .traits = kOperator | kHandsOn | kKeepsNonNegative,
       .slopes = SLOPES(0, choose(x, 1, 0), choose(x, 0, 1)), .spelling = "{} ? {} : {}", .instructions = 1},
      {.op = Op::cast, .name = "cast", .operands = {kAny},
       .traits = kOperator | kKeepsSigns | kKeepsNonNegative,
       .slopes = SLOPES(is_floating(node->type) ? 1.0 : 0.0), .instructions = 1},

      // Operators on integers.
      {.op = Op::bit_and, .name = "&", .operands = {kAny, kAny}, .traits = kOperator | kOnBits,
       .on_type = on_integers<std::bit_and<>>, .spelling = "{} & {}", .instructions = 1},
      {.op = Op::bit_or, .name = "|", .operands = {kAny, kAny}, .traits = kOperator | kOnBits,
       .on_type = on_integers<std::bit_or<>>, .spelling = "{} | {}", .instructions = 1},
      {.op = Op::bit_xor, .name = "^", .operands = {kAny, kAny}, .traits = kOperator | kOnBits,
       .on_type = on_integers<std::bit_xor<>>, .spelling = "{} ^ {}", .instructions = 1},
      {.op = Op::shift_left, .name = "<<", .operands = {kAny, kAny}, .traits = kOperator | kOnBits,
       .on_type = on_integers<Shift<true>>, .spelling = "tc_shift_left({}, {})", .instructions = 2,
       .instructions_with_constant = 1},
      {.op = Op::shift_right, .name = ">>", .operands = {kAny, kAny}, .traits = kOperator | kOnBits,
       .on_type = on_integers<Shift<false>>, .spelling = "tc_shift_right({}, {})", .instructions = 2,
       .instructions_with_constant = 1},
      {.op = Op::popcount, .name = "popcount", .operands = {kAny}, .result = Type::int32,
       .traits = kOperator | kCallable | kOnBits, .on_type = on_integers<Popcount>, .instructions = 4},
      {.op = Op::bitcast, .name = "bitcast", .operands = {kSteps}, .traits = kOperator, .instructions = 0},

      // The language's math functions.
      {.op = Op::acos, .name = "acos", .operands = {kEdge}, .traits = kOwnMath, .in_double = unary<::acos>,
       .slopes = of_acos},
      {.op = Op::acosh, .name = "acosh", .operands = {kEdge}, .traits = kCudaMath,
       .in_double = unary<::acosh>, .slopes = SLOPES(of(Op::rsqrt, x - 1) * of(Op::rsqrt, x + 1))},
      {.op = Op::asin, .name = "asin", .operands = {kEdge}, .traits = kCudaMath, .in_double = unary<::asin>,
       .slopes = SLOPES(of(Op::rsqrt, (1 - x) * (1 + x)))},
      {.op = Op::asinh, .name = "asinh", .operands = {kAny}, .traits = kCudaMath, .in_double = unary<::asinh>,
       .slopes = SLOPES(of(Op::rhypot, x, 1))},
      {.op = Op::atan, .name = "atan", .operands = {kAny}, .traits = kCudaMath, .in_double = unary<::atan>,
       .slopes = SLOPES(1 / (1 + x * x))},
      {.op = Op::atan2, .name = "atan2", .operands = {kStepAtZero, kStepAtZero}, .traits = kCudaMath,
       .in_double = binary<::atan2>, .slopes = of_atan2},
      {.op = Op::atanh, .name = "atanh", .operands = {kEdge}, .traits = kCudaMath,
       .in_double = unary<::atanh>, .slopes = SLOPES(1 / ((1 - x) * (1 + x)))},
      {.op = Op::cbrt, .name = "cbrt", .operands = {kAny}, .traits = kCudaMath | kKeepsSigns,
       .in_double = unary<cube_root>, .slopes = of_cbrt, .exact_form = Op::exact_cbrt},
      {.op = Op::ceil, .name = "ceil", .operands = {kSteps}, .traits = kCudaMath, .in_double = unary<::ceil>,
       .slopes = flat},
      {.op = Op::copysign, .name = "copysign", .operands = {kStepAtZero, kStepAtZero}, .traits = kCudaMath,
       .in_double = binary<::copysign>, .slopes = SLOPES(sign(x) * sign(f), 0)},
      {.op = Op::cos, .name = "cos", .operands = {kAny}, .traits = kCudaMath, .in_double = unary<::cos>,
       .slopes = SLOPES(-of(Op::sin, x))},
      {.op = Op::cosh, .name = "cosh", .operands = {kAny}, .traits = kCudaMath | kNeverNegative | kNeverZero,
       .in_double = unary<::cosh>, .slopes = SLOPES(of(Op::sinh, x))},
      {.op = Op::cospi, .name = "cospi", .operands = {kAny}, .traits = kCudaMath,
       .in_double = unary<host_math::cospi>, .slopes = SLOPES(-kPi * of(Op::sinpi, x))},
      {.op = Op::cyl_bessel_i0, .name = "cyl_bessel_i0", .operands = {kAny}, .traits = kCudaMath,
       .in_double = unary<host_math::cyl_bessel_i0>, .slopes = SLOPES(of(Op::cyl_bessel_i1, x))},
      {.op = Op::cyl_bessel_i1, .name = "cyl_bessel_i1", .operands = {kAny}, .traits = kCudaMath,
       .in_double = unary<host_math::cyl_bessel_i1>,
       .slopes = SLOPES(choose(x == 0, 0.5, of(Op::cyl_bessel_i0, x) - f / x))},
      {.op = Op::erf, .name = "erf", .operands = {kAny}, .traits = kCudaMath, .in_double = unary<::erf>,
       .slopes = SLOPES(2 / kSqrtPi * of(Op::exp, -x * x))},
      {.op = Op::erfc, .name = "erfc", .operands = {kAny}, .traits = kCudaMath, .in_double = unary<::erfc>,
       .slopes = SLOPES(-2 / kSqrtPi * of(Op::exp, -x * x))},
      {.op = Op::erfcinv, .name = "erfcinv", .operands = {kEdge}, .traits = kCudaMath,
       .in_double = unary<host_math::erfcinv>, .slopes = SLOPES(-kSqrtPi / 2 * of(Op::exp, f * f))},
      {.op = Op::erfcx, .name = "erfcx", .operands = {kAny}, .traits = kCudaMath,
       .in_double = unary<host_math::erfcx>, .slopes = SLOPES(2 * x * f - 2 / kSqrtPi)},
      {.op = Op::erfinv, .name = "erfinv", .operands = {kEdge}, .traits = kCudaMath,
       .in_double = unary<host_math::erfinv>, .slopes = SLOPES(kSqrtPi / 2 * of(Op::exp, f * f))},
      {.op = Op::exp, .name = "exp", .operands = {kAny}, .traits = kOwnMath | kNeverNegative | kNeverZero | kOnComplex,
       .in_double = unary<::exp>, .slopes = SLOPES(f)},
      {.op = Op::exp10, .name = "exp10", .operands = {kAny},
       .traits = kCudaMath | kNeverNegative | kNeverZero, .in_double = unary<::exp10>,
       .slopes = SLOPES(ln10 * f)},
      {.op = Op::exp2, .name = "exp2", .operands = {kAny}, .traits = kCudaMath | kNeverNegative | kNeverZero,
       .in_double = unary<::exp2>, .slopes = SLOPES(ln2 * f)},
      {.op = Op::expm1, .name = "expm1", .operands = {kAny}, .traits = kCudaMath, .in_double = unary<::expm1>,
       .slopes = SLOPES(of(Op::exp, x))},
      {.op = Op::fabs, .name = "fabs", .operands = {kAny}, .traits = kCallable, .stands_for = Op::abs},
      {.op = Op::fdim, .name = "fdim", .operands = {kAny, kAny}, .traits = kCudaMath | kSubtracts,
       .in_double = binary<::fdim>, .slopes = SLOPES(step(x - y), -step(x - y))},
      {.op = Op::fdivide, .name = "fdivide", .operands = {kAny, kAny}, .traits = kCallable,
       .stands_for = Op::divide},
      {.op = Op::floor, .name = "floor", .operands = {kSteps}, .traits = kCudaMath,
       .in_double = unary<::floor>, .slopes = flat},
      {.op = Op::fma, .name = "fma", .operands = {kAny, kAny, kAny}, .traits = kCallable | kFromCuda,
       .in_double = ternary<::fma>, .slopes = SLOPES(y, x, 1), .instructions = 1},
      {.op = Op::fmax, .name = "fmax", .operands = {kAny, kAny}, .traits = kCallable, .stands_for = Op::max},
      {.op = Op::fmin, .name = "fmin", .operands = {kAny, kAny}, .traits = kCallable, .stands_for = Op::min},
      {.op = Op::fmod, .name = "fmod", .operands = {kSteps, kSteps}, .traits = kCudaMath,
       .in_double = binary<::fmod>, .slopes = of_remainder},
      {.op = Op::hypot, .name = "hypot", .operands = {kAny, kAny}, .traits = kCudaMath | kNeverNegative,
       .in_double = binary<::hypot>, .slopes = of_norm},
      {.op = Op::isinf, .name = "isinf", .operands = {kAny}, .result = Type::boolean, .traits = kCudaMath,
       .in_double = [](const double* x) { return std::isinf(x[0]) ? 1.0 : 0.0; }, .slopes = flat},
      {.op = Op::isnan, .name = "isnan", .operands = {kAny}, .result = Type::boolean, .traits = kCudaMath,
       .in_double = [](const double* x) { return std::isnan(x[0]) ? 1.0 : 0.0; }, .slopes = flat},
      {.op = Op::j0, .name = "j0", .operands = {kAny}, .traits = kCudaMath, .in_double = unary<::j0>,
       .slopes = SLOPES(-of(Op::j1, x))},
      {.op = Op::j1, .name = "j1", .operands = {kAny}, .traits = kCudaMath, .in_double = unary<::j1>,
       .slopes = SLOPES(choose(x == 0, 0.5, of(Op::j0, x) - f / x))},
      {.op = Op::jn, .name = "jn", .operands = {kInt, kAny}, .traits = kCudaMath,
       .in_double = with_order<::jn>, .slopes = of_jn},
      {.op = Op::ldexp, .name = "ldexp", .operands = {kAny, kInt}, .traits = kCudaMath, .in_double = scale,
       .slopes = of_scaling},
      {.op = Op::lgamma, .name = "lgamma", .operands = {kEdge}, .traits = kCudaMath,
       .in_double = unary<log_gamma>, .slopes = SLOPES(digamma(x))},
      {.op = Op::log, .name = "log", .operands = {kEdgeAtZero}, .traits = kCudaMath | kOnComplex,
       .in_double = unary<::log>, .slopes = SLOPES(1 / x)},
      {.op = Op::log10, .name = "log10", .operands = {kEdgeAtZero}, .traits = kCudaMath,
       .in_double = unary<::log10>, .slopes = SLOPES(1 / ln10 / x)},
      {.op = Op::log1p, .name = "log1p", .operands = {kEdge}, .traits = kCudaMath,
       .in_double = unary<::log1p>, .slopes = SLOPES(1 / (1 + x))},
      {.op = Op::log2, .name = "log2", .operands = {kEdgeAtZero}, .traits = kCudaMath,
       .in_double = unary<::log2>, .slopes = SLOPES(1 / ln2 / x)},
      {.op = Op::logb, .name = "logb", .operands = {kSteps}, .traits = kCudaMath, .in_double = unary<::logb>,
       .slopes = flat},
      {.op = Op::nearbyint, .name = "nearbyint", .operands = {kSteps}, .traits = kCudaMath,
       .in_double = unary<::nearbyint>, .slopes = flat},
      {.op = Op::nextafter, .name = "nextafter", .operands = {kSteps, kSteps}, .traits = kCudaMath,
       .in_double = binary<::nextafter>, .in_float = next_float, .slopes = SLOPES(1, 0)},
      {.op = Op::norm3d, .name = "norm3d", .operands = {kAny, kAny, kAny}, .traits = kCudaMath,
       .in_double = ternary<host_math::norm3d>, .slopes = of_norm},
      {.op = Op::norm4d, .name = "norm4d", .operands = {kAny, kAny, kAny, kAny}, .traits = kCudaMath,
       .in_double = quaternary<host_math::norm4d>, .slopes = of_norm},
      {.op = Op::normcdf, .name = "normcdf", .operands = {kAny}, .traits = kCudaMath,
       .in_double = unary<host_math::normcdf>,
       .slopes = SLOPES(1 / (kSqrt2 * kSqrtPi) * of(Op::exp, -0.5 * x * x))},
      {.op = Op::normcdfinv, .name = "normcdfinv", .operands = {kEdge}, .traits = kCudaMath,
       .in_double = unary<host_math::normcdfinv>,
       .slopes = SLOPES(kSqrt2 * kSqrtPi * of(Op::exp, 0.5 * f * f))},
      {.op = Op::pow, .name = "pow", .operands = {kEdgeAtZero, kEdge}, .traits = kCudaMath | kOnComplex,
       .in_double = binary<::pow>, .slopes = of_pow},
      {.op = Op::rcbrt, .name = "rcbrt", .operands = {kEdgeAtZero}, .traits = kCudaMath | kKeepsSigns,
       .in_double = unary<host_math::rcbrt>, .slopes = of_rcbrt, .exact_form = Op::exact_rcbrt},
      {.op = Op::remainder, .name = "remainder", .operands = {kSteps, kSteps}, .traits = kCudaMath,
       .in_double = binary<::remainder>, .slopes = of_remainder},
      {.op = Op::rhypot, .name = "rhypot", .operands = {kAny, kAny}, .traits = kCudaMath,
       .in_double = binary<host_math::rhypot>, .slopes = of_inverse_norm},
      {.op = Op::rint, .name = "rint", .operands = {kSteps}, .traits = kCudaMath, .in_double = unary<::rint>,
       .slopes = flat},
      {.op = Op::rnorm3d, .name = "rnorm3d", .operands = {kAny, kAny, kAny}, .traits = kCudaMath,
       .in_double = ternary<host_math::rnorm3d>, .slopes = of_inverse_norm},
      {.op = Op::rnorm4d, .name = "rnorm4d", .operands = {kAny, kAny, kAny, kAny}, .traits = kCudaMath,
       .in_double = quaternary<host_math::rnorm4d>, .slopes = of_inverse_norm},
      {.op = Op::round, .name = "round", .operands = {kSteps}, .traits = kCudaMath,
       .in_double = unary<::round>, .slopes = flat},
      {.op = Op::rsqrt, .name = "rsqrt", .operands = {kEdgeAtZero},
       .traits = kOwnMath | kKeepsSigns | kNeverNegative, .in_double = unary<host_math::rsqrt>,
       .slopes = of_rsqrt, .exact_form = Op::exact_rsqrt},
      {.op = Op::scalbln, .name = "scalbln", .operands = {kAny, kInt}, .traits = kCudaMath,
       .in_double = scale, .slopes = of_scaling},
      {.op = Op::scalbn, .name = "scalbn", .operands = {kAny, kInt}, .traits = kCudaMath, .in_double = scale,
       .slopes = of_scaling},
      {.op = Op::sigmoid, .name = "sigmoid", .operands = {kAny},
       .traits = kOwnMath | kNeverNegative | kNeverZero, .in_double = unary<host_math::sigmoid>,
       .slopes = SLOPES(f * (1 - f))},
      {.op = Op::sin, .name = "sin", .operands = {kAny}, .traits = kCudaMath, .in_double = unary<::sin>,
       .slopes = SLOPES(of(Op::cos, x))},
      {.op = Op::sinh, .name = "sinh", .operands = {kAny}, .traits = kCudaMath, .in_double = unary<::sinh>,
       .slopes = SLOPES(of(Op::cosh, x))},
      {.op = Op::sinpi, .name = "sinpi", .operands = {kAny}, .traits = kCudaMath,
       .in_double = unary<host_math::sinpi>, .slopes = SLOPES(kPi * of(Op::cospi, x))},
      {.op = Op::sqrt, .name = "sqrt", .operands = {kEdgeAtZero},
       .traits = kOwnMath | kKeepsSigns | kNeverNegative | kOnComplex, .in_double = unary<::sqrt>,
       .slopes = SLOPES(0.5 / f), .exact_form = Op::exact_sqrt},
      {.op = Op::tan, .name = "tan", .operands = {kAny}, .traits = kCudaMath, .in_double = unary<::tan>,
       .slopes = SLOPES(1 + f * f)},
      {.op = Op::tanh, .name = "tanh", .operands = {kAny}, .traits = kCudaMath, .in_double = unary<::tanh>,
       .slopes = SLOPES(1 - f * f)},
      {.op = Op::tgamma, .name = "tgamma", .operands = {kEdge}, .traits = kCudaMath,
       .in_double = unary<::tgamma>, .slopes = SLOPES(f * digamma(x))},
      {.op = Op::trunc, .name = "trunc", .operands = {kSteps}, .traits = kCudaMath,
       .in_double = unary<::trunc>, .slopes = flat},
      {.op = Op::y0, .name = "y0", .operands = {kEdgeAtZero}, .traits = kCudaMath, .in_double = unary<::y0>,
       .slopes = SLOPES(-of(Op::y1, x))},
      {.op = Op::y1, .name = "y1", .operands = {kEdgeAtZero}, .traits = kCudaMath, .in_double = unary<::y1>,
       .slopes = SLOPES(of(Op::y0, x) - f / x)},
      {.op = Op::yn, .name = "yn", .operands = {kInt, kEdgeAtZero}, .traits = kCudaMath,
       .in_double = with_order<::yn>, .slopes = of_yn},
      {.op = Op::with_slope, .name = "with_slope", .operands = {kAny, kAny, kAny}, .traits = kCallable,
       .in_double = first, .slopes = SLOPES(0, z, 0), .instructions = 0},

      // What is lowered to the above.
      {.op = Op::complex, .name = "complex", .operands = {kAny, kAny}, .traits = kInternal},
      {.op = Op::real, .name = "real", .operands = {kAny}, .traits = kInternal},
      {.op = Op::imag, .name = "imag", .operands = {kAny}, .traits = kInternal},
      {.op = Op::conj, .name = "conj", .operands = {kAny}, .traits = kInternal},
      {.op = Op::argmin, .name = "argmin", .operands = {}, .traits = kInternal},
      {.op = Op::argmax, .name = "argmax", .operands = {}, .traits = kInternal},

      // What only the compiler makes.
      {.op = Op::pad, .name = "pad", .operands = {kAny, kAny}, .traits = kInternal},
      {.op = Op::checked, .name = "checked", .operands = {kBool, kIndex}, .result = Type::boolean, .traits = kInternal,
       .in_double = [](const double* /*x*/) { return 1.0; }, .slopes = flat},
      {.op = Op::is_before, .name = "is_before", .operands = {kIndex, kIndex, kIndex}, .result = Type::boolean,
       .traits = kInternal, .in_double = [](const double* x) { return x[0] < x[1] ? 1.0 : 0.0; }, .slopes = flat,
       .spelling = "{0} < {1}", .instructions = 1},
      {.op = Op::rounded, .name = "rounded", .operands = {kAny}, .traits = kInternal, .in_double = first,
       .slopes = SLOPES(1), .instructions = 0},
      {.op = Op::likely, .name = "likely", .operands = {kBool}, .result = Type::boolean, .traits = kInternal,
       .slopes = flat, .instructions = 0},
      {.op = Op::fallback, .name = "fallback", .operands = {}, .traits = kInternal, .instructions = 0},
      {.op = Op::exact_div, .name = "exact_div", .operands = {kAny, kAny}, .traits = kInternal,
       .in_double = [](const double* x) { return x[0] / x[1]; }, .slopes = SLOPES(1 / y, -f / y)},
      {.op = Op::exact_div_by_constant, .name = "exact_div_by_constant", .operands = {kAny, kAny}, .traits = kInternal,
       .in_double = [](const double* x) { return x[0] / x[1]; }, .slopes = SLOPES(1 / y, -f / y)},
      {.op = Op::exact_sqrt, .name = "exact_sqrt", .operands = {kAny}, .traits = kInternal,
       .in_double = unary<::sqrt>, .slopes = SLOPES(0.5 / f)},
      {.op = Op::exact_rsqrt, .name = "exact_rsqrt", .operands = {kAny}, .traits = kInternal,
       .in_double = unary<host_math::rsqrt>, .slopes = of_rsqrt},
      {.op = Op::exact_cbrt, .name = "exact_cbrt", .operands = {kAny}, .traits = kInternal,
       .in_double = unary<cube_root>, .slopes = of_cbrt},
      {.op = Op::exact_rcbrt, .name = "exact_rcbrt", .operands = {kAny}, .traits = kInternal,
       .in_double = unary<host_math::rcbrt>, .slopes = of_rcbrt},
      {.op = Op::unless_gap, .name = "unless_gap", .operands = {kAny, kAny}, .traits = kInternal,
       .in_double = [](const double* x) { return x[0] == 0 && std::isnan(x[1]) ? 0 : x[1]; },
       .slopes = SLOPES(0, choose(of(Op::logical_and, x == 0, of(Op::isnan, y)), 0, 1)),
       .spelling = "{0} == 0 && tc_isnan({1}) ? 0 : {1}", .instructions = 3},
      {.op = Op::checked_product, .name = "checked_product", .operands = {kAny, kAny}, .traits = kInternal,
       .in_double = checked_product<double>, .in_float = checked_product<float>, .slopes = SLOPES(y, x)},
      {.op = Op::roots, .name = "roots", .operands = {kAny}, .traits = kInternal, .in_double = first,
       .slopes = SLOPES(1)},
      {.op = Op::root_of_roots, .name = "root_of_roots", .operands = {kAny}, .traits = kInternal,
       .in_double = unary<::sqrt>, .slopes = SLOPES(0.5 / f), .spelling = "{}.root"},
      {.op = Op::inverse_of_roots, .name = "inverse_of_roots", .operands = {kAny}, .traits = kInternal,
       .in_double = unary<host_math::rsqrt>, .slopes = of_rsqrt, .spelling = "{}.inverse"},
      {.op = Op::clamp_unit, .name = "clamp_unit", .operands = {kAny}, .traits = kInternal,
       .in_double = [](const double* x) { return std::fmin(std::fmax(x[0], -1), 1); },
       .slopes = SLOPES(step(1 - of(Op::abs, x)))},
      {.op = Op::sqrt_unit, .name = "sqrt_unit", .operands = {kAny}, .traits = kInternal,
       .in_double = unary<::sqrt>, .slopes = SLOPES(0.5 / f)},
      {.op = Op::sqrt_normal, .name = "sqrt_normal", .operands = {kAny}, .traits = kInternal,
       .in_double = unary<::sqrt>, .slopes = SLOPES(0.5 / f)},
      {.op = Op::acos_unit, .name = "acos_unit", .operands = {kAny}, .traits = kInternal,
       .in_double = unary<::acos>, .slopes = of_acos},
      {.op = Op::exp_small, .name = "exp_small", .operands = {kAny}, .traits = kInternal,
       .in_double = unary<::exp>, .slopes = SLOPES(f)},
      {.op = Op::exp_bounded, .name = "exp_bounded", .operands = {kAny}, .traits = kInternal,
       .in_double = unary<::exp>, .slopes = SLOPES(f)},
      {.op = Op::approximate_exp2, .name = "approximate_exp2", .operands = {kAny}, .traits = kInternal,
       .in_double = unary<::exp2>, .slopes = SLOPES(f * std::numbers::ln2), .instructions = 4},
      {.op = Op::approximate_inverse, .name = "approximate_inverse", .operands = {kAny}, .traits = kInternal,
       .in_double = [](const double* x) { return 1 / *x; }, .slopes = SLOPES(-f * f), .instructions = 4},
      {.op = Op::rough_inverse, .name = "rough_inverse", .operands = {kAny}, .traits = kInternal,
       .in_double = [](const double* x) { return 1 / *x; }, .slopes = SLOPES(-f * f), .instructions = 5},
      {.op = Op::pack_half, .name = "pack_half", .operands = {kAny, kAny}, .result = Type::uint32,
       .traits = kInternal},
      {.op = Op::pack_bfloat16, .name = "pack_bfloat16", .operands = {kAny, kAny}, .result = Type::uint32,
       .traits = kInternal},
      {.op = Op::word_product, .name = "word_product", .operands = {kAny, kAny}, .traits = kInternal},
  };
  // clang-format on
}

#undef SLOPES

/// The rows, each at the number of its enumerator.
std::vector<OpInfo> ordered_rows() {
  std::vector<OpInfo> table = rows();
  std::ranges::sort(table, {}, &OpInfo::op);
  for (size_t k = 0; k < std::max(table.size(), static_cast<size_t>(Op::count)); ++k) {
    if (k == table.size() || table[k].op != static_cast<Op>(k))
      throw InternalError(fmt::format("near operation {}, an enumerator has no row or several", k));
  }
  return table;
}

const std::vector<OpInfo>& table() {
  static const auto* const kTable = new std::vector(ordered_rows());  // Never freed: threads may outlive it.
  return *kTable;
}

const OpInfo* find_exactly(std::string_view name) {
  const auto found = std::ranges::find_if(
      table(), [&](const OpInfo& row) { return row.has(kCallable) && row.name == name; });
  return found == table().end() ? nullptr : &*found;
}

}  // namespace

const OpInfo& info_of(Op op) { return table().at(static_cast<size_t>(op)); }
std::span<const OpInfo> all_ops() { return table(); }

const OpInfo* find_function(std::string_view name) {
  if (const OpInfo* function = find_exactly(name)) return function;
  return name.ends_with('f') ? find_exactly(name.substr(0, name.size() - 1)) : nullptr;
}

}  // namespace tc::dsl
