#include "transform/numerics/one_value.h"

#include <algorithm>
#include <boost/container_hash/hash.hpp>
#include <map>
#include <set>
#include <unordered_map>

#include "dsl/algebra/floating.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "dsl/op_table.h"
#include "transform/numerics/short_math.h"

namespace tc::transform {
namespace {

bool is_product(const Expr& expr) {
  return dsl::is_apply(expr, Op::multiply) && dsl::is_floating(expr->type);
}

/// The ways in which products are used. A spelling is a hash of an expression without its subscripts.
class ProductUses {
 public:
  void add(const Stage& stage) {
    dsl::visit(expressions_of(stage), [&](const Expr& node) {
      spellings_.emplace(node, spelling_of(node));
      for (size_t k = 0; k < node->operands.size(); ++k) add_use(node->operands[k], spellings_.at(node) + k);
    });
    add_use(stage.value, stage.tensor);
  }

  [[nodiscard]] bool is_shared(const Expr& node) const {
    return is_product(node) && uses_.contains(spellings_.at(node)) &&
           uses_.at(spellings_.at(node)).size() > 1;
  }

 private:
  void add_use(const Expr& node, size_t user) {
    if (is_product(node)) uses_[spellings_.at(node)].insert(user);
  }

  [[nodiscard]] size_t spelling_of(const Expr& node) const {
    if (node->type == Type::int64) return 0;
    if (node->kind == Kind::constant) return node->hash;
    std::vector<size_t> operands;
    for (const Expr& operand : node->operands) operands.push_back(spellings_.at(operand));
    if (is_product(node)) std::ranges::sort(operands);
    return boost::hash_value(std::tie(node->kind, node->op, node->id, operands));
  }

  std::unordered_map<Expr, size_t> spellings_;
  std::map<size_t, std::set<size_t>> uses_;
};

Expr with_shared_products_rounded(const Expr& expr, const ProductUses& uses) {
  std::unordered_map<Expr, Expr> done;
  const auto taken = [&](const Expr& node) {
    return uses.is_shared(node) ? rounded(done.at(node)) : done.at(node);
  };
  dsl::visit({expr}, [&](const Expr& node) {
    // A product that is inlined, negated or selected may yet meet a sum.
    const bool may_fuse =
        applies(node, dsl::trait::kOperator) && node->op != Op::multiply && node->op != Op::divide;
    std::vector<Expr> operands;
    for (const Expr& operand : node->operands)
      operands.push_back(may_fuse ? taken(operand) : done.at(operand));
    done.emplace(node, operands == node->operands ? node : rebuild(node, std::move(operands)));
  });
  return taken(expr);
}

/// A copy may meet a constant where another does not, and must not then take a shorter way.
Expr with_opaque_operands(const Expr& node) {
  if (!applies(node, dsl::trait::kApproximate) || !dsl::is_floating(node->type)) return nullptr;
  std::vector<Expr> operands = node->operands;
  for (Expr& operand : operands) operand = dsl::is_floating(operand->type) ? rounded(operand) : operand;
  return dsl::with_operands(node, std::move(operands));
}

Expr with_fixed_rounding(const Expr& node) {
  if (is_product(node)) return rounded(node);
  if (is_apply(node, Op::rounded)) return rounded(node->operands[0]);
  const bool sums_products = node->kind == Kind::reduce && node->op == Op::add &&
                             is_apply(node->operands.back(), Op::rounded) &&
                             is_product(node->operands.back()->operands[0]);
  return sums_products ? reduce_over(Op::add, bound_variables(node), node->operands.back()->operands[0])
                       : with_opaque_operands(node);
}

Expr with_unfused_exponent(const Expr& node) {
  if (!is_apply(node, Op::exp) && !is_apply(node, Op::exp2)) return nullptr;
  const Expr difference = without_scale(node->operands[0]).rest;
  if (!is_apply(difference, Op::subtract)) return nullptr;
  const Expr value = unfused(difference->operands[0]);
  const Expr& origin = difference->operands[1];
  if (value == difference->operands[0] || origin->variables.size() >= value->variables.size() ||
      dsl::collect({origin}, Kind::read).empty())
    return nullptr;
  return replace({node}, {difference}, {rebuild(difference, {value, origin})}).front();
}

}  // namespace

Expr unfused(const Expr& value) {
  if (!dsl::is_floating(value->type)) return value;
  if (dsl::is_apply(value, Op::multiply) || is_quotient(value)) return rounded(value);
  if (!dsl::is_apply(value, Op::select) && !dsl::is_apply(value, Op::negate)) return value;
  std::vector<Expr> operands = value->operands;
  std::ranges::transform(operands, operands.begin(), unfused);
  return rebuild(value, operands);
}

void round_shared_products(Flow& flow) {
  ProductUses uses;
  for (const Stage& stage : flow.stages) uses.add(stage);
  for (Stage& stage : flow.stages)
    change_expressions(stage, [&](const Expr& expr) { return with_shared_products_rounded(expr, uses); });
}

void round_shifted_exponents(Flow& flow) {
  for (Stage& stage : flow.stages)
    change_expressions(stage, [](const Expr& expr) { return rewrite(expr, with_unfused_exponent); });
}

Expr with_sums_written_out(const Expr& value) {
  return rewrite(value, [](const Expr& node) {
    return node->kind == Kind::reduce && dsl::is_floating(node->type) ? rounded(rewrite(unroll(node), fused))
                                                                      : nullptr;
  });
}

Expr settled(const Expr& value, int64_t most_terms, bool is_strict) {
  const Rule keep_long_sums = [&](const Expr& node) {
    return node->kind == Kind::reduce && count_of(bound_variables(node)).typical() > most_terms ? node
                                                                                                : nullptr;
  };
  const Expr shortened = is_strict ? value : shorten_math(value, keep_long_sums);
  ProductUses uses;
  uses.add({.value = shortened});
  return rewrite(rewrite(with_shared_products_rounded(shortened, uses), keep_long_sums, fused),
                 keep_long_sums, with_fixed_rounding);
}

}  // namespace tc::transform
