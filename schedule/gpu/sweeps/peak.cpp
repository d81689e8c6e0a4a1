#include "schedule/gpu/sweeps/peak.h"

#include <algorithm>

#include "dsl/algebra/floating.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"

namespace tc::schedule::sweeps {
namespace {

using dsl::is_apply;

Expr unwrapped(const Expr& expr) { return is_apply(expr, Op::rounded) ? unwrapped(expr->operands[0]) : expr; }

/// A value as `f(x)`.
struct Peeled {
  Expr x;
  Expr f;      ///< Of the base.
  Expr scale;  ///< By about which it multiplies.
};

/// A mask moves under `f`, which leaves `-INFINITY` as it is.
Peeled peel(const Expr& value, const Expr& base, const std::vector<Expr>& units) {
  const Expr nothing = identity(Op::max, Type::float32);
  const auto is_positive = [&](const Expr& factor) {
    const double constant = as_real(factor).value_or(0);
    return (constant >= 0x1p-60 && constant <= 0x1p60) || std::ranges::count(units, factor) > 0;
  };
  std::vector<Expr> operands = value->operands;
  std::optional<size_t> inner;
  if (is_apply(value, Op::rounded) || is_apply(value, Op::exact_div_by_constant)) inner = 0;
  if (is_apply(value, Op::multiply) && (is_positive(operands[0]) || is_positive(operands[1])))
    inner = is_positive(operands[1]) ? 0 : 1;
  if (is_apply(value, Op::select) && (operands[1] == nothing || operands[2] == nothing))
    inner = operands[2] == nothing ? 1 : 2;
  if (!inner) return {value, base, real(Type::float32, 1)};
  Peeled peeled = peel(operands[*inner], base, units);
  if (value->op == Op::select) {
    operands[*inner] = peeled.x;
    peeled.x = rebuild(value, operands);
    return peeled;
  }
  if (value->op != Op::rounded)
    peeled.scale =
        compute(value->op == Op::multiply ? Op::multiply : Op::divide, {peeled.scale, operands[1 - *inner]});
  operands[*inner] = peeled.f;
  peeled.f = rebuild(value, operands);
  return peeled;
}

}  // namespace

bool tells_of(const Peak& peak, const Expr& symbol) {
  std::vector<Expr> others = peak.terms;
  others.erase(others.begin() + static_cast<ptrdiff_t>(peak.member));
  return unwrapped(peak.x) == symbol && std::ranges::count(dsl::collect(others, Kind::symbol), symbol) == 0;
}

std::optional<Peak> find_peak(const Sweep& sweep, const std::vector<Expr>& terms,
                              const std::vector<Expr>& units) {
  const auto member = std::ranges::find(sweep.members, Op::max, &Member::op);
  if (member == sweep.members.end() || member->term->type != Type::float32 ||
      depends_on_members(member->term))
    return std::nullopt;
  Peak peak{.member = static_cast<size_t>(member - sweep.members.begin()),
            .base = dsl::make_symbol("base", Type::float32),
            .scaled_base = dsl::make_symbol("scaled_base", Type::float32),
            .level = dsl::make_symbol("level", Type::float32)};
  const Expr value = unwrapped(terms[peak.member]);
  const Peeled peeled = peel(value, peak.base, units);
  peak.x = rounded(peeled.x);
  peak.top = rounded(peeled.f);
  peak.terms = replace(terms, [&](const Expr& node) -> Expr {
    if (!is_apply(node, Op::approximate_exp2)) return nullptr;
    const auto [difference, factor] = without_scale(node->operands[0]);
    if (!is_apply(difference, Op::subtract) || unwrapped(difference->operands[0]) != value ||
        !used_by(difference->operands[1], sweep.columns).empty() ||
        !dsl::collect({difference->operands[1]}, Kind::symbol).empty())
      return nullptr;
    peak.has_ceiling = peak.has_ceiling || is_apply(difference->operands[1], Op::min);
    const Expr k = real(Type::float32, factor);
    peak.slope = rounded(compute(Op::multiply, {peeled.scale, k}));
    const Expr offset = rounded(
        compute(Op::multiply, {compute(Op::subtract, {peak.scaled_base, difference->operands[1]}), k}));
    return make_apply(Op::approximate_exp2, {multiply_add(peak.level, peak.slope, offset)});
  });
  return peak;
}

}  // namespace tc::schedule::sweeps
