#include "polyhedral/ranges/operands.h"

#include <algorithm>
#include <optional>

#include "dsl/algebra/floating.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "polyhedral/ranges/magnitudes.h"

namespace tc::polyhedral {
namespace {

using dsl::is_apply;

/// Applies `change` to what is left of `term` without the factors and divisors that `is_scale` takes.
Expr under_scales(const Expr& term, const std::function<bool(const Expr&)>& is_scale, const Rule& change) {
  if (!is_apply(term, Op::multiply) && !is_apply(term, Op::divide)) return change(term);
  std::vector<Expr> operands = term->operands;
  const bool is_first = is_scale(operands[1]);
  if (!is_first && (term->op == Op::divide || !is_scale(operands[0]))) return change(term);
  Expr& rest = operands[is_first ? 0 : 1];
  rest = under_scales(rest, is_scale, change);
  return dsl::with_operands(term, std::move(operands));
}

/// Whether `operand` stays the same along one of `indices`, or along its remainder, as in `K(h / 4, d)`.
bool lacks_any(const Expr& operand, const std::vector<Expr>& indices) {
  if (!unused_by(operand, indices).empty()) return true;
  const Expr undivided = replace(operand, [](const Expr& node) -> Expr {
    if (!is_apply(node, Op::divide) || node->type != Type::int64 || node->operands[0]->kind != Kind::variable)
      return nullptr;
    const std::optional<Extent> divisor = dsl::as_extent(simplify(node->operands[1]));
    return divisor && decide_at_most(2, *divisor) ? dsl::make_symbol("quotient", node->type) : nullptr;
  });
  return !unused_by(undivided, indices).empty();
}

class Rounder {
 public:
  Rounder(const dsl::Graph& graph, const std::vector<dsl::Statement>& statements)
      : graph_(graph), statements_(statements) {}

  [[nodiscard]] Expr value_for(const dsl::Statement& statement) {
    const std::vector<Expr> summed = unused_by(statement.target, statement.indices);
    const std::vector<Expr> kept = used_by(statement.target, statement.indices);
    const Type type = statement.narrow_type.value();
    return under_scales(
        statement.value, [&](const Expr& factor) { return used_by(factor, summed).empty(); },
        [&](const Expr& term) {
          if (!is_apply(term, Op::multiply)) return term;
          std::vector<Expr> pair = term->operands;
          if (!lacks_any(pair[0], used_by(pair[1], kept)) || !lacks_any(pair[1], used_by(pair[0], kept)))
            return term;
          for (Expr& operand : pair) {
            operand = under_scales(
                operand, [](const Expr& factor) { return factor->variables.empty(); },
                [&](const Expr& core) {
                  return needs_rounding(core, type) ? dsl::make_cast(core->type, dsl::make_cast(type, core))
                                                    : core;
                });
          }
          return dsl::with_operands(term, std::move(pair));
        });
  }

 private:
  bool needs_rounding(const Expr& operand, Type type) {
    if (is_narrow(operand, type)) return false;
    if (type == Type::bfloat16) return true;
    if (!magnitudes_) magnitudes_.emplace(graph_, statements_);
    return magnitudes_->of(operand) <= kLargestHalf;
  }

  /// Whether rounding would change nothing. A padded read is a `select`.
  [[nodiscard]] bool is_narrow(const Expr& value, Type type) const {
    if (as_real(value) == 0.0 || rounding_of(value) == type) return true;
    if (is_apply(value, Op::select))
      return is_narrow(value->operands[1], type) && is_narrow(value->operands[2], type);
    return value->kind == Kind::read && graph_.tensors[value->id].type == type;
  }

  const dsl::Graph& graph_;
  const std::vector<dsl::Statement>& statements_;
  std::optional<Magnitudes> magnitudes_;
};

}  // namespace

void round_operands(const dsl::Graph& graph, std::vector<dsl::Statement>& statements) {
  Rounder rounder(graph, statements);
  for (dsl::Statement& statement : statements) {
    if (statement.narrow_type && statement.times.empty()) statement.value = rounder.value_for(statement);
  }
}

}  // namespace tc::polyhedral
