#include "transform/fusion/shifted_sums.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "dsl/algebra/floating.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "dsl/algebra/tuples.h"
#include "dsl/algebra/uniform.h"
#include "dsl/op_table.h"
#include "transform/analysis/traffic.h"

namespace tc::transform {
namespace {

using dsl::is_apply;

Expr with(const Expr& expr, const Expr& node, const Expr& value) {
  return replace({expr}, {node}, {value}).front();
}

Expr add(const Expr& left, const Expr& right) { return compute(Op::add, {left, right}); }
Expr subtract(const Expr& left, const Expr& right) { return compute(Op::subtract, {left, right}); }
Expr multiply(const Expr& left, const Expr& right) { return compute(Op::multiply, {left, right}); }
Expr equals(const Expr& left, const Expr& right) { return compute(Op::equal, {left, right}); }

/// `expr` without its moderate positive factors and divisors, be they constants or formulas of sizes.
Expr unscaled(const Expr& expr) {
  Expr rest = without_scale(expr).rest;
  if (!is_apply(rest, Op::multiply) && !is_quotient(rest)) return rest;
  for (const size_t side : {1, 0}) {
    const Expr& factor = rest->operands[side];
    if (factor->varies && moderate_magnitudes(factor) && (side == 1 || !is_quotient(rest)))
      return unscaled(rest->operands[1 - side]);
  }
  return rest;
}

/// Something that is infinite wherever `expr` is, but for overflow: it lacks the scale and the roundings.
Expr bare(const Expr& expr) {
  return unscaled(rewrite(
      expr, [](const Expr& node) { return is_apply(node, Op::rounded) ? node->operands[0] : nullptr; }));
}

class Matcher {
 public:
  Matcher(const Expr& reduction, bool may_round_early, Rule definition_of)
      : may_round_early_(may_round_early),
        definition_of_(std::move(definition_of)),
        type_(reduction->type),
        variables_(bound_variables(reduction)),
        term_(Padded(reduction->operands.back()).value),
        mask_(Padded(reduction->operands.back()).guard) {}

  std::optional<ShiftedSum> match() {
    const Expr core = unscaled(term_);
    const bool is_square = (is_apply(core, Op::multiply) && core->operands[0] == core->operands[1]) ||
                           (is_apply(core, Op::pow) && core->operands[1] == number(2));
    if (is_square && take_difference(core->operands[0])) return checked(squares(core));
    const Factors all = factors_of(term_, may_round_early_);
    const std::vector<Expr>& factors = all.numerators;
    const std::vector<Expr>& divisors = all.divisors;
    for (const Expr& factor : factors) {
      const bool is_power =
          is_apply(factor, Op::exp) || is_apply(factor, Op::exp2) || is_apply(factor, Op::exp10);
      if (!is_power || std::ranges::count(factors, factor) > 1 ||
          !take_difference(unscaled(factor->operands[0])))
        continue;
      const auto holds_origin = [&](const Expr& other) { return other != factor && holds(other, origin_); };
      if (std::ranges::none_of(factors, holds_origin) &&
          std::ranges::none_of(divisors, [&](const Expr& divisor) { return holds(divisor, origin_); }))
        return checked(exponentials(factor));
    }
    return std::nullopt;
  }

 private:
  static bool holds(const Expr& expr, const Expr& part) {
    bool is_found = false;
    dsl::visit({expr}, [&](const Expr& node) { is_found = is_found || node == part; });
    return is_found;
  }

  [[nodiscard]] bool varies(const Expr& expr) const { return !used_by(expr, variables_).empty(); }

  bool take_difference(const Expr& expr) {
    if (!is_apply(expr, Op::subtract)) return false;
    difference_ = expr;
    is_reversed_ = varies(expr->operands[1]);
    value_ = expr->operands[is_reversed_ ? 1 : 0];
    origin_ = expr->operands[is_reversed_ ? 0 : 1];
    return varies(value_) && !varies(origin_);
  }

  /// Nothing is gained if the terms still wait for the origin.
  [[nodiscard]] std::optional<ShiftedSum> checked(const Expr& total) const {
    if (holds(value_, origin_) || holds(mask_, origin_)) return std::nullopt;
    return ShiftedSum{value_, origin_, total};
  }

  [[nodiscard]] Expr number(double value) const { return real(type_, value); }
  [[nodiscard]] Expr lowest() const {
    return number(type_ == Type::float64 ? std::numeric_limits<double>::lowest()
                                         : std::numeric_limits<float>::lowest());
  }
  [[nodiscard]] Expr own(int k) const { return own_member(k, type_); }
  [[nodiscard]] Expr merged(int k) const { return merged_member(k, type_); }

  [[nodiscard]] Tuple reduce(std::vector<Member> members) const {
    for (Member& member : members) member.term = masked(member.op, member.term, mask_);
    return reduce_together(variables_, members);
  }

