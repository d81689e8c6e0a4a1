#include "polyhedral/dataflow/preimage.h"

#include <algorithm>
#include <optional>

#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "dsl/ends.h"
#include "polyhedral/dataflow/flow.h"
#include "polyhedral/sets/index_space.h"
#include "polyhedral/sets/questions.h"
#include "polyhedral/sets/watchdog.h"

namespace tc::polyhedral {
namespace {

Expr from_zero(const Expr& expr) { return plus(expr, -ends_of(expr).min); }

void add_variable(Preimage& preimage, const Expr& coordinate, size_t rank) {
  preimage.variables.push_back(
      dsl::make_variable(static_cast<int>(rank + preimage.variables.size()), {0, ends_of(coordinate).max}));
  preimage.coordinates.push_back(coordinate);
}

/// A subscript that is `stride * place + tap` and an origin. The two are positions among the region's
/// indices.
struct Window {
  size_t tap = 0;
  size_t place = 0;
  Extent stride;
};

/// If the taps leave no gaps.
std::optional<Window> window_of(const dsl::Region& region, const Expr& subscript) {
  std::vector<Expr> used = used_by(subscript, region.indices);
  if (used.size() != 2 || !is_true(region.condition)) return std::nullopt;
  if (slope_of(subscript, used[0]) != 1) std::swap(used[0], used[1]);
  const Extent stride = slope_of(subscript, used[1]);
  const int64_t taps = extent_of(used[0]).typical();
  if (stride == 1 || !is_surely_at_most(1, stride) ||
      subscript != plus(plus(times(used[1], stride), used[0]), origin_of(subscript)) ||
      taps < stride.typical() || taps / stride.typical() > extent_of(used[1]).typical() ||
      !decide_at_most(stride, extent_of(used[0])))
    return std::nullopt;
  const auto position_of = [&](const Expr& index) {
    return static_cast<size_t>(std::ranges::find(region.indices, index) - region.indices.begin());
  };
  return Window{position_of(used[0]), position_of(used[1]), stride};
}

/// Sets the two indices of a window. The element gives the tap's remainder, and a new variable its quotient.
bool invert_window(Preimage& preimage, const dsl::Region& region, const Expr& subscript, const Expr& element,
                   size_t rank) {
  const std::optional<Window> window = window_of(region, subscript);
  if (!window || preimage.indices[window->tap] || preimage.indices[window->place]) return false;
  const Extent& stride = window->stride;
  const Expr& tap = region.indices[window->tap];
  const Expr position = plus(element, -ends_of(subscript).min);
  const bool overlaps = !is_surely_at_most(extent_of(tap), stride);
  if (overlaps) add_variable(preimage, floor_divide(from_zero(tap), stride), rank);
  const Expr quotient = overlaps ? preimage.variables.back() : integer(0);
  for (const auto& [k, value] :
       {std::pair(window->tap, plus(times(quotient, stride), floor_modulo(position, stride))),
        std::pair(window->place, minus(floor_divide(position, stride), quotient))}) {
    preimage.indices[k] = plus(value, range_of(region.indices[k]).min);
    preimage.is_point = all_of({preimage.is_point, in_range(value, extent_of(region.indices[k]))});
  }
  return true;
}

/// A subscript that is `(slope * index + start) / divisor + origin`, where the slope follows a size.
struct Resampling {
  Expr index;
  Extent slope;
  Extent start;
  Extent divisor = 1;
  Extent origin;

