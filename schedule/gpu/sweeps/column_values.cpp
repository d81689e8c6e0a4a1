#include "schedule/gpu/sweeps/column_values.h"

#include <algorithm>
#include <functional>

#include "dsl/algebra/floating.h"
#include "schedule/gpu/sweeps/conditions.h"
#include "schedule/gpu/sweeps/normal_form.h"
#include "schedule/gpu/sweeps/peak.h"
#include "schedule/gpu/sweeps/sweep_layout.h"

namespace tc::schedule::sweeps {
namespace {

using dsl::is_apply;

/// Tells the values that many points share.
using IsShared = std::function<bool(const Expr&)>;

IsShared values_along(const Variables& own, const Variables& across) {
  return [&](const Expr& node) {
    return node->type == Type::float32 && uses_any(node, own) && !uses_any(node, across) &&
           !dsl::collect({node}, Kind::read).empty() && is_early(node);
  };
}

Expr number(double value) { return real(Type::float32, value); }

std::vector<Expr> powers_in(const Expr& expr) {
  std::vector<Expr> nodes = dsl::collect({expr}, Kind::apply);
  std::erase_if(nodes, [](const Expr& node) { return node->op != Op::approximate_exp2; });
  return nodes;
}

/// Fuses the exponents of the powers that are factors of `weight`, or of both terms of a sum in it.
Expr with_fused_powers(const IsShared& is_shared, const Expr& weight, std::vector<Expr>& conditions) {
  return with_factors(weight, [&](const Expr& node) -> Expr {
    if (is_apply(node, Op::add) && powers_in(node->operands[0]).size() == 1 &&
        powers_in(node->operands[0]) == powers_in(node->operands[1])) {
      return rebuild(node, {with_fused_powers(is_shared, node->operands[0], conditions),
                            with_fused_powers(is_shared, node->operands[1], conditions)});
    }
    if (!is_apply(node, Op::approximate_exp2)) return nullptr;
    const auto [difference, factor] = without_scale(node->operands[0]);
    if (!is_apply(difference, Op::subtract) || !is_shared(difference->operands[1])) return node;
    const auto [x, scale] = without_scale(difference->operands[0]);
    const Expr offset = rounded(compute(Op::multiply, {difference->operands[1], number(-factor)}));
    conditions.push_back(at_most(size_of(offset), number(kLargestCancelling)));
    return rebuild(node, {multiply_add(x, number(scale * factor), offset)});
  });
}

/// `weight` with fewer instructions for each point. Adds to `conditions` where that is as good. Those are
/// tested with the shared values, so a divisor that is the same everywhere needs some beside it.
Expr for_moderate_values(const IsShared& is_shared, const Expr& weight, std::vector<Expr>& conditions) {
  const bool has_feed = !innermost({weight}, is_shared).empty();
  const auto is_scalar = [](const Expr& node) {
    return node->type == Type::float32 && node->variables.empty() && node->kind != Kind::constant &&
           is_early(node);
  };
  return rewrite(with_fused_powers(is_shared, weight, conditions), [&](const Expr& node) -> Expr {
    if (!is_apply(node, Op::divide) || is_shared(node) || is_scalar(node)) return nullptr;
    const Expr& divisor = node->operands[1];
    if (!is_shared(divisor) && !(has_feed && is_scalar(divisor))) return nullptr;
    const Expr size = size_of(divisor);
    conditions.insert(conditions.end(), {at_most(number(0x1p-120), size), at_most(size, number(0x1p120))});
    return compute(Op::multiply, {node->operands[0], compute(Op::divide, {number(1), divisor})});
  });
}

}  // namespace

ModerateRows ModerateRows::of(const Sweep& sweep, const Expr& term) {
  std::vector<Expr> conditions;
  const Expr usual = for_moderate_values(values_along(sweep.rows, sweep.columns), term, conditions);
  return {usual, all_of(conditions)};
}

ColumnValues ColumnValues::none(const Sweep& sweep, const Mask& mask) {
  return {.usual_terms = mask.in_full_tile(sweep.terms())};
}

ColumnValues ColumnValues::of(const Sweep& sweep, const Mask& mask) {
  ColumnValues found = none(sweep, mask);
  if (!sweep.is_swept || sweep.stored_column) return found;
  const IsShared is_column_value = values_along(sweep.columns, sweep.rows);
  std::vector<Expr> conditions;
  for (size_t k = sweep.members.size(); k < found.usual_terms.size(); ++k)
    found.usual_terms[k] = for_moderate_values(is_column_value, found.usual_terms[k], conditions);
  found.is_moderate = all_of(conditions);
  // Those of the usual step come first, and any that find no room are loaded where they are needed.
  for (const std::vector<Expr>& terms : {found.usual_terms, sweep.terms()}) {
    std::ignore = replace(terms, [&](const Expr& node) -> Expr {
      if (!is_column_value(node)) return nullptr;
      if (std::ssize(found.values) < kMostColumnValues && std::ranges::count(found.values, node) == 0)
        found.values.push_back(node);
      return node;
    });
  }
  return found;
}

}  // namespace tc::schedule::sweeps
