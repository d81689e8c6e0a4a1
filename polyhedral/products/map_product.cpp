#include "polyhedral/products/map_product.h"

#include <fmt/core.h>

#include <algorithm>

#include "polyhedral/algebra/rewrite.h"
#include "polyhedral/algebra/simplify.h"
#include "polyhedral/cascade/map_cascade.h"
#include "polyhedral/cost/traffic.h"
#include "polyhedral/products/factoring.h"
#include "polyhedral/products/map_by_fourier.h"
#include "polyhedral/products/map_matrix_product.h"
#include "polyhedral/products/recheck.h"

namespace tc::polyhedral {
namespace {

using products::Factoring;
using products::Product;

/// Summing as written may take years, and only tells a NaN from an infinity or undoes an overflow. So it is
/// done only where it takes under a second even for all results.
bool needs_recheck(const Product& product) {
  return dsl::is_floating(product.type()) && product.point_count() <= 0x1p38 &&
         points_of(product.reduced) <= 0x1p22;
}

Parts map_steps(Context& context, const Stage& stage, const Product& product, const Factoring& factoring) {
  std::vector<Expr> values = factoring.factors;
  const auto sum_of = [&](const Factoring::Step& step) {
    std::vector<Expr> operands(step.operands.size());
    std::ranges::transform(step.operands, operands.begin(),
                           [&](size_t position) { return values[position]; });
    return reduce_over(Op::add, step.summed, fold(Op::multiply, operands));
  };
  std::vector<Stage> stages;
  const auto store = [&](const Factoring::Step& step) {
    stages.push_back(products::tabulate(context, stage.tensor, fmt::format("step{}", stages.size()),
                                        step.kept, sum_of(step)));
    values.push_back(read_of(context.flow, stages.back().tensor, step.kept));
  };
  std::for_each(factoring.steps.begin(), factoring.steps.end() - 1, store);
  const Factoring::Step& last = factoring.steps.back();
  const std::vector<Stage> all =
      products::joined(stages, std::vector{with_total(stage, product, product.scaled(sum_of(last)))});
  if (!needs_recheck(product)) {
    context.enter_phase(stage.tensor, "last");
    return map_together_or_apart(context, all);
  }
  if (Parts parts = last.summed.empty() ? Parts{} : map_cascade(context, all, &stage); !parts.empty())
    return parts;
  store(last);
  Parts parts;
  for (const Stage& step : stages) parts = products::joined(std::move(parts), map_stage(context, step));
  parts.push_back(map_rechecked(context, stage, product, product.scaled(values.back())));
  return parts;
}

Parts map_factored(Context& context, const Stage& stage, const Product& product) {
  const std::optional<Factoring> factoring = find_factoring(context, product);
  if (!factoring) return {};
  const double written_us = products::generated_us(
      product.point_count() * static_cast<double>(factoring->factors.size()) / 2, product.type());
  const double factored_us = factoring->estimate_us + kLaunchMicroseconds;
  constexpr double kHopeless = 1000;
  if (written_us < kHopeless * factored_us &&
      !context.pick_flag(stage.tensor, "factor", factored_us < written_us))
    return {};
  context.notes.push_back(fmt::format("{} is factored into {} contractions", context.name_of(stage.tensor),
                                      factoring->steps.size()));
  return map_steps(context, stage, product, *factoring);
}

/// Moves the conditions on a whole term into its two factors, as zeros. They are then tested once per element
/// of a factor and not once per term, and the sum is a plain contraction.
Parts map_padded(Context& context, const Stage& stage, const Product& product) {
  constexpr double kLeastLength = 32;
  constexpr double kLargeProduct = 1 << 24;
  if (product.factors.size() > 1) return {};
  std::vector<Expr> numbers;
  std::vector<Expr> conditions;
  for (const Expr& part : products::unmasked(product.factors))
    (part->type == Type::boolean ? conditions : numbers).push_back(part);

  numbers = products::merge_factors(std::move(numbers));
  if (numbers.size() != 2) return {};
  std::vector<Expr> factors;
  for (const Expr& number : numbers) {
    const auto fits = [&](const Expr& condition) {
      return std::ranges::includes(number->variables, condition->variables);
    };
    std::vector<Expr> parts{number};
    std::ranges::copy_if(conditions, std::back_inserter(parts), fits);
    std::erase_if(conditions, fits);
    factors.push_back(products::masked_product(parts, product.type()));
  }
  const bool pays = points_of(product.reduced) >= kLeastLength && product.point_count() >= kLargeProduct &&
                    std::ranges::none_of(numbers, [&](const Expr& number) {
                      return unused_by(number, product.indices).empty();
                    });
  if (!conditions.empty() || !context.pick_flag(stage.tensor, "pad_factors", pays)) return {};
  const Stage totals = products::tabulate(context, stage.tensor, "padded", product.indices,
                                          reduce_over(Op::add, product.reduced, fold(Op::multiply, factors)));
  Parts parts = map_stage(context, totals);
  parts.push_back(map_rechecked(context, stage, product,
                                product.scaled(read_of(context.flow, totals.tensor, product.indices))));
  return parts;
}

}  // namespace

Parts map_product(Context& context, const Stage& stage) {
  const std::optional<Product> product = products::find_product(context, stage);
  if (!product) return {};
  for (const auto map : {map_factored, products::map_by_fourier, map_padded, products::map_matrix_product}) {
    if (Parts parts = map(context, stage, *product); !parts.empty()) return parts;
  }
  return {};
}

}  // namespace tc::polyhedral
