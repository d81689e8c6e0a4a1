#include "schedule/gpu/sweeps/column_values.h"

#include <algorithm>
#include <functional>
#include <set>
#include <span>

#include "dsl/algebra/floating.h"
#include "schedule/gpu/sweeps/conditions.h"
#include "schedule/gpu/sweeps/peak.h"
#include "schedule/gpu/sweeps/quick_functions.h"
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

/// A product with a constant in two parts, as `with_short_exponents` makes it, as one with their sum.
Expr in_one_part(const Expr& value) {
  if (is_apply(value, Op::rounded)) return in_one_part(value->operands[0]);
  if (!is_apply(value, Op::fma) || !as_real(value->operands[1]) || !is_apply(value->operands[2], Op::rounded))
    return value;
  const Expr& low = value->operands[2]->operands[0];
  if (!is_apply(low, Op::multiply) || low->operands[0] != value->operands[0] || !as_real(low->operands[1]))
    return value;
  return compute(Op::multiply,
                 {low->operands[0], number(*as_real(value->operands[1]) + *as_real(low->operands[1]))});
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
    const auto [x, scale] = without_scale(in_one_part(difference->operands[0]));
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

/// The `s` of `1 / s`, if that is shared. Else null.
Expr inverted_in(const IsShared& is_shared, const Expr& node) {
  return is_apply(node, Op::divide) && as_real(node->operands[0]) == 1.0 && is_shared(node)
             ? node->operands[1]
             : nullptr;
}

/// A weight that is a fused power over a shared `s` has that in its exponent. So has one that is such a power
/// times `x / s + d`, as in the gradient of a softmax, where the sum then takes a constant factor in.
Expr with_divisor_in_exponent(const IsShared& is_shared, const Expr& weight, std::vector<Expr>& conditions) {
  const auto [rest, scale] = without_scale(weight);
  if (!is_apply(rest, Op::multiply)) return weight;
  const size_t side = is_apply(rest->operands[0], Op::approximate_exp2) ? 0 : 1;
  const Expr& power = rest->operands[side];
  const Expr& other = rest->operands[1 - side];
  if (!is_apply(power, Op::approximate_exp2) || !is_apply(power->operands[0], Op::fma)) return weight;
  std::vector<Expr> exponent = power->operands[0]->operands;
  Expr divisor = inverted_in(is_shared, other);
  Expr factor = number(scale);
  for (size_t k = 0; !divisor && is_apply(other, Op::add) && k < 2; ++k) {
    const Expr& quotient = other->operands[k];
    const Expr& addend = other->operands[1 - k];
    if (!is_apply(quotient, Op::multiply) || !is_shared(addend)) continue;
    divisor = inverted_in(is_shared, quotient->operands[1]);
    if (!divisor) continue;
    const Expr whole = rounded(compute(Op::multiply, {compute(Op::multiply, {addend, divisor}), factor}));
    factor = multiply_add(quotient->operands[0], factor, whole);
  }
  if (!divisor || !is_shared(exponent[2]) || scale > 1) return weight;
  conditions.insert(conditions.end(), {at_most(number(0x1p-30), divisor), at_most(divisor, number(0x1p30))});
  exponent[2] = rounded(compute(Op::subtract, {exponent[2], compute(Op::log2, {divisor})}));
  return compute(Op::multiply, {factor, rebuild(power, {rebuild(power->operands[0], exponent)})});
}

/// The same for all weights, unless they would then share fewer powers.
void take_divisors_into_exponents(const IsShared& is_shared, std::span<Expr> weights,
                                  std::vector<Expr>& conditions) {
  std::vector<Expr> more;
  std::set<Expr> before;
  std::set<Expr> after;
  std::vector<Expr> changed;
  for (const Expr& weight : weights) {
    changed.push_back(with_divisor_in_exponent(is_shared, weight, more));
    std::ranges::copy(powers_in(weight), std::inserter(before, before.end()));
    std::ranges::copy(powers_in(changed.back()), std::inserter(after, after.end()));
  }
  if (after.size() > before.size()) return;
  std::ranges::copy(changed, weights.begin());
  conditions.insert(conditions.end(), more.begin(), more.end());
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
  if (sweep.members.empty()) take_divisors_into_exponents(is_column_value, found.usual_terms, conditions);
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
