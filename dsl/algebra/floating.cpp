#include "dsl/algebra/floating.h"

#include <algorithm>
#include <cmath>

#include "dsl/algebra/simplify.h"

namespace tc::algebra {
namespace {

bool is_product_at_heart(const Expr& term) {
  const bool wraps = dsl::is_apply(term, Op::negate) || is_apply(term, Op::rounded);
  return wraps ? is_product_at_heart(term->operands[0]) : dsl::is_apply(term, Op::multiply);
}

}  // namespace

Expr real(Type type, double value) { return cast(type, dsl::make_constant(Type::float64, value)); }

std::optional<double> as_real(const Expr& expr) {
  if (expr->kind != Kind::constant || !dsl::is_floating(expr->type)) return std::nullopt;
  return std::get<double>(expr->value);
}

double least_normal(Type type) { return type == Type::float64 ? 0x1p-1022 : 0x1p-126; }
double unit_roundoff(Type type) { return type == Type::float64 ? 0x1p-53 : 0x1p-24; }

Expr size_of(const Expr& value) { return compute(Op::abs, {value}); }
Expr is_finite(const Expr& value) { return compute(Op::less, {size_of(value), real(value->type, HUGE_VAL)}); }

bool is_quotient(const Expr& expr) {
  return is_apply(expr, Op::divide) || is_apply(expr, Op::exact_div) ||
         is_apply(expr, Op::exact_div_by_constant);
}

std::optional<Type> rounding_of(const Expr& expr) {
  if (!is_apply(expr, Op::cast) || !is_apply(expr->operands[0], Op::cast)) return std::nullopt;
  const Type type = expr->operands[0]->type;
  return type == Type::half || type == Type::bfloat16 ? std::optional(type) : std::nullopt;
}

Padded::Padded(Expr whole) : value(std::move(whole)), guard(dsl::make_boolean(true)) {
  for (; is_zero_padded(value); value = Expr(value->operands[1])) guard = all_of({guard, value->operands[0]});
}

Factors factors_of(const Expr& expr, bool sees_through_roundings) {
  Factors factors;
  for (std::vector<Expr> pending{expr}; !pending.empty();) {
    const Expr node = pending.back();
    pending.pop_back();
    if (is_quotient(node)) factors.divisors.push_back(node->operands[1]);
    if (is_apply(node, Op::multiply)) pending.push_back(node->operands[1]);
    if (is_apply(node, Op::multiply) || is_quotient(node) || is_apply(node, Op::rounded)) {
      pending.push_back(node->operands[0]);
    } else if (sees_through_roundings && rounding_of(node)) {
      pending.push_back(node->operands[0]->operands[0]);
    } else {
      factors.numerators.push_back(node);
    }
  }
  return factors;
}

Scaled without_scale(const Expr& expr) {
  if (is_apply(expr, Op::rounded)) return without_scale(expr->operands[0]);
  if (!is_apply(expr, Op::multiply) && !is_quotient(expr)) return {expr};
  for (const size_t side : {1, 0}) {
    const double constant = as_real(expr->operands[side]).value_or(0);
    if (!(constant > 0) || (side == 0 && is_quotient(expr))) continue;
    const Scaled inner = without_scale(expr->operands[1 - side]);
    const double scale = is_quotient(expr) ? inner.scale / constant : inner.scale * constant;
    if (scale >= 0x1p-60 && scale <= 0x1p60) return {inner.rest, scale};
  }
  return {expr};
}

Expr rounded(const Expr& value) {
  return is_apply(value, Op::rounded) ? value : make_apply(Op::rounded, {value});
}

Expr multiply_add(const Expr& left, const Expr& right, const Expr& addend) {
  return make_apply(Op::fma, {left, right, addend});
}

Expr fused(const Expr& expr) {
  const bool subtracts = dsl::is_apply(expr, Op::subtract);
  if (!dsl::is_floating(expr->type) || !(subtracts || dsl::is_apply(expr, Op::add))) return nullptr;
  const auto with_sign = [](const Expr& value, bool is_negative) {
    return is_negative ? compute(Op::negate, {value}) : value;
  };
  const auto is_negation = [](const Expr& term) { return dsl::is_apply(term, Op::negate); };
  const bool may_cancel = subtracts != (std::ranges::count_if(expr->operands, is_negation) == 1);
  if (may_cancel && std::ranges::all_of(expr->operands, is_product_at_heart)) return nullptr;
  for (const size_t side : {1, 0}) {
    const bool is_negated = dsl::is_apply(expr->operands[side], Op::negate);
    const Expr& product = is_negated ? expr->operands[side]->operands[0] : expr->operands[side];
    if (!dsl::is_apply(product, Op::multiply)) continue;
    return multiply_add(with_sign(product->operands[0], is_negated != (subtracts && side == 1)),
                        product->operands[1], with_sign(expr->operands[1 - side], subtracts && side == 0));
  }
  return nullptr;
}

}  // namespace tc::algebra
