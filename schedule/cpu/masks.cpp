#include "schedule/cpu/masks.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "dsl/algebra/floating.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "transform/analysis/traffic.h"

namespace tc::schedule::cpu {
namespace {

/// Inequalities that relate several indices, and read no more than a scalar.
bool is_on_indices(const Expr& condition) {
  const auto is_inequality = [](const Expr& one) {
    return is_apply(one, Op::less_equal) && one->operands[0]->type == Type::int64;
  };
  return condition->variables.size() > 1 && std::ranges::all_of(conjuncts(condition), is_inequality) &&
         std::ranges::all_of(dsl::collect({condition}, Kind::read),
                             [](const Expr& read) { return read->operands.empty(); });
}

/// With a negated disjunction as a conjunction.
Expr as_conjunction(const Expr& condition) {
  if (!is_apply(condition, Op::logical_not) || !is_apply(condition->operands[0], Op::logical_or))
    return condition;
  std::vector<Expr> parts = condition->operands[0]->operands;
  for (Expr& part : parts) part = as_conjunction(compute(Op::logical_not, {part}));
  return all_of(parts);
}

/// Under which `select` gives its first arm, or its second.
Expr condition_for(const Expr& select, size_t arm) {
  return as_conjunction(arm == 1 ? select->operands[0] : compute(Op::logical_not, {select->operands[0]}));
}

bool implies(const Expr& strong, const Expr& weak) { return all_of({strong, weak}) == strong; }

bool is_any(const Expr& node, std::initializer_list<Op> ops) {
  return node->kind == Kind::apply && std::ranges::count(ops, node->op) > 0;
}

/// Whether `value` is 0 or NaN, whatever it reads.
bool is_zero_or_nan(const Expr& value) {
  std::unordered_set<Expr> zeros;
  std::unordered_set<Expr> lowest;  // Minus infinity or NaN.
  dsl::visit({value}, [&](const Expr& node) {
    if (!dsl::is_floating(node->type)) return;
    const auto is_zero = [&](size_t k) { return zeros.contains(node->operands[k]); };
    const auto is_lowest = [&](size_t k) { return lowest.contains(node->operands[k]); };
    const auto is_positive = [&](size_t k) { return as_real(without_scale(node->operands[k]).rest) > 0; };
    const auto is_lowest_product = [&] {
      return (is_lowest(0) && is_positive(1)) || (is_lowest(1) && is_positive(0));
    };
    if (as_real(node) == -HUGE_VAL || (is_any(node, {Op::rounded, Op::cast, Op::subtract}) && is_lowest(0)) ||
        (is_any(node, {Op::add}) && (is_lowest(0) || is_lowest(1))) ||
        (is_any(node, {Op::multiply, Op::fma}) && is_lowest_product()) ||
        (is_any(node, {Op::fma}) && is_lowest(2)))
      lowest.insert(node);
    if (as_real(node) == 0 || (is_any(node, {Op::exp, Op::exp2, Op::sigmoid}) && is_lowest(0)) ||
        ((is_any(node, {Op::rounded, Op::cast, Op::negate}) || is_quotient(node)) && is_zero(0)) ||
        (is_any(node, {Op::multiply, Op::checked_product}) && (is_zero(0) || is_zero(1))) ||
        (is_any(node, {Op::add, Op::subtract}) && is_zero(0) && is_zero(1)) ||
        (is_any(node, {Op::unless_gap}) && is_zero(1)))
      zeros.insert(node);
  });
  return zeros.contains(value);
}

/// As the manual defines it, for the rule that lets it leave out terms.
bool is_matrix_product(const Nest& nest) {
  const Expr& term = nest.reduction->operands.back();
  const auto has_own_index = [&](size_t k) {
    return !unused_by(term->operands[1 - k], used_by(term->operands[k], nest.indices)).empty();
  };
  return is_apply(term, Op::multiply) && has_own_index(0) && has_own_index(1);
}

}  // namespace

void Masks::add(const Stage& stage) {
  if (const std::optional<Mask> mask = mask_of(stage.value)) masks_[stage.tensor] = {stage.indices, *mask};
}

std::optional<Mask> Masks::mask_of(const Expr& value) const {
  for (const Expr& condition : conditions_in(value)) {
    const Expr outside = outside_of(condition, value);
    const auto has_all = [&](const Expr& read) {
      return std::ranges::includes(read->variables, condition->variables);
    };
    if (std::ranges::includes(value->variables, condition->variables) &&
        std::ranges::none_of(dsl::collect({outside}, Kind::read), has_all))
      return Mask{condition, outside};
  }
  return std::nullopt;
}

std::optional<LiveTerms> Masks::live_terms(const Nest& nest, bool is_strict) const {
  if (!nest.reduction) return std::nullopt;
  const Expr& term = nest.reduction->operands.back();
  for (const Expr& condition : conditions_in(term)) {
    if (points_of(used_by(condition, nest.reduced())) <= kShortReduction ||
        !std::ranges::includes(term->variables, condition->variables) || term->kind == Kind::tuple)
      continue;
    const Expr outside = outside_of(condition, term);
    if (outside == identity(nest.reduction->op, term->type)) return LiveTerms{condition};
    if (nest.reduction->op == Op::add && is_zero_or_nan(outside) &&
        (used_by(outside, nest.reduced()).empty() || (!is_strict && is_matrix_product(nest))))
      return LiveTerms{condition, true};
  }
  return std::nullopt;
}

std::optional<Mask> Masks::mask_of_read(const Expr& node) const {
  const auto known = masks_.find(node->id);
  if (node->kind != Kind::read || known == masks_.end()) return std::nullopt;
  const auto& [indices, mask] = known->second;
  return Mask{substitute(mask.condition, indices, node->operands),
              substitute(mask.outside, indices, node->operands)};
}

std::vector<Expr> Masks::conditions_in(const Expr& value) const {
  constexpr size_t kMostConditions = 4;
  std::vector<Expr> found;
  const auto consider = [&](const Expr& condition) {
    if (found.size() < kMostConditions && is_on_indices(condition) &&
        std::ranges::count(found, condition) == 0)
      found.push_back(condition);
  };
  dsl::visit({value}, [&](const Expr& node) {
    if (const std::optional<Mask> mask = mask_of_read(node)) consider(mask->condition);
    if (!is_apply(node, Op::select)) return;
    for (const size_t arm : {1, 2}) consider(condition_for(node, arm));
  });
  return found;
}

Expr Masks::outside_of(const Expr& condition, const Expr& value) const {
  return rewrite(value, [&](const Expr& node) -> Expr {
    if (const std::optional<Mask> mask = mask_of_read(node))
      return implies(mask->condition, condition) ? mask->outside : nullptr;
    if (!is_apply(node, Op::select)) return nullptr;
    if (implies(condition_for(node, 1), condition)) return node->operands[2];
    return implies(condition_for(node, 2), condition) ? node->operands[1] : nullptr;
  });
}

}  // namespace tc::schedule::cpu
