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

Parts map_factored(Context& context, const Stage& stage, const Product& product) {
  const std::optional<Factoring> factoring = find_factoring(context, product);
  if (!factoring) return {};
  const double written_us = products::generated_us(
      product.point_count() * static_cast<double>(factoring->factors.size()) / 2, product.type());
  if (!context.pick_flag(stage.tensor, "factor", factoring->estimate_us + kLaunchMicroseconds < written_us))
    return {};
  context.notes.push_back(fmt::format("{} is factored into {} contractions", context.name_of(stage.tensor),
                                      factoring->steps.size()));
  std::vector<Expr> values = factoring->factors;
  std::vector<Stage> stages;
  Expr sum;
  for (const Factoring::Step& step : factoring->steps) {
    std::vector<Expr> operands(step.operands.size());
    std::ranges::transform(step.operands, operands.begin(),
                           [&](size_t position) { return values[position]; });
    sum = reduce_over(Op::add, step.summed, fold(Op::multiply, operands));
    stages.push_back(
        products::tabulate(context, stage.tensor, fmt::format("step{}", stages.size()), step.kept, sum));
    values.push_back(read_of(context.flow, stages.back().tensor, step.kept));
  }
  std::vector<Stage> joint(stages.begin(), stages.end() - 1);
  joint.push_back(with_total(stage, product, product.scaled(sum)));
  if (Parts parts = sum->kind == Kind::reduce ? map_cascade(context, joint, &stage) : Parts{}; !parts.empty())
    return parts;
  Parts parts;
  for (const Stage& step : stages) parts = products::joined(std::move(parts), map_stage(context, step));
  parts.push_back(map_rechecked(context, stage, product, product.scaled(values.back())));
  return parts;
}

}  // namespace

Parts map_product(Context& context, const Stage& stage) {
  const std::optional<Product> product = products::find_product(context, stage);
  if (!product) return {};
  for (const auto map : {map_factored, products::map_by_fourier, products::map_matrix_product}) {
    if (Parts parts = map(context, stage, *product); !parts.empty()) return parts;
  }
  return {};
}

}  // namespace tc::polyhedral
