#include "schedule/gpu/sweeps/sweep.h"

#include <algorithm>
#include <tuple>

#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "kernel/tiles/cores.h"
#include "transform/products/product.h"

namespace tc::schedule::sweeps {
namespace {

template <class Owner>
auto products_in(Owner& sweep) {
  std::vector<decltype(sweep.products.data())> all;
  for (auto& product : sweep.products) all.push_back(&product);
  for (auto& mix : sweep.mixes) all.push_back(&mix.product);
  return all;
}

template <class Owner>
auto factors_in(Owner& sweep) {
  std::vector<decltype(&sweep.products.front().left)> all;
  for (auto* product : products_in(sweep)) all.insert(all.end(), {&product->left, &product->right});
  return all;
}

/// A width that is only derived from sizes, as a chunk's is, need but fit, since those may change freely.
void pin_width(const Variables& variables) {
  const Extent count = count_of(variables);
  if (dsl::collect({count.value()}, Kind::apply).empty()) {
    std::ignore = count.pinned();
  } else {
    std::ignore = dsl::decide_at_most(count, dsl::round_up(Extent(count.typical()), kProductDepth));
  }
}

}  // namespace

bool uses_any(const Expr& expr, const Variables& variables) { return !used_by(expr, variables).empty(); }

bool have_equal_ranges(const Variables& first, const Variables& second) {
  return std::ranges::equal(first, second, {}, dsl::range_of, dsl::range_of);
}

Expr position_of(std::vector<Expr> values, const Variables& variables) {
  for (size_t k = 0; k < values.size(); ++k) values[k] = plus(values[k], -range_of(variables[k]).min);
  return dot(values, dsl::dense_strides(extents_of(variables)));
}

std::vector<Expr> walked_to(const std::vector<Expr>& roots, const Variables& variables,
                            const Expr& position) {
  Extents shape = extents_of(variables);
  shape.front() = position->bounds.max + 1;
  std::vector<Expr> digits = unflatten(position, shape);
  for (size_t d = 0; d < digits.size(); ++d) digits[d] = plus(digits[d], range_of(variables[d]).min);
  return substitute(roots, variables, digits);
}

int64_t width_of(const Variables& variables) { return count_of(variables).typical(); }

bool is_mixed_along_terms(const Factor& mixed, const Factor& factor) {
  return have_equal_ranges(mixed.own, factor.depth) &&
         substitute(mixed.value, mixed.own, factor.depth) == factor.value;
}

void TileProduct::swap_factors() {
  std::swap(left, right);
  is_swapped = !is_swapped;
}

/// Each limb is under 2^-8 of the one before, so the pairs that are left out are under an ulp of `float`.
std::vector<std::pair<int64_t, int64_t>> TileProduct::limb_pairs() const {
  std::vector<std::pair<int64_t, int64_t>> pairs;
  for (int64_t order = 2; order >= 0; --order) {
    for (int64_t first = 0; first <= order; ++first) {
      const int64_t own = is_swapped ? order - first : first;
      if (own < left.limbs && order - own < right.limbs) pairs.emplace_back(own, order - own);
    }
  }
  return pairs;
}

Extent TileProduct::padded_depth() const {
  return dsl::round_up(count_of(left.depth), std::max(kProductDepth, kQuadLanes * run));
}

std::vector<TileProduct*> Sweep::all_products() { return products_in(*this); }
std::vector<const TileProduct*> Sweep::all_products() const { return products_in(*this); }
std::vector<Factor*> Sweep::factors() { return factors_in(*this); }
std::vector<const Factor*> Sweep::factors() const { return factors_in(*this); }

std::vector<Expr> Sweep::symbols() const {
  std::vector<Expr> all(scores.size());
  std::ranges::transform(scores, all.begin(), &Score::symbol);
  return all;
}

std::vector<Expr> Sweep::weights() const {
  std::vector<Expr> all;
  for (const Mix& mix : mixes) all.push_back(mix.product.left.value);
  return all;
}

std::vector<Expr> Sweep::terms() const {
  std::vector<Expr> all;
  for (const Member& member : members) all.push_back(member.term);
  for (size_t k = 0; !reduces() && k < outputs.size(); ++k) all.push_back(outputs[k].value);
  return joined(all, weights());
}

size_t Sweep::mix_of(const Expr& value) const {
  size_t last = members.size();
  for (const Expr& total : dsl::collect({value}, Kind::own_member))
    last = std::max(last, static_cast<size_t>(total->id));
  return last - members.size();
}

std::vector<TensorId> Sweep::tensors() const {
  std::vector<TensorId> all;
  for (const Output& output : outputs) all.push_back(output.tensor);
  for (const Output& output : pair_outputs) all.push_back(output.tensor);
  if (crossing) all.push_back(crossing->output.tensor);
  return all;
}

bool Sweep::has_limbs() const { return std::ranges::any_of(all_products(), &TileProduct::has_limbs); }

bool Sweep::has_ragged_factor() const { return std::ranges::any_of(factors(), &Factor::is_ragged); }

void Sweep::pin_widths() const {
  for (const TileProduct& product : products) {
    if (reduces()) pin_width(product.left.depth);
    if (scores[product.score].is_lead) pin_width(product.right.own);
  }
  for (const Mix& mix : mixes) pin_width(mix.product.right.own);
}

void Sweep::replace_in_written(const std::vector<Expr>& nodes, const std::vector<Expr>& values) {
  whole = replace({whole}, nodes, values).front();
  for (Score& score : scores)
    score.written = score.written ? replace({score.written}, nodes, values).front() : nullptr;
}

int64_t Sweep::column_reads() const {
  return std::ranges::count_if(dsl::collect(weights(), Kind::read), [&](const Expr& read) {
    return used_by(read, rows).empty() && !used_by(read, columns).empty();
  });
}

void Sweep::renumber_members(const std::vector<int>& numbers) {
  Tuple own;
  Tuple merged;
  for (size_t k = 0; k < numbers.size(); ++k) {
    const Type type = k < members.size() ? members[k].term->type : Type::float32;
    own.push_back(own_member(numbers[k], type));
    merged.push_back(merged_member(numbers[k], type));
  }
  std::vector<Expr*> all;
  for (Member& member : members) all.insert(all.end(), {&member.term, &member.repair});
  for (Mix& mix : mixes) all.insert(all.end(), {&mix.product.left.value, &mix.repair});
  for (Output& output : outputs) all.insert(all.end(), {&output.value, &output.is_trusted});
  for (Expr* expr : all) *expr = with_members(*expr, own, merged);
}

}  // namespace tc::schedule::sweeps