  /// The least value of the index at which the subscript is at least `element`.
  [[nodiscard]] Expr first_at(const Expr& element) const {
    const Expr least = plus(times(plus(element, -origin), divisor), slope - 1 - start);
    return compute(Op::max, {floor_divide(least, slope), integer(range_of(index).min)});
  }
};

std::optional<Resampling> resampling_of(const dsl::Region& region, const Expr& subscript) {
  const std::vector<Expr> used = used_by(subscript, region.indices);
  if (used.size() != 1 || !is_true(region.condition) || !dsl::is_affine(subscript)) return std::nullopt;
  Resampling resampling{.index = used.front(), .origin = origin_of(subscript)};
  Expr line = plus(subscript, -resampling.origin);
  if (is_apply(line, Op::divide)) {
    const std::optional<Extent> divisor = as_extent(line->operands[1]);
    if (!divisor || !is_surely_at_most(1, *divisor)) return std::nullopt;
    resampling.divisor = *divisor;
    line = Expr(line->operands[0]);
  }
  const auto bends = [](const Expr& node) { return !node->variables.empty() && node->op != Op::multiply; };
  const std::optional<Extent> start = as_extent(substitute(line, used, {integer(0)}));
  const std::optional<Extent> next = as_extent(substitute(line, used, {integer(1)}));
  if (!start || !next || std::ranges::any_of(dsl::collect({line}, Kind::apply), bends)) return std::nullopt;
  resampling.start = *start;
  resampling.slope = *next - *start;
  if (!resampling.slope.varies() || !decide_at_most(1, resampling.slope)) return std::nullopt;
  return resampling;
}

/// Sets the index of a resampling, whose size isl would pin. The points of an element are consecutive, and a
/// new variable counts them. Gives whether there are any, or null if `subscript` is no resampling.
Expr invert_resampling(Preimage& preimage, const dsl::Region& region, const Expr& subscript,
                       const Expr& element, size_t rank) {
  const std::optional<Resampling> resampling = resampling_of(region, subscript);
  if (!resampling) return nullptr;
  const Expr& index = resampling->index;
  Expr& value = preimage.indices[std::ranges::find(region.indices, index) - region.indices.begin()];
  if (value) return nullptr;
  const auto is_point = [&](const Expr& place) {
    return all_of({at_most(place, integer(range_of(index).max)),
                   compute(Op::equal, {substitute(subscript, {index}, {place}), element})});
  };
  const Expr first = resampling->first_at(element);
  value = first;
  if (!decide_at_most(resampling->divisor, resampling->slope)) {
    const Extent most = ceil_quotient(resampling->divisor, resampling->slope);
    preimage.variables.push_back(
        dsl::make_variable(static_cast<int>(rank + preimage.variables.size()), {0, most - 1}));
    preimage.coordinates.push_back(minus(index, resampling->first_at(subscript)));
    value = plus(first, preimage.variables.back());
    preimage.is_point = all_of({preimage.is_point, is_point(value)});
  }
  return is_point(first);
}

/// The common cases, without isl: each subscript is a constant, a shift or a mirror image of its own index,
/// a strided window or a resampling.
std::optional<Preimage> invert_shifts(const dsl::Region& region, const std::vector<Expr>& element) {
  Preimage preimage{.indices = std::vector<Expr>(region.indices.size()), .is_point = dsl::make_boolean(true)};
  std::vector<Expr> conditions;
  for (size_t d = 0; d < element.size(); ++d) {
    const Expr& subscript = region.subscripts[d];
    const Extent origin = origin_of(subscript);
    const Sum sum = as_sum(plus(subscript, -origin));
    const IndexRange values = ends_of(subscript);
    conditions.push_back(in_range(plus(element[d], -values.min), values.size()));
    if (sum.terms.empty() || invert_window(preimage, region, subscript, element[d], element.size())) continue;
    Expr is_hit = invert_resampling(preimage, region, subscript, element[d], element.size());
    if (!is_hit)  // It may be a mirror image.
      is_hit =
          invert_resampling(preimage, region, times(subscript, -1), times(element[d], -1), element.size());
    if (is_hit) {
      conditions.push_back(is_hit);
      continue;
    }
    const auto index = std::ranges::find(region.indices, sum.terms[0].atom);
    if (sum.terms.size() > 1 || std::abs(sum.terms[0].coefficient) != 1 || index == region.indices.end())
      return std::nullopt;
    Expr& value = preimage.indices[index - region.indices.begin()];
    if (value) return std::nullopt;
    value = times(plus(element[d], -origin), sum.terms[0].coefficient);
  }
  for (size_t k = 0; k < region.indices.size(); ++k) {
    if (preimage.indices[k]) continue;
    const IndexRange range = range_of(region.indices[k]);
    if (range.size() != 1 && dsl::uses(region.condition, region.indices[k])) return std::nullopt;
    if (range.size() != 1) add_variable(preimage, from_zero(region.indices[k]), element.size());
    preimage.indices[k] = range.size() != 1 ? plus(preimage.variables.back(), range.min) : integer(range.min);
  }
  conditions.push_back(substitute(region.condition, region.indices, preimage.indices));
  preimage.is_covered = all_of(conditions);
  return preimage;
}

/// Takes neighbouring dimensions as one where their subscripts are the digits of a number, as `n / N` and
/// `n % N` are. isl would pin `N`.
std::optional<Preimage> invert_digits(dsl::Region region, Extents shape) {
  std::vector<Expr> element = element_variables(shape);
  std::vector<Expr>& subscripts = region.subscripts;
  for (auto d = std::ssize(shape); d-- > 1;) {
    if (!dsl::scales_by_size(subscripts[d]) || !is_true(in_range(subscripts[d], shape[d]))) continue;
    for (std::vector<Expr>* digits : {&subscripts, &element}) {
      (*digits)[d - 1] = plus(times((*digits)[d - 1], shape[d]), (*digits)[d]);
      (*digits)[d] = integer(0);
    }
    shape[d - 1] *= shape[d];
  }
  return invert_shifts(region, element);
}

/// What may tell apart the points of one element: the indices, and the digits that strides and divisions
/// leave open. In `2*i + r`, say, the element gives the parity of `r`, so `r / 2` is enough.
std::vector<Expr> candidate_coordinates(const dsl::Region& region) {
  std::vector<Expr> candidates;
  const auto add = [&](const Expr& expr) {
    const Expr coordinate = from_zero(expr);
    if (ends_of(coordinate).size() != 1 && std::ranges::count(candidates, coordinate) == 0)
      candidates.push_back(coordinate);
  };
  std::ranges::for_each(region.indices, add);
  dsl::visit(region.subscripts, [&](const Expr& node) {
    if (const auto divisor = divisor_of(node, Op::divide)) add(floor_modulo(node->operands[0], *divisor));
    if (const auto divisor = divisor_of(node, Op::modulo)) add(floor_divide(node->operands[0], *divisor));
    if (node->kind != Kind::linear) return;
    for (const int64_t stride : node->coefficients) {
      for (size_t k = 0; k < node->operands.size(); ++k) {
        if (std::abs(node->coefficients[k]) == 1)
          add(floor_divide(from_zero(node->operands[k]), std::abs(stride)));
      }
    }
  });
  return candidates;
}

std::vector<Expr> joined(std::vector<Expr> first, const std::vector<Expr>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Preimage invert_by_isl(const dsl::Region& region, const Extents& shape) {
  const IndexSpace space(region.indices);
  const isl::set points = space.box().intersect(space.to_set(region.condition));
  const auto placement = [&](const std::vector<Expr>& coordinates) {
    return space.to_map(joined(region.subscripts, coordinates), true).intersect_domain(points);
  };

  // Gives up the widest coordinates first, so that few values are tried per element. Of equal ones that
  // is the last, so that neighbouring elements take neighbouring points.
  std::vector<Expr> coordinates = candidate_coordinates(region);
  std::vector<Expr> widest_first(coordinates.rbegin(), coordinates.rend());
  std::ranges::stable_sort(widest_first, {},
                           [](const Expr& coordinate) { return -ends_of(coordinate).size().typical(); });
  if (can_assume_injective(placement({}))) coordinates = widest_first = {};
  for (const Expr& candidate : widest_first) {
    std::vector<Expr> fewer = coordinates;
    std::erase(fewer, candidate);
    if (can_assume_injective(placement(fewer))) coordinates = fewer;
  }

  Preimage preimage;
  for (const Expr& coordinate : coordinates) add_variable(preimage, coordinate, shape.size());
  const IndexSpace elements(element_variables(shape));
  const isl::set covered = served(placement({}).range().intersect(elements.box()));
  preimage.is_covered = simplify(elements.to_condition(covered.gist(served(elements.box()))));

  const IndexSpace places(joined(element_variables(shape), preimage.variables));
  const isl::set tried = served(
      isl::manage(isl_set_add_dims(covered.copy(), isl_dim_set, coordinates.size())).intersect(places.box()));
  const isl::pw_multi_aff inverse =
      placement(coordinates).reverse().intersect_domain(tried).lexmin_pw_multi_aff();
  preimage.is_point = simplify(places.to_condition(inverse.domain().coalesce().gist(tried)));
  for (int k = 0; k < std::ssize(region.indices); ++k)
    preimage.indices.push_back(simplify(places.to_expr(inverse.at(k).coalesce())));
  return preimage;
}

}  // namespace

Preimage invert(const dsl::Region& region, const Extents& shape) {
  if (count_of(region.indices) == 0) {
    const Expr never = dsl::make_boolean(false);
    return {
        .indices = std::vector(region.indices.size(), integer(0)), .is_covered = never, .is_point = never};
  }
  dsl::Region normal{region.indices, simplify(region.condition), region.subscripts};
  std::ranges::transform(normal.subscripts, normal.subscripts.begin(), simplify);
  std::optional<Preimage> shifted = invert_shifts(normal, element_variables(shape));
  if (!shifted && std::ranges::any_of(normal.subscripts, dsl::scales_by_size))
    shifted = invert_digits(normal, shape);
  return shifted ? *std::move(shifted) : ask_isl([&] { return invert_by_isl(normal, shape); });
}

}  // namespace tc::polyhedral
