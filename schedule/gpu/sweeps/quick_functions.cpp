#include "schedule/gpu/sweeps/quick_functions.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <limits>
#include <map>
#include <numbers>

#include "dsl/algebra/floating.h"
#include "dsl/algebra/simplify.h"
#include "dsl/guard.h"
#include "transform/numerics/short_math.h"
#include "transform/products/product.h"

namespace tc::schedule::sweeps {
namespace {

using dsl::is_apply;

Expr quick_power(const Expr& exponent, double base_bits) {
  const Scaled scaled = without_scale(exponent);
  const double scale = scaled.scale * base_bits;
  return make_apply(
      Op::approximate_exp2,
      {scale == 1 ? scaled.rest : compute(Op::multiply, {scaled.rest, real(exponent->type, scale)})});
}

/// The `x` of `sigmoid(x) * (1 - sigmoid(x))`, or null.
Expr argument_of_slope(const Expr& node) {
  if (!is_apply(node, Op::multiply) || !is_apply(node->operands[0], Op::sigmoid)) return nullptr;
  const Expr& sigmoid = node->operands[0];
  return node->operands[1] == compute(Op::subtract, {real(node->type, 1), sigmoid}) ? sigmoid->operands[0]
                                                                                    : nullptr;
}

/// Null unless `node` is an exponential, a sigmoid or its slope.
Expr quick_form(const Expr& node) {
  if (node->type != Type::float32) return nullptr;
  if (is_apply(node, Op::exp)) return quick_power(node->operands[0], std::numbers::log2e);
  if (is_apply(node, Op::exp2)) return quick_power(node->operands[0], 1);
  const Expr sloped = argument_of_slope(node);
  if (!sloped && !is_apply(node, Op::sigmoid)) return nullptr;
  const Expr power = quick_power(sloped ? sloped : node->operands[0], -std::numbers::log2e);
  Expr inverse = make_apply(Op::rough_inverse, {compute(Op::add, {real(node->type, 1), power})});
  if (!sloped) return inverse;
  const Expr finite = compute(Op::min, {power, real(node->type, std::numeric_limits<float>::max())});
  return compute(Op::multiply, {compute(Op::multiply, {finite, inverse}), inverse});
}

/// Whether `divisor` is `1 + exp(x)`, as in a sigmoid that is written out.
bool is_above_one(const Expr& divisor) {
  if (is_apply(divisor, Op::rounded)) return is_above_one(divisor->operands[0]);
  return is_apply(divisor, Op::add) && std::ranges::count(divisor->operands, real(divisor->type, 1)) == 1 &&
         std::ranges::any_of(divisor->operands, [](const Expr& term) { return is_apply(term, Op::exp); });
}

/// Whether `value` is a difference from something that a whole row or column shares.
bool is_shifted(const Sweep& sweep, const Expr& value) {
  if (!is_apply(value, Op::subtract)) return false;
  const Expr& origin = value->operands[1];
  return !origin->variables.empty() && without_scale(origin).rest == origin &&
         dsl::collect({origin}, Kind::symbol).empty() &&
         !(uses_any(origin, sweep.rows) && uses_any(origin, sweep.columns));
}

/// Whether `power` is measured from one reference, as a softmax's weights are from their row's maximum.
bool is_relative(const Sweep& sweep, const Expr& power) {
  const Expr exponent = without_scale(power->operands[0]).rest;
  if (depends_on_members(power)) return true;
  if (!is_shifted(sweep, exponent)) return false;
  return is_apply(exponent->operands[1], Op::log) || !is_shifted(sweep, exponent->operands[0]);
}

/// Whether `term` adds `power` to a constant beside which no subnormal counts, as in `1 + exp(x)`.
bool is_beside_constant(const Expr& term, const Expr& power) {
  return std::ranges::any_of(dsl::collect({term}, Kind::apply), [&](const Expr& sum) {
    if (sum->op != Op::add && sum->op != Op::subtract) return false;
    const size_t side = as_real(sum->operands[0]) ? 0 : 1;
    return std::abs(as_real(sum->operands[side]).value_or(0)) >= 0x1p-60 &&
           without_scale(sum->operands[1 - side]).rest == power;
  });
}

using Filter = std::function<bool(const Expr&)>;
enum class Reach : uint8_t { factors, terms_of_sums };

/// Gives the form `form_of` to the factors of `term` that have a quick one, if `may_change` holds. The quick
/// exponential is about as accurate as the usual one, so it also serves in the terms of sums, which may
/// cancel, unless an exact 0 could be seen.
Expr with_forms(const Expr& term, const Filter& may_change, const Rule& form_of,
                Reach reach = Reach::terms_of_sums) {
  return with_factors(term, [&](const Expr& node) -> Expr {
    if (quick_form(node)) return may_change(node) ? form_of(node) : node;
    const auto is_power = [&](const Expr& factor) { return is_apply(factor, Op::exp) && may_change(factor); };
    if (is_quotient(node) && is_above_one(node->operands[1]))
      return rebuild(node, {with_forms(node->operands[0], may_change, form_of, reach),
                            with_forms(node->operands[1], is_power, form_of)});
    if (reach == Reach::factors || (!is_apply(node, Op::add) && !is_apply(node, Op::subtract)))
      return nullptr;
    return rebuild(node, {with_forms(node->operands[0], is_power, form_of),
                          with_forms(node->operands[1], is_power, form_of)});
  });
}

/// The quick exponential has no subnormal results, but the square of its root has.
Expr squared_root(const Expr& power) {
  const Expr root = quick_power(power->operands[0], 0.5);
  return rounded(compute(Op::multiply, {root, root}));
}

/// A power that may be all that its sum has keeps its subnormals.
Expr with_quick_factors(const Sweep& sweep, const Expr& term, const Filter& may_change) {
  return with_forms(term, may_change, [&](const Expr& node) {
    Expr quick = quick_form(node);
    if (!is_apply(quick, Op::approximate_exp2) || is_relative(sweep, node) || is_beside_constant(term, node))
      return quick;
    return squared_root(quick);
  });
}

/// For a result that is stored in 16 bits, which keeps its subnormals. A sigmoid has room for them where
/// it is scaled by a power of two until its last step.
Expr whole_range_form(const Expr& node) {
  constexpr double kShift = 32;
  if (is_apply(node, Op::exp) || is_apply(node, Op::exp2)) return squared_root(quick_form(node));
  if (!is_apply(node, Op::sigmoid)) return node;
  const auto number = [&](double value) { return real(node->type, value); };
  const Expr unit = number(std::exp2(-kShift));
  const Expr power = make_apply(
      Op::approximate_exp2, {multiply_add(node->operands[0], number(-std::numbers::log2e), number(-kShift))});
  return rounded(
      compute(Op::multiply, {make_apply(Op::approximate_inverse, {compute(Op::add, {unit, power})}), unit}));
}

/// Whether `fma(x, high, x * low)` is the correctly rounded `x / divisor` for all mantissas of `x`.
bool divides_exactly(float divisor, float high, float low) {
  thread_local std::map<float, bool> known;
  const auto [entry, is_new] = known.emplace(divisor, true);
  for (int mantissa = 1 << 23; is_new && entry->second && mantissa < 1 << 24; ++mantissa) {
    const auto value = static_cast<float>(mantissa);
    entry->second = std::fma(value, high, value * low) == value / divisor;
  }
  return entry->second;
}

/// A quotient by a constant as a product with its inverse in two parts, if trying all mantissas shows that
/// this rounds correctly. Both parts are positive, which keeps infinities. Only a quotient near underflow may
/// differ.
Expr by_two_parts(const Expr& quotient) {
  const auto divisor = static_cast<float>(as_real(quotient->operands[1]).value());
  const double inverse = 1 / static_cast<double>(divisor);
  const auto nearest = static_cast<float>(inverse);
  const float high = nearest > inverse ? std::nextafter(nearest, 0.0F) : nearest;
  const auto low = static_cast<float>(inverse - high);
  if (!divides_exactly(divisor, high, low)) return quotient;
  const Expr& value = quotient->operands[0];
  return multiply_add(value, real(value->type, high),
                      rounded(compute(Op::multiply, {value, real(value->type, low)})));
}

/// Changes the quotients of which `exponent` is a sum, since a power cannot tell two tiny ones apart.
Expr with_short_quotients(const Expr& exponent) {
  return replace(exponent, [](const Expr& node) -> Expr {
    if (is_apply(node, Op::exact_div_by_constant)) return by_two_parts(node);
    if (is_apply(node, Op::select))
      return select(node->operands[0], with_short_quotients(node->operands[1]),
                    with_short_quotients(node->operands[2]));
    const bool is_sum = is_apply(node, Op::add) || is_apply(node, Op::subtract) ||
                        is_apply(node, Op::rounded) ||
                        (is_apply(node, Op::multiply) && as_real(node->operands[1]));
    return is_sum ? nullptr : node;
  });
}

/// The `x` of `log1p(exp(x))` or `log(1 + exp(x))`, or null.
Expr argument_of_softplus(const Expr& node) {
  Expr power = is_apply(node, Op::log1p) ? node->operands[0] : nullptr;
  if (is_apply(node, Op::log) && is_apply(node->operands[0], Op::add)) {
    const std::vector<Expr>& terms = node->operands[0]->operands;
    const size_t one = std::ranges::find(terms, real(node->type, 1)) - terms.begin();
    if (one < terms.size()) power = terms[1 - one];
  }
  return power && is_apply(power, Op::exp) ? power->operands[0] : nullptr;
}

/// As `max(x, 0) + log1p(exp(-|x|))`, whose logarithm is a polynomial with no branch: the minimax fit of
/// log1p(u) / u on [0, 1], within 2 ulp. It is still infinite where `exp(x)` is.
Expr short_softplus(const Expr& x, const Rule& form_of_power) {
  constexpr auto kCoefficients = std::to_array({0.0053648166, -0.030065764, 0.07920449, -0.13753799,
                                                0.19153653, -0.24857163, 0.33321324, -0.49999648, 1.0});
  constexpr double kLargestExponent = 0x1.62e42ep6;
  const auto number = [&](double value) { return real(x->type, value); };
  const Expr power = compute(Op::exp, {compute(Op::negate, {size_of(x)})});
  const Expr decay = form_of_power(power);
  Expr sum;
  for (const double coefficient : kCoefficients)
    sum = sum ? multiply_add(sum, decay, number(coefficient)) : number(coefficient);
  const Expr ramp = select(compute(Op::less, {number(kLargestExponent), x}), number(HUGE_VAL),
                           compute(Op::max, {x, number(0)}));
  return multiply_add(sum, decay, ramp);
}

Expr shortened(const Expr& expr, const Rule& form_of_power) {
  return rewrite(shorten_math(expr), [&](const Expr& node) -> Expr {
    if (const Expr x = argument_of_softplus(node);
        x && x->type == Type::float32 && !dsl::collect({x}, Kind::symbol).empty())
      return short_softplus(rounded(x), form_of_power);
    const bool is_exact = is_apply(node, Op::exact_div) && node->type == Type::float32;
    const double divisor = is_exact ? as_real(node->operands[1]).value_or(0) : 0;
    if (!(divisor >= 0x1p-30 && divisor <= 0x1p30)) return nullptr;
    if (std::exp2(std::ilogb(divisor)) == divisor)
      return rounded(compute(Op::multiply, {node->operands[0], real(node->type, 1 / divisor)}));
    return make_apply(Op::exact_div_by_constant, node->operands);
  });
}

}  // namespace

Expr with_factors(const Expr& term, const Rule& rule) {
  return replace(term, [&](const Expr& node) -> Expr {
    if (Expr changed = rule(node)) return changed;
    if (is_quotient(node)) return rebuild(node, {with_factors(node->operands[0], rule), node->operands[1]});
    if (is_apply(node, Op::unless_gap))
      return rebuild(node, {node->operands[0], with_factors(node->operands[1], rule)});
    if (is_apply(node, Op::select))
      return select(node->operands[0], with_factors(node->operands[1], rule),
                    with_factors(node->operands[2], rule));
    return is_apply(node, Op::multiply) || is_apply(node, Op::rounded) || is_apply(node, Op::negate) ? nullptr
                                                                                                     : node;
  });
}

void take_quick_functions(const Flow& flow, Sweep& sweep) {
  if (sweep.has_limbs()) return;
  const auto is_running = [](const Expr& node) {
    return (is_apply(node, Op::exp) || is_apply(node, Op::exp2)) && depends_on_members(node);
  };
  const auto is_any = [](const Expr& /*node*/) { return true; };
  Expr& stored = sweep.outputs.front().value;
  const Tensor& tensor = flow.tensors[sweep.outputs.front().tensor];
  if (const std::optional<Type> type = rounding_of(stored); type && !sweep.reduces() && !tensor.slot)
    stored =
        cast(stored->type, cast(*type, with_quick_factors(sweep, stored->operands[0]->operands[0], is_any)));
  if (tensor.slot && dsl::is_floating(tensor.type) && dsl::size_in_bytes(tensor.type) == kNarrowBytes)
    stored = with_forms(
        stored, [](const Expr& node) { return !depends_on_members(node); }, whole_range_form, Reach::factors);
  if (!sweep.summed.empty() && dsl::size_in_bytes(tensor.type) == kNarrowBytes)
    sweep.members.front().term = with_quick_factors(sweep, sweep.members.front().term, is_any);
  for (Mix& mix : sweep.mixes) {
    // A function that a member needs in full is not computed a second time for the weight.
    std::vector<Expr> needed;
    for (const Member& member : sweep.members)
      needed = joined(needed, dsl::collect({member.term}, Kind::apply));
    Expr& weight = mix.product.left.value;
    if (rounding_of(weight)) weight = Expr(weight->operands[0]->operands[0]);
    weight = with_quick_factors(sweep, weight, [&](const Expr& node) {
      return is_running(node) || std::ranges::count(needed, node) == 0;
    });
    mix.repair = with_quick_factors(sweep, mix.repair, is_running);
  }
  for (Member& member : sweep.members)
    member = {member.op, with_quick_factors(sweep, member.term, is_running),
              with_quick_factors(sweep, member.repair, is_running)};
}

Expr in_short_forms(const Expr& expr) { return shortened(expr, std::identity()); }

Expr term_in_short_forms(const Sweep& sweep, const Member& member) {
  if (member.op != Op::add || sweep.has_limbs()) return in_short_forms(member.term);
  return shortened(member.term, whole_range_form);
}

Expr with_short_exponents(const Expr& weight) {
  const bool seeks_ties = std::ranges::any_of(dsl::collect({weight}, Kind::apply), [](const Expr& node) {
    return is_comparison(node) && dsl::is_floating(node->operands[0]->type) &&
           !dsl::collect({node}, Kind::read).empty();
  });
  return rewrite(weight, [&](const Expr& node) -> Expr {
    if (!seeks_ties && is_apply(node, Op::exact_div_by_constant) && node->operands[0]->kind == Kind::symbol)
      return by_two_parts(node);
    return is_apply(node, Op::approximate_exp2) ? rebuild(node, {with_short_quotients(node->operands[0])})
                                                : nullptr;
  });
}

}  // namespace tc::schedule::sweeps
