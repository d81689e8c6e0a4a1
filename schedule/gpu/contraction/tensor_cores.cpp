#include "schedule/gpu/contraction/tensor_cores.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <optional>

#include "dsl/algebra/floating.h"
#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "dsl/bounds.h"
#include "transform/products/product.h"

namespace tc::schedule::contraction {
namespace {

/// The type in which `factor` lies in memory, if tensor cores take that, or else its own.
Type element_type(const Flow& flow, const Expr& factor) {
  const Type exact = exact_type(flow, factor);
  return Padded(factor).value->kind == Kind::read && dsl::size_in_bytes(exact) > 1 ? exact : factor->type;
}

/// The cards with slow `double` also multiply limbs no faster than they do whole `float`s.
bool has_cores_for(Type element, const Target& target) {
  if (target.architecture < 80) return false;
  if (dsl::size_in_bytes(element) == 2) return true;
  return arithmetic_penalty(target, Type::float64) == 1 &&
         (element == Type::float32 || target.architecture == 90);
}

/// The share of whole `unit`s that `extent` fills.
double fill_of(int64_t extent, int64_t unit) {
  return static_cast<double>(extent) / static_cast<double>(dsl::round_up(extent, unit));
}

int64_t elements_per_word(Type element) { return dsl::size_in_bytes(element) == 2 ? 2 : 1; }

/// Word number `word` of `factor` along `depth`. Past the end both factors are zero, which adds nothing.
Expr word_of(const Expr& factor, const Axis& depth, const Expr& word, Type element) {
  const int64_t count = elements_per_word(element);
  std::vector<Expr> elements;
  for (int64_t k = 0; k < count; ++k) {
    const Expr position = plus(times(word, count), k);
    const Padded own(substitute(factor, {depth.variable}, {position}));
    elements.push_back(select(all_of({in_range(position, extent_of(depth.variable)), own.guard}), own.value,
                              cast(factor->type, integer(0))));
  }
  if (count == 1) return elements.front();
  return make_apply(element == Type::half ? Op::pack_half : Op::pack_bfloat16, elements);
}

/// The same sum, over whole steps of words.
Contraction in_words(const Flow& flow, Contraction form, int depth, Type element) {
  Axis& axis = form.axes[depth];
  const Extent words =
      ceil_quotient(extent_of(axis.variable), kDepthWords * elements_per_word(element)) * kDepthWords;
  const Expr word = dsl::make_variable(unused_variable_id(form.bodies), {0, words - 1});
  Expr& body = form.bodies.front();
  body = make_apply(
      Op::word_product, body->type,
      {word_of(body->operands[0], axis, word, element), word_of(body->operands[1], axis, word, element)});
  axis = Axis::of(word, words);
  find_sources(form, flow);
  return form;
}

/// How many of the two factors depend on `axis`.
int64_t user_count(const Contraction& plain, const Axis& axis) {
  return std::ranges::count_if(plain.bodies.front()->operands,
                               [&](const Expr& factor) { return dsl::uses(factor, axis.variable); });
}

/// The reduced axis that fills its steps best.
std::optional<int> depth_axis(const Contraction& plain, int64_t step) {
  std::optional<int> best;
  for (int a = plain.output_rank; a < plain.rank(); ++a) {
    const Axis& axis = plain.axes[a];
    if (axis.slides || user_count(plain, axis) < 2) continue;
    if (!best || fill_of(axis.extent, step) >= fill_of(plain.axes[*best].extent, step)) best = a;
  }
  return best;
}

/// Pairs of a row and a column axis, by how well they fill the tiles. Of equals, inner axes come first.
std::multimap<double, std::pair<int, int>, std::greater<>> placements(const Contraction& plain) {
  const Expr& left = plain.bodies.front()->operands.front();
  std::multimap<double, std::pair<int, int>, std::greater<>> pairs;
  for (int column = plain.output_rank - 1; column >= 0; --column) {
    for (int row = plain.output_rank - 1; row >= 0; --row) {
      const Axis& rows = plain.axes[row];
      const Axis& columns = plain.axes[column];
      if (user_count(plain, rows) != 1 || user_count(plain, columns) != 1 ||
          dsl::uses(left, rows.variable) == dsl::uses(left, columns.variable))
        continue;
      pairs.emplace(fill_of(rows.extent, 2 * kRowLanes) * fill_of(columns.extent, 2 * kColumnLanes),
                    std::pair(row, column));
    }
  }
  return pairs;
}

}  // namespace

OrDeclined<std::vector<Contraction>> on_tensor_cores(const Flow& flow, const Contraction& plain,
                                                     const Target& target) {
  constexpr size_t kMostForms = 3;
  constexpr double kLeastLimbTerms = 32;
  const Expr& body = plain.bodies.front();
  if (plain.reductions.size() > 1 || plain.reductions.front()->op != Op::add || plain.nested_rank > 0 ||
      !dsl::is_floating(body->type) || !dsl::is_apply(body, Op::multiply))
    return Declined("it is not one sum of products of two floating factors");
  const Type left = element_type(flow, body->operands[0]);
  const Type element = left == element_type(flow, body->operands[1]) ? left : body->type;
  const bool is_narrow = elements_per_word(element) > 1;
  const bool has_limbs = element == Type::float32;
  if (!has_cores_for(element, target))
    return Declined(
        fmt::format("this card has none that keep the precision of {} and gain time", dsl::name_of(element)));
  if (has_limbs && target.is_strict) return Declined("strict mode cuts no float into limbs");
  if (has_limbs && plain.point_count() < kLeastLimbTerms * plain.output_count())
    return Declined("its sum is so short that limbs would be less accurate");
  const int64_t step = kDepthWords * elements_per_word(element);
  const std::optional<int> depth = depth_axis(plain, step);
  if (!depth) return Declined("it sums over no index that both factors have outside a window");
  const double least_fill = (is_narrow ? 0.1 : 0.4) / fill_of(plain.axes[*depth].extent, step);

  Contraction form = in_words(flow, plain, *depth, element);
  form.point_instructions = has_limbs ? 0.46 : 1.0 / 16;
  form.written_instructions = has_limbs ? 1.0 / 4 : 1.0 / 8;
  std::vector<Contraction> forms;
  const auto placed_axes = placements(plain);
  if (placed_axes.empty()) return Declined("one of its factors has no index of its own");
  for (const auto& [fill, axes] : placed_axes) {
    if (fill < least_fill || forms.size() == kMostForms) break;
    Contraction& placed = forms.emplace_back(form);
    placed.cores = {axes.first, axes.second, *depth, element};
    placed.axes[axes.first].lanes = kRowLanes;
    placed.axes[axes.second].lanes = kColumnLanes;
  }
  if (forms.empty()) return Declined("its extents would leave too much of their tiles empty");
  return forms;
}

}  // namespace tc::schedule::contraction
