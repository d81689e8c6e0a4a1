#include "schedule/gpu/recurrence/separation.h"

#include <algorithm>
#include <cmath>

#include "dsl/algebra/floating.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"

namespace tc::schedule {
namespace {

/// A sum that names its parts several times could have exponentially many.
constexpr size_t kMostTerms = 256;

struct Separator {
  const std::vector<Expr>& rows;
  const Expr& column;
  Separation found;

  [[nodiscard]] bool is_of_row(const Expr& expr) const { return !dsl::uses(expr, column); }
  [[nodiscard]] bool is_of_column(const Expr& expr) const { return used_by(expr, rows).empty(); }

  /// Adds a term if one of the two is a row's and the other a column's.
  bool add_pair(double weight, const Expr& left, const Expr& right, bool is_square) {
    const bool is_in_order = is_of_row(left) && is_of_column(right);
    if (!is_in_order && !(is_of_row(right) && is_of_column(left))) return false;
    found.terms.push_back({weight, is_in_order ? left : right, is_in_order ? right : left, is_square});
    return true;
  }

  bool add_product(const Expr& left, const Expr& right, double weight, int depth) {
    if (const std::optional<double> factor = as_real(left)) return add(right, weight * *factor, depth);
    if (const std::optional<double> factor = as_real(right)) return add(left, weight * *factor, depth);
    if (left != right) return add_pair(weight, left, right, false);
    // A fused difference has no operands that are numbers of their own.
    return is_apply(left, Op::subtract) && !fused(left) &&
           add_pair(weight, left->operands[0], left->operands[1], true);
  }

  bool add(const Expr& expr, double weight, int depth) {
    const bool is_moderate = std::abs(weight) >= 0x1p-16 && std::abs(weight) <= 0x1p16;
    if (!is_moderate || expr->type != Type::float32 || found.terms.size() >= kMostTerms) return false;
    found.depth = std::max(found.depth, ++depth);
    if (is_of_row(expr) || is_of_column(expr)) {
      Separation::Term& term = found.terms.emplace_back(Separation::Term{weight});
      (is_of_row(expr) ? term.row : term.column) = expr;
      return true;
    }
    const std::vector<Expr>& operands = expr->operands;
    if (is_apply(expr, Op::rounded)) return add(operands[0], weight, depth);
    if (is_apply(expr, Op::negate)) return add(operands[0], -weight, depth);
    if (is_apply(expr, Op::multiply)) return add_product(operands[0], operands[1], weight, depth);
    if (is_quotient(expr)) return add(operands[0], weight / as_real(operands[1]).value_or(0), depth);
    return (is_apply(expr, Op::add) || is_apply(expr, Op::subtract)) && add(operands[0], weight, depth) &&
           add(operands[1], expr->op == Op::add ? weight : -weight, depth);
  }
};

}  // namespace

int64_t Separation::products() const {
  return std::ranges::count_if(terms, [](const Term& term) { return term.row && term.column; });
}

std::optional<Separation> separate(const Expr& value, double weight, const std::vector<Expr>& rows,
                                   const Expr& column) {
  Separator separator{rows, column};
  if (!separator.add(value, weight, 0) || separator.found.products() == 0) return std::nullopt;
  return std::move(separator.found);
}

}  // namespace tc::schedule
