#include "transform/numerics/short_math.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>
#include <unordered_map>

#include "dsl/algebra/floating.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "dsl/algebra/uniform.h"

namespace tc::transform {
namespace {

using dsl::is_apply;

/// The values that an expression can take. It is not NaN.
struct Range {
  double low;
  double high;
};

/// Rounds outwards to a grid on which sums and products are exact even in `float`. As rounding is monotonic,
/// the bounds then hold whether or not the device fuses operations.
std::optional<Range> on_grid(double low, double high) {
  constexpr double kStep = 1.0 / 16;
  constexpr double kLimit = 64;
  if (!(low >= -kLimit && high <= kLimit)) return std::nullopt;
  return Range{std::floor(low / kStep) * kStep, std::ceil(high / kStep) * kStep};
}

/// `expr` as `op` of something and a constant that is not NaN.
std::optional<std::pair<Expr, double>> with_constant(const Expr& expr, Op op) {
  if (!is_apply(expr, op)) return std::nullopt;
  for (const size_t side : {1, 0}) {
    const std::optional<double> constant = as_real(expr->operands[side]);
    if (constant && !std::isnan(*constant)) return std::pair(expr->operands[1 - side], *constant);
  }
  return std::nullopt;
}

/// A constant that is moderate enough that no product with it changes where another overflows or underflows
/// much.
std::optional<Expr> moderate_constant(Type type, double value) {
  if (!(std::abs(value) >= 0x1p-60 && std::abs(value) <= 0x1p60)) return std::nullopt;
  return real(type, value);
}

class Shortener {
 public:
  Expr operator()(const Expr& expr) {
    if (!dsl::is_floating(expr->type)) return nullptr;
    if (is_apply(expr, Op::divide)) return quotient(expr->operands[0], expr->operands[1]);
    if (is_apply(expr, Op::subtract)) return supplement(expr->operands[0], expr->operands[1]);
    if (const auto upper = with_constant(expr, Op::min); upper && upper->second == 1) {
      const auto lower = with_constant(upper->first, Op::max);
      if (lower && lower->second == -1) return make_apply(Op::clamp_unit, {lower->first});
    }
    return expr->kind == Kind::apply && expr->operands.size() == 1 ? function(expr->op, expr->operands[0])
                                                                   : nullptr;
  }

 private:
  /// The inverse of a root never overflows and is never subnormal, so a product with it is as good as the
  /// quotient.
  static Expr quotient(const Expr& dividend, const Expr& divisor) {
    if (is_apply(divisor, Op::root_of_roots))
      return compute(Op::multiply, {dividend, make_apply(Op::inverse_of_roots, {divisor->operands[0]})});
    if (divisor->varies && moderate_magnitudes(divisor) && !is_uniform(dividend))
      return compute(Op::multiply, {dividend, compute(Op::divide, {real(divisor->type, 1), divisor})});
    const std::optional<double> constant = as_real(divisor);
    const std::optional<Expr> inverse =
        constant ? moderate_constant(divisor->type, 1 / *constant) : std::nullopt;
    if (!inverse) return nullptr;
    const Expr product = compute(Op::multiply, {dividend, *inverse});
    const Expr merged = merged_factors(product);
    return merged ? merged : product;
  }

  /// `acos` of a negative number is itself computed as a difference from pi.
  static Expr supplement(const Expr& left, const Expr& angle) {
    const bool is_arc = is_apply(angle, Op::acos) || is_apply(angle, Op::acos_unit);
    if (!is_arc || left != moderate_constant(left->type, std::numbers::pi)) return nullptr;
    return make_apply(angle->op, {compute(Op::negate, {angle->operands[0]})});
  }

  static Expr merged_factors(const Expr& product) {
    const auto outer = with_constant(product, Op::multiply);
    const auto inner = outer ? with_constant(outer->first, Op::multiply) : std::nullopt;
    // Factors on opposite sides of 1 could hide an overflow or underflow between them.
    if (!inner || (std::abs(outer->second) < 1) != (std::abs(inner->second) < 1)) return nullptr;
    const std::optional<Expr> factor = moderate_constant(product->type, outer->second * inner->second);
    return factor ? compute(Op::multiply, {inner->first, *factor}) : nullptr;
  }

  Expr function(Op op, const Expr& argument) {
    if (op == Op::sqrt) {
      if (!is_never_subnormal(argument))
        return make_apply(Op::root_of_roots, {make_apply(Op::roots, {argument})});
      return make_apply(is_within(argument, 0, 4) ? Op::sqrt_unit : Op::sqrt_normal, {argument});
    }
    if (op == Op::acos && is_within(argument, -1, 1)) return make_apply(Op::acos_unit, {argument});
    if (op == Op::exp && is_within(argument, -2, 2)) return make_apply(Op::exp_small, {argument});
    if (op == Op::exp && is_within(argument, -16, 16)) return make_apply(Op::exp_bounded, {argument});
    return nullptr;
  }

  /// What is left of a moderate constant after cancellation is zero or far above the subnormals.
  static bool is_never_subnormal(const Expr& expr) {
    const auto sum =
        is_apply(expr, Op::add) ? with_constant(expr, Op::add) : with_constant(expr, Op::subtract);
    return sum && moderate_constant(expr->type, sum->second);
  }

  bool is_within(const Expr& expr, double low, double high) {
    const std::optional<Range> range = range_of(expr);
    return range && range->low >= low && range->high <= high;
  }

  std::optional<Range> range_of(const Expr& expr) {
    if (!ranges_.contains(expr)) ranges_.emplace(expr, find_range(expr));
    return ranges_.at(expr);
  }

  std::optional<Range> find_range(const Expr& expr) {
    if (const std::optional<double> constant = as_real(expr)) return on_grid(*constant, *constant);
    if (is_apply(expr, Op::clamp_unit)) return Range{-1, 1};
    for (const auto& [outer_op, inner_op] : {std::pair(Op::min, Op::max), std::pair(Op::max, Op::min)}) {
      const auto outer = with_constant(expr, outer_op);
      if (const auto inner = outer ? with_constant(outer->first, inner_op) : std::nullopt) {
        return on_grid(std::min(outer->second, inner->second), std::max(outer->second, inner->second));
      }
    }
    if (!is_apply(expr, Op::add) && !is_apply(expr, Op::subtract) && !is_apply(expr, Op::multiply))
      return std::nullopt;
    const std::optional<Range> a = range_of(expr->operands[0]);
    const std::optional<Range> b = range_of(expr->operands[1]);
    if (!a || !b) return std::nullopt;
    if (expr->op == Op::add) return on_grid(a->low + b->low, a->high + b->high);
    if (expr->op == Op::subtract) return on_grid(a->low - b->high, a->high - b->low);
    const auto [low, high] =
        std::minmax({a->low * b->low, a->low * b->high, a->high * b->low, a->high * b->high});
    return on_grid(expr->operands[0] == expr->operands[1] ? std::max(low, 0.0) : low, high);
  }

  std::unordered_map<Expr, std::optional<Range>> ranges_;
};

}  // namespace

Expr shorten_math(const Expr& expr, const Rule& kept) { return rewrite(expr, kept, Shortener{}); }

}  // namespace tc::transform
