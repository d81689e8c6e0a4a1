#include "polyhedral/products/convolution.h"

#include <algorithm>

#include "polyhedral/algebra/linear.h"
#include "polyhedral/algebra/rewrite.h"
#include "polyhedral/algebra/simplify.h"

namespace tc::polyhedral::products {
namespace {

constexpr size_t kMostSlides = 3;

/// The product's factors, with the conditions under which it is not 0 as `bool` ones.
std::vector<Expr> unmasked(const std::vector<Expr>& factors) {
  std::vector<Expr> parts;
  for (const Expr& factor : factors) {
    const bool is_masked =
        dsl::is_apply(factor, Op::select) && factor->operands[2] == identity(Op::add, factor->type);
    parts = is_masked
                ? joined(std::move(parts), conjuncts(factor->operands[0]), multiplicands(factor->operands[1]))
                : joined(std::move(parts), std::vector{factor});
  }
  return parts;
}

Expr masked_product(std::vector<Expr> parts, Type type) {
  const auto numbers =
      std::ranges::stable_partition(parts, [](const Expr& part) { return part->type == Type::boolean; });
  return select(
      all_of({parts.begin(), numbers.begin()}),
      numbers.empty() ? cast(type, integer(1)) : fold(Op::multiply, {numbers.begin(), numbers.end()}),
      identity(Op::add, type));
}

/// Rewrites `parts` in terms of a slide, if they depend on `index` only through its sum with `reduced`, or
/// only through its difference from it.
std::optional<Slide> try_slide(std::vector<Expr>& parts, const Expr& index, const Expr& reduced, int id) {
  const int64_t last = reduced->bounds.max;
  const Expr position = dsl::make_variable(id, {-last, index->bounds.max});
  for (const Expr& tap : {reduced, minus(integer(last), reduced)}) {
    std::vector<Expr> changed = substitute(parts, {index, reduced}, {plus(position, reduced), tap});
    const auto uses_both = [&](const Expr& part) {
      return dsl::uses(part, position) && dsl::uses(part, reduced);
    };
    const auto slides = [&](const Expr& part) { return dsl::uses(part, index) && dsl::uses(part, reduced); };
    if (std::ranges::any_of(changed, uses_both) || std::ranges::none_of(parts, slides)) continue;
    parts = std::move(changed);
    return Slide{index, reduced, position, position->bounds};
  }
  return std::nullopt;
}

void narrow_support(Slide& slide, const Expr& condition) {
  if (!dsl::is_apply(condition, Op::less_equal) || condition->operands[0]->type != Type::int64) return;
  const Sum slack = as_sum(minus(condition->operands[1], condition->operands[0]));
  if (slack.terms.size() != 1 || slack.terms[0].atom != slide.position) return;
  Interval& support = slide.support;
  if (slack.terms[0].coefficient == 1) support.min = std::clamp<int64_t>(-slack.offset, support.min, 0);
  if (slack.terms[0].coefficient == -1) support.max = std::clamp<int64_t>(slack.offset, 0, support.max);
}

}  // namespace

// Results from 0 to the last index are wanted, and those up to a filter's length past the support are not 0.
// No two of these may be a period apart.
int64_t Slide::least_period() const {
  return std::max({index->bounds.size() - support.min, support.max + tap->bounds.size(), support.size()});
}

std::optional<Convolution> find_convolution(const Product& product) {
  if (!dsl::is_floating(product.type())) return std::nullopt;
  std::vector<Expr> parts = unmasked(product.factors);
  Convolution found{.channels = product.reduced};
  Variables others = product.indices;
  int id = unused_variable_id(joined(parts, product.reduced));
  Variables positions;
  for (auto index = product.indices.rbegin(); index != product.indices.rend(); ++index) {
    for (size_t k = 0; k < found.channels.size() && found.slides.size() < kMostSlides; ++k) {
      const std::optional<Slide> slide = try_slide(parts, *index, found.channels[k], id++);
      if (!slide) continue;
      found.slides.insert(found.slides.begin(), *slide);
      positions.push_back(slide->position);
      std::erase(found.channels, slide->tap);
      std::erase(others, *index);
      break;
    }
  }
  const auto filter_parts = std::ranges::stable_partition(
      parts, [&](const Expr& part) { return !used_by(part, positions).empty(); });
  found.signal = masked_product({parts.begin(), filter_parts.begin()}, product.type());
  found.filter = masked_product({filter_parts.begin(), filter_parts.end()}, product.type());
  const auto is_mixed = [&](const Slide& slide) { return dsl::uses(found.signal, slide.tap); };
  if (found.slides.empty() || filter_parts.empty() || std::ranges::any_of(found.slides, is_mixed))
    return std::nullopt;
  for (Slide& slide : found.slides) {
    for (const Expr& part : parts) narrow_support(slide, part);
  }
  found.groups = used_by(found.signal, used_by(found.filter, others));
  found.signals = unused_by(found.filter, others);
  found.filters = unused_by(found.signal, used_by(found.filter, others));
  return found;
}

}  // namespace tc::polyhedral::products
