#include "schedule/gpu/sweeps/normal_form.h"

#include <algorithm>
#include <functional>

#include "dsl/algebra/floating.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "dsl/guard.h"
#include "transform/fusion/shifted_sums.h"
#include "transform/products/product.h"

namespace tc::schedule::sweeps {
namespace {

using dsl::is_apply;

constexpr double kLargestGain = 0x1p60;

bool has_reduction(const Expr& expr) { return !dsl::collect({expr}, Kind::reduce).empty(); }

/// Turns `exp(x - log(s))` among the numerators into `exp(x) / s`. It is still NaN for a negative `s`.
void take_out_logarithms(Factors& all) {
  for (Expr& factor : all.numerators) {
    if (!is_apply(factor, Op::exp)) continue;
    const Expr exponent = factor->operands[0];
    if (!is_apply(exponent, Op::subtract) || !is_apply(exponent->operands[1], Op::log)) continue;
    all.divisors.push_back(compute(Op::exp, {exponent->operands[1]}));
    factor = compute(Op::exp, {exponent->operands[0]});
  }
}

/// Takes out of `all` the factors and divisors for which `is_wanted` holds.
Factors take(Factors& all, const std::function<bool(const Expr&)>& is_wanted) {
  Factors taken;
  for (const auto list : {&Factors::numerators, &Factors::divisors}) {
    std::ranges::copy_if(all.*list, std::back_inserter(taken.*list), is_wanted);
    std::erase_if(all.*list, is_wanted);
  }
  return taken;
}

/// `value`, or 1 for null, times and over all `factors`.
Expr times_all(Expr value, const Factors& factors) {
  for (const Expr& factor : factors.numerators)
    value = value ? compute(Op::multiply, {value, factor}) : factor;
  if (!value) value = real(Type::float32, 1);
  for (const Expr& divisor : factors.divisors) value = compute(Op::divide, {value, divisor});
  return value;
}

bool is_empty(const Factors& factors) { return factors.numerators.empty() && factors.divisors.empty(); }

/// Whether `scalars` may apply to `total` in place of its terms. A large one may have kept those from
/// underflow, and one of several may overflow where all together do not.
Expr may_apply_late(const Expr& total, const Factors& scalars) {
  std::vector<Expr> conditions;
  for (const Expr& factor : scalars.numerators)
    conditions.push_back(compute(Op::less, {size_of(factor), real(factor->type, kLargestGain)}));
  for (const Expr& divisor : scalars.divisors)
    conditions.push_back(compute(Op::less, {real(divisor->type, 1 / kLargestGain), size_of(divisor)}));
  if (conditions.size() > 1) {
    conditions.push_back(compute(Op::logical_or, {is_finite(times_all(total, scalars)),
                                                  compute(Op::logical_not, {is_finite(total)})}));
  }
  return all_of(conditions);
}

/// `sum(T(w / s) * v * c)` as `sum(T(w) * v) / s * c`, where `s` comes from another reduction and `c` is a
/// scalar. The cast may be absent. Adds to `conditions` where that may spoil the sum.
Expr with_common_factors_outside(const Expr& sum, std::vector<Expr>& conditions) {
  if (sum->op != Op::add || sum->type != Type::float32 || !has_reduction(sum->operands.back())) return sum;
  const Variables columns = bound_variables(sum);
  Factors weight = factors_of(sum->operands.back());
  Factors others = take(weight, std::not_fn(has_reduction));
  const Factors scalars = take(others, [](const Expr& factor) { return factor->variables.empty(); });
  const bool is_alone = weight.numerators.size() == 1 && weight.divisors.empty();
  const Type type = is_alone ? rounding_of(weight.numerators[0]).value_or(sum->type) : sum->type;
  if (type != sum->type) weight = factors_of(weight.numerators[0]->operands[0]->operands[0]);
  std::erase(weight.numerators, real(sum->type, 1));
  take_out_logarithms(weight);
  const Factors common = take(
      weight, [&](const Expr& factor) { return used_by(factor, columns).empty() && has_reduction(factor); });
  if (weight.numerators.empty() || (is_empty(common) && (is_empty(scalars) || is_empty(others)))) return sum;

  Expr term = times_all(nullptr, weight);
  if (type != sum->type) term = cast(sum->type, cast(type, term));
  if (!is_empty(others)) term = compute(Op::multiply, {term, times_all(nullptr, others)});
  const Expr bare = reduce_over(Op::add, columns, term);
  // A power that is measured from its maximum fits any type by itself. Other weights need the range of
  // `float`.
  const bool fits = is_empty(common) || (weight.numerators.size() == 1 && as_shifted_sum(bare, true));
  const Expr is_harmless = may_apply_late(times_all(bare, common), scalars);
  if ((!fits && type == Type::half) || is_false(is_harmless)) return sum;
  conditions.push_back(is_harmless);
  if (!fits || (!is_empty(scalars) && type != Type::half)) {
    // A gain that is NaN spoils the row as written too.
    const Expr gain = times_all(nullptr, common);
    const Expr is_moderate = compute(Op::less, {size_of(gain), real(sum->type, kLargestGain)});
    conditions.push_back(compute(
        Op::logical_or, {all_of({is_finite(bare), is_moderate}), compute(Op::not_equal, {gain, gain})}));
  }
  return times_all(times_all(bare, common), scalars);
}

}  // namespace

NormalForm to_normal_form(const Expr& value) {
  std::vector<Expr> conditions;
  const Expr moved = replace(value, [&](const Expr& node) {
    return node->kind == Kind::reduce ? with_common_factors_outside(node, conditions) : nullptr;
  });
  const std::vector<Expr> running = rewrite({moved, all_of(conditions)}, [](const Expr& node) -> Expr {
    if (node->kind != Kind::reduce) return nullptr;
    const std::optional<ShiftedSum> sum = as_shifted_sum(node, true);
    return sum && has_reduction(sum->origin) ? sum->total : as_sum_over_winners(node);
  });
  return {name_bound_variables(running[0]), name_bound_variables(running[1])};
}

}  // namespace tc::schedule::sweeps
