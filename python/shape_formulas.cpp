#include "python/shape_formulas.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "dsl/op_table.h"

namespace tc::python {
namespace {

/// A slot, its dimension or none for a scalar's value, and the number of the symbol there.
using Place = std::tuple<size_t, std::optional<size_t>, size_t>;

/// An extent of 0 or 1 may change what broadcasts, so it stays a constant.
api::Pattern pattern_for(const api::CallNumbers& call, const std::vector<size_t>& fixed,
                         const std::vector<Place>& places, int64_t most) {
  api::Pattern pattern{call, {}, std::vector<api::Pattern::Rule>(call.numbers.size()), true};
  for (const auto& [slot, dimension, symbol] : places) {
    pattern.sizes.resize(std::max(pattern.sizes.size(), symbol + 1), {.bounds = {-most, most}});
    if (dimension ? call.rank_in(slot) == 0 : std::ranges::count(fixed, slot) == 0) continue;
    const size_t position = dimension ? call.extent_position(slot, *dimension) : slot;
    const int64_t value = call.numbers[position];
    api::Pattern::Size& size = pattern.sizes[symbol];
    size.position = position;
    size.name = std::to_string(symbol);
    if (dimension) size.bounds = value < 2 ? dsl::Interval{value, value} : dsl::Interval{2, most};
    size.bounds = {std::min(size.bounds.min, value), std::max(size.bounds.max, value)};
    pattern.rules[position] = api::Pattern::OfSize{symbol};
  }
  return pattern;
}

nb::object tree_of(const dsl::Expr& formula) {
  if (formula->kind == dsl::Kind::constant) return nb::int_(formula->typical);
  if (formula->kind == dsl::Kind::size) return nb::make_tuple("size", formula->id);
  nb::list operands;
  for (const dsl::Expr& operand : formula->operands) operands.append(tree_of(operand));
  if (formula->kind == dsl::Kind::linear)
    return nb::make_tuple("linear", operands, formula->coefficients, std::get<int64_t>(formula->value));
  return nb::make_tuple(std::string(dsl::info_of(formula->op).name).c_str(), operands);
}

nb::object shape_formulas(const Call& self, const std::vector<Place>& places, int64_t most) {
  api::Definition& definition = self.function().definition();
  const api::Call call = self.arguments();
  api::Pattern pattern;
  api::Problem problem;
  {
    const ReleasedGil released;
    const std::vector<int> fixed = self.exact_problem().graph.fixed_parameters;
    pattern = pattern_for(definition.numbers_of(call), {fixed.begin(), fixed.end()}, places, most);
    problem = definition.pose(call, &pattern);
  }
  nb::list bounds;
  nb::list conditions;
  nb::list shapes;
  for (const api::Pattern::Size& size : pattern.sizes)
    bounds.append(size.name.empty() ? nb::none()
                                    : nb::object(nb::make_tuple(size.bounds.min, size.bounds.max)));
  for (const dsl::Expr& condition : problem.assumptions) conditions.append(tree_of(condition));
  for (const dsl::Output& output : problem.graph.outputs) {
    nb::list shape;
    for (const dsl::Extent& extent : as_passed(problem.graph, output).shape)
      shape.append(tree_of(extent.value()));
    shapes.append(shape);
  }
  return nb::make_tuple(bounds, conditions, shapes);
}

}  // namespace

void bind_shape_formulas(nb::class_<Call, Arguments>& call) { call.def("shape_formulas", shape_formulas); }

}  // namespace tc::python
