#include "dsl/chain_rule.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <unordered_map>

#include "dsl/derivative.h"
#include "dsl/guard.h"
#include "dsl/op_table.h"
#include "dsl/rewriter.h"
#include "tc/error.h"

namespace tc::dsl {
namespace {

bool is_number(const Expr& expr, double number) {
  return expr->kind == Kind::constant && expr->value == Scalar(number);
}

Expr conjunction(const std::vector<Expr>& conditions) {
  return std::accumulate(conditions.begin(), conditions.end(), make_boolean(true), make_both);
}

/// Answers `may_be_infinite` for many expressions that share their parts.
class Infinities {
 public:
  explicit Infinities(const NodeTest& masked) : masked_(masked) {}

  bool operator()(const Expr& expr) {
    if (!is_floating(expr->type)) return false;
    if (expr->kind == Kind::constant) return std::isinf(std::get<double>(expr->value));
    if (expr->kind != Kind::apply) return masked_ && masked_(expr);
    if (const auto known = known_.find(expr); known != known_.end()) return known->second;
    const bool is_infinite =
        applies(expr, trait::kOperator) && std::ranges::any_of(expr->operands, std::ref(*this));
    return known_[expr] = is_infinite;
  }

 private:
  const NodeTest& masked_;
  std::unordered_map<Expr, bool> known_;
};

/// The sign joins a constant factor, if there is one, and so leaves a product that a sum can fuse.
Expr negated(const Expr& value) {
  if (!is_apply(value, Op::multiply) || !is_apply(value->operands[0], Op::multiply) ||
      value->operands[0]->operands[1]->kind != Kind::constant)
    return make_apply(Op::negate, {value});
  const std::vector<Expr>& scaled = value->operands[0]->operands;
  const Expr factor = make_constant(scaled[1]->type, -std::get<double>(scaled[1]->value));
  return make_apply(Op::multiply, {make_apply(Op::multiply, {scaled[0], factor}), value->operands[1]});
}

/// `adjoint` times `slope`. Where a choice makes the slope 0, there is no gradient.
std::optional<Adjoint> times(Adjoint adjoint, Expr slope, const NodeTest& is_infinite) {
  while (is_apply(slope, Op::select) &&
         (is_number(slope->operands[1], 0) || is_number(slope->operands[2], 0))) {
    const bool is_first = is_number(slope->operands[2], 0);
    const Expr& test = slope->operands[0];
    adjoint.conditions.push_back(is_first ? test : make_apply(Op::logical_not, {test}));
    slope = Expr(slope->operands[is_first ? 1 : 2]);
  }
  if (is_number(slope, 0)) return std::nullopt;
  Expr& value = adjoint.value;
  if (value->type != held_type(slope->type)) value = make_cast(held_type(slope->type), value);
  if (is_number(slope, -1)) {
    value = negated(value);
  } else if (is_apply(slope, Op::divide) && is_number(slope->operands[0], 1)) {
    value = make_apply(Op::divide, {value, slope->operands[1]});
  } else if (!is_number(slope, 1)) {
    const Expr product = make_apply(Op::multiply, {value, slope});
    value = is_infinite(slope) ? make_apply(Op::unless_gap, {value, product}) : product;
  }
  return adjoint;
}

/// Whether `other` comes from the first arm of a choice, and `one` from the second.
bool is_opposite(const Adjoint& one, const Adjoint& other) {
  return other.conditions.size() == 1 &&
         one.conditions == std::vector{make_apply(Op::logical_not, other.conditions)};
}

/// The conditions that both have stay outside the sum.
Adjoint plus(Adjoint left, Adjoint right) {
  Adjoint sum;
  for (const Expr& condition : std::vector(left.conditions)) {
    if (std::erase(right.conditions, condition) == 0) continue;
    std::erase(left.conditions, condition);
    sum.conditions.push_back(condition);
  }
  if (is_opposite(left, right)) std::swap(left, right);
  if (is_opposite(right, left)) {
    sum.value = make_apply(Op::select, {left.conditions.front(), left.value, right.value});
    return sum;
  }
  if (!left.conditions.empty() && !right.conditions.empty())
    sum.conditions.push_back(make_either(conjunction(left.conditions), conjunction(right.conditions)));
  sum.value = make_apply(Op::add, {left.or_zero(), right.or_zero()});
  return sum;
}

}  // namespace

Expr Adjoint::or_zero() const {
  if (conditions.empty()) return value;
  return make_apply(Op::select, {conjunction(conditions), value, make_constant(value->type, 0.0)});
}

std::vector<Reached> pull_back(const Expr& root, Adjoint seed, const NodeTest& varies, const NodeTest& stops,
                               const NodeTest& masked) {
  Infinities infinities(masked);
  std::vector<Expr> varying;
  std::unordered_map<Expr, std::optional<Adjoint>> adjoints;
  const auto is_varying = [&](const Expr& node) { return adjoints.contains(node); };
  visit({root}, [&](const Expr& node) {
    if (!is_floating(node->type) || node->kind == Kind::constant) return;
    if (node->kind == Kind::apply ? std::ranges::none_of(node->operands, is_varying) : !varies(node)) return;
    varying.push_back(node);
    adjoints[node];
  });
  if (is_varying(root)) adjoints[root] = std::move(seed);

  std::vector<Reached> reached;
  for (auto node = varying.rbegin(); node != varying.rend(); ++node) {
    const std::optional<Adjoint>& adjoint = adjoints.at(*node);
    if (!adjoint) continue;
    if ((*node)->kind != Kind::apply || (stops && stops(*node))) {
      reached.push_back({*node, *adjoint});
      continue;
    }
    const std::optional<std::vector<Expr>> slopes = partials_of(*node);
    if (!slopes) throw ProgramError(fmt::format("`{}` has no derivative", info_of((*node)->op).name));
    // The two parts of a square are one product, which a sum can then take in one instruction.
    const bool is_square = is_apply(*node, Op::multiply) && (*node)->operands[0] == (*node)->operands[1];
    Adjoint own = *adjoint;
    if (is_square) own = *times(own, make_constant(held_type((*node)->type), 2.0), std::ref(infinities));
    for (size_t k = is_square ? 1 : 0; k < slopes->size(); ++k) {
      const auto total = adjoints.find((*node)->operands[k]);
      if (total == adjoints.end()) continue;
      if (const std::optional<Adjoint> part = times(own, (*slopes)[k], std::ref(infinities)))
        total->second = total->second ? plus(*total->second, *part) : *part;
    }
  }
  return reached;
}

bool may_be_infinite(const Expr& expr, const NodeTest& masked) { return Infinities(masked)(expr); }

Expr without_slopes(const Expr& expr) {
  return Rewriter([](const Expr& node) { return is_apply(node, Op::with_slope) ? node->operands[0] : node; })(
      expr);
}

}  // namespace tc::dsl