  /// The members are the count, the sum, and the sums of the deviations from the mean and of their squares.
  /// The third would be 0 but for the rounding of the mean, which it makes up for. The second is scaled so
  /// that it cannot overflow.
  [[nodiscard]] Expr squares(const Expr& square) const {
    const auto most_points = static_cast<double>(count_of(variables_).most());
    const double scale = std::exp2(-std::ceil(std::log2(most_points)));
    const auto mean = [&](const Expr& count, const Expr& sum) {
      return rounded(
          compute(Op::divide, {sum, multiply(compute(Op::max, {count, number(1)}), number(scale))}));
    };
    const auto deviations_from = [&](const Expr& shift) { return add(own(2), multiply(own(0), shift)); };
    const auto squares_from = [&](const Expr& shift) {
      const Expr change = multiply(with(term_, square, shift), add(own(2), deviations_from(shift)));
      // Where the squares have overflowed, so may the deviations have, in either direction.
      const Expr has_overflowed = all_of({equals(own(3), number(HUGE_VAL)), equals(shift, shift)});
      const Expr is_void = compute(Op::logical_or, {equals(own(0), number(0)), has_overflowed});
      return select(is_void, own(3), add(own(3), change));
    };
    const Expr own_mean = mean(own(0), own(1));
    const Expr shift = subtract(own_mean, mean(merged(0), merged(1)));
    const Expr deviation = subtract(rounded(value_), mean(merged(0), merged(1)));
    const Tuple totals =
        reduce({{Op::add, number(1), own(0)},
                {Op::add, multiply(rounded(value_), number(scale)), own(1)},
                {Op::add, deviation, deviations_from(shift)},
                {Op::add, with(term_, square, multiply(deviation, deviation)), squares_from(shift)}});
    // Where all deviations are an ulp or two, what is left of the squares may be rounding alone.
    const Expr total = with_members(squares_from(subtract(own_mean, origin_)), totals, {});
    return select(compute(Op::less, {total, number(0)}), number(0), total);
  }

  [[nodiscard]] bool is_origin_the_extreme(Op op) const {
    const Expr origin = bare(definition_of_ ? replace(origin_, definition_of_) : origin_);
    if (origin->kind != Kind::reduce || origin->op != op) return false;
    const auto extreme_of = [&](const std::vector<Expr>& variables, const Expr& term) {
      return name_bound_variables(reduce_over(op, variables, bare(term)));
    };
    const Expr extreme = extreme_of(bound_variables(origin), origin->operands.back());
    return extreme == extreme_of(variables_, value_) ||
           extreme == extreme_of(variables_, masked(op, value_, mask_));
  }

  /// The members are the largest value, or the least if it is subtracted, and the sum measured from that as
  /// far as it is finite. Under a mask the first is infinitely far out only for the empty set.
  [[nodiscard]] Expr exponentials(const Expr& power) const {
    const Op op = is_reversed_ ? Op::min : Op::max;
    const Expr highest = compute(Op::negate, {lowest()});
    // An infinite value gives NaN only if the origin is infinite too, as their own extreme is.
    const bool keeps_infinity = !is_origin_the_extreme(op);
    const auto finite = [&](const Expr& value) {
      const Expr inside = compute(op, {value, is_reversed_ ? highest : lowest()});
      return keeps_infinity
                 ? compute(is_reversed_ ? Op::max : Op::min, {inside, is_reversed_ ? lowest() : highest})
                 : inside;
    };
    const auto power_of = [&](const Expr& value, const Expr& origin) {
      return with(power, difference_, is_reversed_ ? subtract(origin, value) : subtract(value, origin));
    };
    const auto sum_from = [&](const Expr& origin) {
      Expr stays = equals(finite(own(0)), origin);
      if (!is_true(mask_)) stays = compute(Op::logical_or, {stays, equals(own(0), identity(op, type_))});
      return multiply(own(1), select(stays, number(1), power_of(finite(own(0)), origin)));
    };
    const Tuple totals = reduce({{op, is_true(mask_) ? rounded(value_) : finite(rounded(value_)), own(0)},
                                 {Op::add, with(term_, power, power_of(rounded(value_), finite(merged(0)))),
                                  sum_from(finite(merged(0)))}});
    return with_members(sum_from(origin_), totals, {});
  }

  bool may_round_early_;
  Rule definition_of_;
  Type type_;
  std::vector<Expr> variables_;
  Expr term_;
  Expr mask_;
  Expr difference_;
  Expr value_;
  Expr origin_;
  bool is_reversed_ = false;  ///< The value is subtracted from the origin.
};

}  // namespace

std::optional<ShiftedSum> as_shifted_sum(const Expr& reduction, bool may_round_early,
                                         const Rule& definition_of) {
  if (reduction->op != Op::add || !dsl::is_floating(reduction->type) ||
      reduction->operands.back()->kind == Kind::tuple)
    return std::nullopt;
  return Matcher(reduction, may_round_early, definition_of).match();
}

Expr as_sum_over_winners(const Expr& reduction) {
  const Expr& term = reduction->operands.back();
  if (reduction->op != Op::add || !(is_apply(term, Op::cast) || is_zero_padded(term))) return nullptr;
  const Expr& wins = term->operands[0];
  if (!is_apply(wins, Op::equal)) return nullptr;
  const std::vector<Expr> variables = bound_variables(reduction);
  for (const size_t side : {0, 1}) {
    const Expr& extreme = wins->operands[side];
    const Expr& value = wins->operands[1 - side];
    if (extreme->kind != Kind::reduce || !info_of(extreme->op).has(dsl::trait::kExtreme) ||
        name_bound_variables(reduce_over(extreme->op, variables, value)) != name_bound_variables(extreme))
      continue;
    const Expr own = own_member(0, value->type);
    const Expr merged = merged_member(0, value->type);
    const Expr held = dsl::is_floating(value->type) ? rounded(value) : value;
    return reduce_together(variables,
                           {{extreme->op, held, own},
                            {Op::add, with(with(term, wins, equals(held, merged)), extreme, merged),
                             masked(Op::add, own_member(1, term->type), equals(own, merged))}})
        .back();
  }
  return nullptr;
}

}  // namespace tc::transform
