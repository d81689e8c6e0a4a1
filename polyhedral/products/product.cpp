#include "polyhedral/products/product.h"

#include <algorithm>
#include <cmath>

#include "polyhedral/algebra/linear.h"
#include "polyhedral/algebra/rewrite.h"
#include "polyhedral/algebra/simplify.h"
#include "polyhedral/cost/traffic.h"

namespace tc::polyhedral::products {
namespace {

/// Expressions share nodes, so a product written as repeated squares has more factors than text.
constexpr size_t kMostFactors = 16;

/// A floating constant that can move out of a sum without making anything overflow or vanish that matters.
std::optional<double> as_scale(const Expr& expr) {
  constexpr int kMostExponent = 30;
  if (expr->kind != Kind::constant || !dsl::is_floating(expr->type)) return std::nullopt;
  const double value = std::get<double>(expr->value);
  if (!std::isnormal(value) || std::abs(std::ilogb(value)) > kMostExponent) return std::nullopt;
  return value;
}

void add_factors(Product& product, Expr body, bool is_strict) {
  for (; !is_strict && dsl::is_apply(body, Op::divide) && as_scale(body->operands[1]);
       body = Expr(body->operands[0]))
    product.scale /= as_scale(body->operands[1]).value_or(1);
  for (const Expr& factor : multiplicands(body)) {
    product.scale *= as_scale(factor).value_or(1);
    if (!as_scale(factor)) product.factors.push_back(factor);
  }
}

}  // namespace

double Product::point_count() const { return points_of(indices) * points_of(reduced); }

Expr Product::scaled(const Expr& sum) const {
  return scale == 1 ? sum
                    : compute(Op::multiply, {sum, cast(type(), dsl::make_constant(Type::float64, scale))});
}

std::vector<Expr> multiplicands(const Expr& expr) {
  std::vector<Expr> found = {expr};
  for (size_t k = 0; k < found.size() && found.size() < kMostFactors;) {
    if (const Expr node = found[k]; dsl::is_apply(node, Op::multiply)) {
      found[k] = node->operands[0];
      found.push_back(node->operands[1]);
    } else {
      ++k;
    }
  }
  return found;
}

std::vector<Expr> unmasked(const std::vector<Expr>& factors) {
  std::vector<Expr> parts;
  for (const Expr& factor : factors) {
    parts = is_zero_padded(factor)
                ? joined(std::move(parts), conjuncts(factor->operands[0]), multiplicands(factor->operands[1]))
                : joined(std::move(parts), std::vector{factor});
  }
  return parts;
}

Expr masked_product(const std::vector<Expr>& parts, Type type) {
  std::vector<Expr> conditions;
  std::vector<Expr> numbers;
  for (const Expr& part : parts) (part->type == Type::boolean ? conditions : numbers).push_back(part);
  return select(all_of(conditions), numbers.empty() ? cast(type, integer(1)) : fold(Op::multiply, numbers),
                identity(Op::add, type));
}

std::optional<double> multiple_of(const Expr& base, const Expr& term, bool is_strict) {
  Product product;
  add_factors(product, term, is_strict);
  if (product.factors.size() != 1 || product.factors.front() != base) return std::nullopt;
  return as_scale(dsl::make_constant(Type::float64, product.scale));
}

std::optional<Product> find_product(const Context& context, const Stage& stage) {
  std::vector<Expr> sums = free_reductions({stage.value});
  std::erase_if(sums, [](const Expr& sum) {
    return sum->op != Op::add || !dsl::collect({sum->operands.back()}, Kind::reduce).empty();
  });
  if (sums.empty()) return std::nullopt;
  Product product{std::ranges::max(sums, {}, [&](const Expr& sum) {
    return points_of(used_by(sum, stage.indices)) * points_of(bound_variables(sum));
  })};
  product.indices = in_memory_order(access_of(context.flow, stage.tensor, stage.indices),
                                    used_by(product.reduction, stage.indices));
  int id = std::max(unused_variable_id({stage.value}), unused_variable_id(stage.indices));
  const Variables bound = bound_variables(product.reduction);
  std::vector<Expr> shifted;
  for (const Expr& variable : bound) {
    product.reduced.push_back(dsl::make_variable(id++, {0, variable->bounds.size() - 1}));
    shifted.push_back(plus(product.reduced.back(), variable->bounds.min));
  }
  add_factors(product, substitute(product.reduction->operands.back(), bound, shifted),
              context.target.is_strict);
  if (product.factors.empty() || !as_scale(dsl::make_constant(Type::float64, product.scale)))
    return std::nullopt;
  return product;
}

std::vector<Expr> merge_factors(std::vector<Expr> factors) {
  std::ranges::stable_sort(factors, {}, [](const Expr& factor) { return factor->variables.size(); });
  for (auto factor = factors.begin(); factor != factors.end();) {
    const auto host = std::find_if(factor + 1, factors.end(), [&](const Expr& other) {
      return std::ranges::includes(other->variables, (*factor)->variables);
    });
    if (host == factors.end()) {
      ++factor;
      continue;
    }
    *host = compute(Op::multiply, {*host, *factor});
    factor = factors.erase(factor);
  }
  return factors;
}

Stage tabulate(Context& context, TensorId parent, const std::string& role, const Variables& variables,
               const Expr& value) {
  const Shape shape = extents_of(variables);
  const Variables indices = element_variables(shape);
  return {context.derive_temporary(parent, role, value->type, shape), indices,
          name_bound_variables(substitute(value, variables, indices))};
}

Stage with_total(Stage stage, const Product& product, const Expr& total) {
  stage.value =
      replace(stage.value, [&](const Expr& node) { return node == product.reduction ? total : nullptr; });
  return stage;
}

double generated_us(double points, Type type) {
  constexpr double kUsefulShare = 0.75;
  return kLaunchMicroseconds +
         points * dsl::size_in_bytes(type) / sizeof(float) / (kUsefulShare * kInstructionsPerMicrosecond);
}

}  // namespace tc::polyhedral::products
