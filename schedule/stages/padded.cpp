#include "schedule/stages/padded.h"

#include <fmt/core.h>

#include <algorithm>

#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "transform/products/guards.h"

namespace tc::schedule {

OrDeclined<Stage> pad_factors(Context& context, const Stage& stage, const Product& product) {
  constexpr double kLeastLength = 32;
  constexpr double kLargeProduct = 1 << 24;
  if (product.factors.size() > 1) return Declined::unrelated();
  std::vector<Expr> numbers;
  std::vector<Expr> conditions;
  for (const Expr& part : unmasked(product.factors))
    (part->type == Type::boolean ? conditions : numbers).push_back(part);

  if (conditions.empty() || numbers.size() < 2) return Declined::unrelated();
  numbers = merge_factors(std::move(numbers));
  if (numbers.size() != 2) return Declined("the term under its condition is not a product of two matrices");
  std::vector<Expr> factors;
  for (const Expr& number : numbers) {
    const auto fits = [&](const Expr& condition) {
      return std::ranges::includes(number->variables, condition->variables);
    };
    std::vector<Expr> parts{number};
    std::ranges::copy_if(conditions, std::back_inserter(parts), fits);
    std::erase_if(conditions, fits);
    factors.push_back(masked_product(parts, product.type()));
  }
  if (!conditions.empty()) return Declined("a condition depends on indices that no one factor has");
  const bool is_large = points_of(product.reduced) >= kLeastLength && product.point_count() >= kLargeProduct;
  const bool has_reuse = std::ranges::none_of(
      numbers, [&](const Expr& number) { return unused_by(number, product.indices).empty(); });
  if (!context.pick_flag(stage.tensor, "pad_factors", is_large && has_reuse)) {
    return turned_off(
        context, stage.tensor, "pad_factors",
        has_reuse ? fmt::format("it is too small: that pays from {:.0f} terms, {:.0f} for each result",
                                kLargeProduct, kLeastLength)
                  : "one factor differs for every result");
  }
  const Expr sum = reduce_over(Op::add, product.reduced, fold(Op::multiply, factors));
  Stage padded = with_total(stage, product, guarded(context.flow, product, product.scaled(sum)));
  padded.value = name_bound_variables(padded.value);
  context.enter_phase(stage.tensor, "padded");
  return padded;
}

}  // namespace tc::schedule
