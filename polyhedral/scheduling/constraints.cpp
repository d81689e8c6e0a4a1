#include "polyhedral/scheduling/constraints.h"

#include <isl/mat.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "dsl/ends.h"
#include "polyhedral/scheduling/stand_ins.h"
#include "polyhedral/sets/index_space.h"
#include "polyhedral/sets/watchdog.h"

namespace tc::polyhedral {
namespace {

Expr least(const Expr& left, const Expr& right) { return compute(Op::min, {left, right}); }
Expr greatest(const Expr& left, const Expr& right) { return compute(Op::max, {left, right}); }

/// The values of which `bound` is the least or the greatest.
std::vector<Expr> alternatives(const Expr& bound, Op op) {
  if (!is_apply(bound, op)) return {bound};
  std::vector<Expr> all = alternatives(bound->operands[0], op);
  std::ranges::copy(alternatives(bound->operands[1], op), std::back_inserter(all));
  return all;
}

/// Narrows `projection` to where `factor` times the value, plus `rest`, is at least 0.
void narrow(Projection& projection, int64_t factor, const Expr& rest) {
  Span& span = projection.span;
  if (factor == 0) projection.condition = all_of({projection.condition, at_most(integer(0), rest)});
  if (factor > 0) span.first = greatest(span.first, times(floor_divide(rest, factor), -1));
  if (factor < 0) span.end = least(span.end, plus(floor_divide(rest, -factor), 1));
}

/// `values` has one dimension and no existential variable. Its parameters stand for `terms`.
void narrow(Projection& projection, const isl::basic_set& values, const std::vector<Expr>& terms) {
  for (const auto matrix_of : {isl_basic_set_inequalities_matrix, isl_basic_set_equalities_matrix}) {
    const std::unique_ptr<isl_mat, decltype(&isl_mat_free)> matrix(
        matrix_of(values.get(), isl_dim_set, isl_dim_cst, isl_dim_param, isl_dim_div), isl_mat_free);
    for (int row = 0; row < isl_mat_rows(matrix.get()); ++row) {
      const auto entry = [&](int column) {
        return saturated(isl::manage(isl_mat_get_element_val(matrix.get(), row, column)));
      };
      Sum rest{.offset = entry(1)};
      for (int k = 0; k < std::ssize(terms); ++k) rest.terms.push_back({terms[k], entry(2 + k)});
      narrow(projection, entry(0), from_sum(rest));
      if (matrix_of == isl_basic_set_equalities_matrix)
        narrow(projection, -entry(0), times(from_sum(rest), -1));
    }
  }
}

}  // namespace

Span whole_span(const Expr& variable) {
  const IndexRange values = ends_of(variable);
  return {integer(values.min), integer(values.max + 1)};
}

Span intersection(const Span& left, const Span& right) {
  return {greatest(left.first, right.first), least(left.end, right.end)};
}

Span hull(const Span& left, const Span& right) {
  return {least(left.first, right.first), greatest(left.end, right.end)};
}

bool is_quasi_affine(const Expr& expr, const std::vector<Expr>& variables) {
  if (expr->kind == Kind::variable || used_by(expr, variables).empty()) return true;
  return (expr->kind == Kind::linear || divisor_of(expr, Op::divide) || divisor_of(expr, Op::modulo)) &&
         std::ranges::all_of(expr->operands, [&](const Expr& operand) {
           return is_bounded(operand) && is_quasi_affine(operand, variables);
         });
}

// A bound from data is brought near the other side first, so that the difference cannot wrap.
Expr as_constraint(const Expr& condition) {
  const bool is_strict = is_apply(condition, Op::less) || is_apply(condition, Op::is_before);
  if ((!is_strict && !is_apply(condition, Op::less_equal)) || condition->operands[0]->type != Type::int64)
    return nullptr;
  std::vector<Expr> sides = condition->operands;
  for (const size_t side : {0, 1}) {
    const Expr& other = sides[1 - side];
    if (!is_bounded(sides[side]) && is_bounded(other))
      sides[side] =
          least(greatest(sides[side], integer(other->bounds.min - 1)), integer(other->bounds.max + 1));
  }
  const Expr slack = plus(minus(sides[1], sides[0]), is_strict ? -1 : 0);
  return is_bounded(slack) ? slack : nullptr;
}

std::vector<Expr> constraints_of(const Expr& variable, const Span& span, const Extent& scale) {
  std::vector<Expr> all;
  for (const Expr& first : alternatives(span.first, Op::max))
    all.push_back(minus(variable, times(first, scale)));
  for (const Expr& end : alternatives(span.end, Op::min))
    all.push_back(minus(times(end, scale), plus(variable, 1)));
  return all;
}

bool Allowance::admits(const Expr& expr) {
  constexpr int64_t kMostForOne = 8;
  constexpr int64_t kMostForAll = 16;
  if (!is_quasi_affine(expr, variables_)) return false;
  const int64_t weight = weight_of(expr);
  if (weight > kMostForOne || spent_ + weight > kMostForAll) return false;
  spent_ += weight;
  return true;
}

int64_t Allowance::weight_of(const Expr& expr) const {
  constexpr int64_t kOfDivision = 2;
  constexpr int64_t kOfFactor = 2;
  if (used_by(expr, variables_).empty()) return 0;
  if (expr->kind == Kind::variable) return 1;
  if (expr->kind != Kind::linear) return kOfDivision + weight_of(expr->operands[0]);
  int64_t weight = 0;
  for (const Sum::Term& term : as_sum(expr).terms) {
    const int64_t own = weight_of(term.atom);
    weight += own > 0 && std::abs(term.coefficient) > 1 ? own + kOfFactor : own;
  }
  return weight;
}

Projection project(const Expr& value, const std::vector<Expr>& variables, std::vector<Expr> constraints) {
  for (const Expr& variable : variables)
    std::ranges::copy(constraints_of(variable, whole_span(variable)), std::back_inserter(constraints));
  StandIns stand_ins;
  for (Expr& constraint : constraints) constraint = stand_ins.restate(constraint, variables);
  const Expr restated = stand_ins.restate(value, variables);
  const std::vector<Expr> dimensions = StandIns::dimensions_for(variables);
  return ask_isl([&] {
    const isl::set values = set_where(constraints, dimensions, stand_ins.parameters())
                                .apply(map_to({restated}, dimensions, stand_ins.parameters()));
    Projection projection{whole_span(value), dsl::make_boolean(true)};
    narrow(projection, isl::manage(isl_set_plain_unshifted_simple_hull(isl_set_remove_divs(values.copy()))),
           stand_ins.terms());
    return projection;
  });
}

}  // namespace tc::polyhedral
