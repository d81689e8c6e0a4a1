#include "schedule/gpu/sweeps/matrix_products.h"

#include <algorithm>
#include <cmath>

#include "dsl/algebra/floating.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "transform/analysis/readers.h"
#include "transform/products/product.h"

namespace tc::schedule::sweeps {
namespace {

/// A greater scale would bring back products that have underflowed without it.
constexpr double kMostScale = 0x1p16;

/// A term as `rest * scale`, in which the brackets of the rest stay.
struct ScaledTerm {
  Expr rest;  ///< Null stands for 1.
  Expr scale;
  Expr early;  ///< The part of the scale that was written before the product of the rest.
};

/// What applies last may depend on indices that are not `summed`. From further inside only scalars leave.
ScaledTerm take_scale(const Expr& term, const Variables& summed, bool is_outermost) {
  const Expr one = real(term->type, 1);
  const auto is_scale = [&](const Expr& part) {
    return (is_outermost ? used_by(part, summed).empty() : part->variables.empty()) &&
           dsl::collect({part}, Kind::reduce).empty();
  };
  if (is_scale(term)) return {nullptr, term, is_outermost ? one : term};
  if (is_outermost && dsl::is_apply(term, Op::rounded)) return take_scale(term->operands[0], summed, true);
  if (!dsl::is_apply(term, Op::multiply) && !(is_quotient(term) && is_scale(term->operands[1])))
    return {term, one, one};
  const bool stays_outermost = is_outermost && std::ranges::any_of(term->operands, is_scale);
  const ScaledTerm left = take_scale(term->operands[0], summed, stays_outermost);
  const ScaledTerm right = take_scale(term->operands[1], summed, stays_outermost);
  const Op op = is_quotient(term) ? Op::divide : Op::multiply;
  return {left.rest && right.rest ? compute(Op::multiply, {left.rest, right.rest})
          : left.rest             ? left.rest
                                  : right.rest,
          compute(op, {left.scale, right.scale}), compute(op, {left.early, right.early})};
}

/// How many values the indices take that `factor` has and `other` lacks.
double own_points(const Expr& factor, const Expr& other, const Expr& sum) {
  return points_of(unused_by(other, used_by(sum, used_by(factor, dsl::collect({factor}, Kind::variable)))));
}

}  // namespace

std::optional<Type> narrow_type(const Flow& flow, const Expr& expr) {
  if (is_zero_padded(expr)) return narrow_type(flow, expr->operands[1]);
  if (expr->kind != Kind::read) return rounding_of(expr);
  const Type type = flow.tensors[expr->id].type;
  if (type == Type::half || type == Type::bfloat16) return type;
  const Stage* const stage = stage_of(flow, expr->id);
  return stage != nullptr && std::holds_alternative<Map>(stage->form) ? narrow_type(flow, stage->value)
                                                                      : std::nullopt;
}

Precision precision_of(const Flow& flow, const Expr& first, const Expr& second) {
  const std::optional<Type> first_type = narrow_type(flow, first);
  const std::optional<Type> second_type = narrow_type(flow, second);
  if (first_type && first_type == second_type) return {*first_type};
  const auto limbs = [](std::optional<Type> type) { return !type ? 3 : type == Type::half ? 2 : 1; };
  return {Type::bfloat16, limbs(first_type), limbs(second_type)};
}

std::optional<MatrixSum> as_matrix_sum(const Flow& flow, const Expr& expr) {
  // Below these, limbs would lose to plain arithmetic whatever the tiles.
  constexpr double kLeastDepthForLimbs = 16;
  constexpr double kLeastSideForLimbs = 8;
  if (expr->kind != Kind::reduce || expr->op != Op::add || expr->type != Type::float32) return std::nullopt;
  const Variables summed = bound_variables(expr);
  const auto [rest, scale, early] = take_scale(expr->operands.back(), summed, true);
  if (!rest || !dsl::is_apply(rest, Op::multiply)) return std::nullopt;
  if (const double size = std::abs(as_real(scale).value_or(1)); !(size >= 0x1p-60 && size <= kMostScale))
    return std::nullopt;
  const auto side_of = [&](const std::vector<Expr>& pair) {
    return std::min(own_points(pair[0], pair[1], expr), own_points(pair[1], pair[0], expr));
  };
  // A third factor joins one of the matrices. Those are checked products, and take limbs, which have a guard.
  const std::vector<Expr> pair =
      side_of(rest->operands) > 1 ? rest->operands : merge_factors(multiplicands(rest));
  if (pair.size() != 2) return std::nullopt;
  const MatrixSum sum{pair[0], pair[1], scale, precision_of(flow, pair[0], pair[1]),
                      compute(Op::less_equal, {size_of(early), real(early->type, kMostScale)})};
  const double side = side_of(pair);
  const bool is_matrix = sum.precision.has_limbs()
                             ? side >= kLeastSideForLimbs && points_of(summed) >= kLeastDepthForLimbs
                             : side > 1;
  return is_matrix ? std::optional(sum) : std::nullopt;
}

bool has_matrix_sum(const Flow& flow, const Expr& expr) {
  return std::ranges::any_of(dsl::collect({expr}, Kind::reduce),
                             [&](const Expr& node) { return as_matrix_sum(flow, node).has_value(); });
}

bool reads_product(const Flow& flow, const Expr& value) {
  return std::ranges::any_of(dsl::collect({value}, Kind::read), [&](const Expr& read) {
    const Stage* const source = stage_of(flow, read->id);
    return source != nullptr && has_matrix_sum(flow, source->value);
  });
}

}  // namespace tc::schedule::sweeps
