#include "schedule/gpu/recurrence/product_bound.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "dsl/algebra/floating.h"
#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "dsl/bounds.h"
#include "schedule/gpu/recurrence/marks.h"
#include "transform/products/product.h"

// The value is `row's terms + column's terms + a . b`. Every rounding on the way to it, or to the test, is a
// small share of `size of the row's terms + size of the column's + |a| |b|`. The margin takes those shares
// off: the first two from the terms themselves, and the third as one more product in the codes.
namespace tc::schedule {
namespace {

/// Where the squares of its factors and the sizes of its terms add up to no more, nothing overflows.
constexpr double kLargestSize = 0x1p80;
/// Outweighs anything that such numbers add up to, and any start.
constexpr double kSurePass = 0x1p120;
constexpr double kLeastStart = -0x1p100;
/// Outweighs what underflow loses.
constexpr double kTiny = 0x1p-100;

Expr number(double value) { return real(Type::float32, value); }
Expr scaled(double factor, const Expr& value) { return compute(Op::multiply, {number(factor), value}); }
Expr sum_of(const std::vector<Expr>& terms) { return fold(Op::add, joined(std::vector{number(0)}, terms)); }

/// The first `limbs` limbs of `values`, two values to a word.
std::vector<std::vector<Expr>> limbs_of(Emitter& emitter, std::vector<Expr> values, int64_t limbs) {
  if (values.size() % 2 == 1) values.push_back(number(0));
  values = emitter.make_registers(values);
  std::vector<std::vector<Expr>> words(limbs);
  for (std::vector<Expr>& limb : words) {
    for (size_t k = 0; k < values.size(); k += 2)
      limb.push_back(emitter.call(Type::uint32, Primitive::take_limbs, {values[k], values[k + 1]}));
  }
  return words;
}

void store_code(Emitter& emitter, TensorId table, const Expr& item, const std::vector<Expr>& code) {
  constexpr int64_t kHalf = ProductBound::kGroup / 2;
  std::vector<Store> stores;
  for (int64_t k = 0; k < std::ssize(code); ++k) {
    const int64_t own = k % ProductBound::kStepWords;
    const std::vector<Expr> place = {floor_divide(item, ProductBound::kGroup),
                                     integer(k / ProductBound::kStepWords),
                                     plus(times(floor_modulo(item, kHalf), 4), own / 2),
                                     plus(times(floor_modulo(floor_divide(item, kHalf), 2), 2), own % 2)};
    stores.push_back({table, emitter.offset_of(table, place), code[k]});
  }
  emitter.store(std::move(stores));
}

}  // namespace

/// What a row, or a column, brings to the test, which subtracts the value from the bar.
struct ProductBound::Side {
  std::vector<Expr> factors;
  Expr length;  ///< Of `factors` as a vector, or a little more.
  Expr rest;    ///< From its own terms, with their margin.
};

std::optional<ProductBound> ProductBound::of(const Selection& selection) {
  ProductBound bound;
  bound.screen_ = screen_of(selection.key);
  Expr value = written_out(bound.screen_.value);
  if (!bound.screen_.direction || !dsl::collect({value}, Kind::reduce).empty()) return std::nullopt;
  bound.bar_sign_ = bound.screen_.direction == polyhedral::Direction::ascending ? 1 : -1;
  double sign = bound.bar_sign_;
  for (; is_apply(value, Op::negate); value = value->operands[0]) sign = -sign;
  bound.is_root_ = sign > 0 && (is_apply(value, Op::sqrt) || is_apply(value, Op::exact_sqrt));
  std::optional<Separation> separation =
      separate(bound.is_root_ ? value->operands[0] : value, sign, selection.rows, selection.column);
  if (!separation) return std::nullopt;
  bound.separation_ = std::move(*separation);
  return bound;
}

/// Two limbs take three products. Two more words hold the column's terms and the margin.
int64_t ProductBound::steps() const {
  return dsl::ceil_quotient(dsl::ceil_quotient(products(), int64_t{2}) * (2 * limbs - 1) + 2, kStepWords);
}

/// The share that all roundings in `float` may add up to. Each counts for two units in the last place, which
/// covers a rough quotient or root, and the tensor cores, which truncate their terms.
double ProductBound::float_error() const {
  constexpr int64_t kOthers = 16;
  const int64_t roundings =
      separation_.depth + std::ssize(separation_.terms) + 2 * kStepWords * steps() + kOthers;
  return static_cast<double>(roundings) * 0x1p-22;
}

/// For each term, a number to take from both sides of a squared difference. Any will do, but the margin is
/// least for one amid the data. So it is the median of three means of a few columns, which no outlier moves
/// far.
std::vector<Expr> ProductBound::centres(Emitter& emitter, const Selection& selection) const {
  constexpr int64_t kMeans = 3;
  constexpr int64_t kSamples = 8;
  const Extent length = extent_of(selection.column);
  const Expr sample = emitter.placeholder(kSamples);
  const auto centre_of = [&](const Expr& value) {
    std::vector<Expr> sums;
    for (int64_t k = 0; k < kMeans; ++k) {
      const Expr column = times(plus(sample, k * kSamples), floor_quotient(length, kMeans * kSamples));
      sums.push_back(reduce_over(Op::add, {sample},
                                 substitute(value, {selection.column}, {clamped(column, length).index})));
    }
    const Expr median = compute(Op::max, {compute(Op::min, {sums[0], sums[1]}),
                                          compute(Op::min, {compute(Op::max, {sums[0], sums[1]}), sums[2]})});
    return select(is_finite(median), scaled(1.0 / kSamples, median), number(0));
  };
  std::vector<Expr> all;
  for (const Separation::Term& term : separation_.terms)
    all.push_back(term.is_square ? centre_of(term.column) : number(0));
  emitter.set_unroll_limit(1);
  return emitter.hold(all);
}

ProductBound::Side ProductBound::side_of(const std::vector<Expr>& centres, bool is_row) const {
  Side side;
  std::vector<Expr> rests;
  std::vector<Expr> sizes;
  std::vector<Expr> squares = {number(kTiny)};
  for (size_t k = 0; k < centres.size(); ++k) {
    const Separation::Term& term = separation_.terms[k];
    Expr own = is_row ? term.row : term.column;
    if (!own) continue;
    if (term.is_square) own = compute(Op::subtract, {own, centres[k]});
    if (term.row && term.column) {
      side.factors.push_back(is_row ? scaled((term.is_square ? 2 : -1) * term.weight, own) : own);
      squares.push_back(compute(Op::multiply, {side.factors.back(), side.factors.back()}));
      if (!term.is_square) continue;
    }
    rests.push_back(scaled(-term.weight, term.is_square ? compute(Op::multiply, {own, own}) : own));
    sizes.push_back(size_of(rests.back()));
  }
  // A column's rest is cut to two limbs.
  const Expr margin = scaled(float_error() + (is_row ? 0 : 0x1p-15), sum_of(sizes));
  const Expr is_tame =
      compute(Op::less_equal, {compute(Op::add, {sum_of(squares), sum_of(sizes)}), number(kLargestSize)});
  for (Expr& factor : side.factors) factor = select(is_tame, factor, number(0));
  side.length = select(is_tame, compute(Op::sqrt, {sum_of(squares)}), number(0));
  side.rest = select(is_tame, compute(Op::add, {sum_of(rests), margin}),
                     number(is_row ? std::numeric_limits<double>::infinity() : kSurePass));
  return side;
}

std::vector<Expr> ProductBound::code_of(Emitter& emitter, const Side& side, bool is_row) const {
  // A limb is off by at most 2^-8 of what it stands for. Of two limbs, the product of the second ones is left
  // out.
  const double limb_error = limbs == 1 ? 2 * 0x1p-8 : 3 * 0x1p-16;
  constexpr double kForRoundedLengths = 1 + 0x1p-5;
  const std::vector<std::vector<Expr>> words = limbs_of(emitter, side.factors, limbs);
  std::vector<Expr> code = words.front();
  if (limbs == 2) code = joined(code, words[is_row ? 0 : 1], words[is_row ? 1 : 0]);
  if (is_row) {
    const Expr margin = scaled((limb_error + float_error()) * kForRoundedLengths, side.length);
    code = joined(code, limbs_of(emitter, {number(1), margin, number(1)}, 1).front());
  } else {
    for (const std::vector<Expr>& limb : limbs_of(emitter, {side.rest, side.length}, 2))
      code.push_back(limb.front());
  }
  code.resize(steps() * kStepWords, word(0));
  return code;
}

Part ProductBound::write_tables(const Flow& flow, const Selection& selection, const Tables& tables) const {
  constexpr int64_t kThreads = 128;
  const auto blocks_for = [&](TensorId table) {
    return ceil_quotient(flow.tensors[table].shape.front(), kThreads / kGroup);
  };
  const Extent row_blocks = blocks_for(tables.rows);
  Emitter emitter(flow, row_blocks + blocks_for(tables.columns), kThreads);
  const std::vector<Expr> shifts = centres(emitter, selection);
  const auto write_side = [&](bool is_row) {
    const TensorId table = is_row ? tables.rows : tables.columns;
    const std::vector<Expr> indices = is_row ? selection.rows : std::vector{selection.column};
    const Expr block = is_row ? emitter.block() : minus(emitter.block(), integer(row_blocks));
    const Expr item = emitter.declare(plus(times(block, kThreads), emitter.thread()),
                                      {0, flow.tensors[table].shape.front() * kGroup - 1});
    const Side side = side_of(shifts, is_row);
    const std::vector<Expr> own =
        emitter.hold(flattened(joined(std::vector{side.length, side.rest}, side.factors), indices,
                               emitter.clamp(item, count_of(indices)).index));
    store_code(emitter, table, item,
               code_of(emitter, {{own.begin() + 2, own.end()}, own[0], own[1]}, is_row));
    if (is_row) emitter.store({{tables.offsets, item, own[1]}});
  };
  emitter.when(
      in_range(emitter.block(), row_blocks), [&] { write_side(true); }, [&] { write_side(false); });
  return std::move(emitter).finish();
}

/// The bar is NaN until the row has enough keys that are numbers, and `min` then lets all pass.
Expr ProductBound::start(const Expr& largest, const Expr& offset) const {
  Expr bar = scaled(bar_sign_, screen_.bar_of(largest));
  if (is_root_) bar = compute(Op::multiply, {bar, bar});
  const Expr loose = sum_of({bar, scaled(float_error(), size_of(bar)), number(kTiny), offset});
  return compute(Op::max, {compute(Op::min, {loose, number(kSurePass)}), number(kLeastStart)});
}

}  // namespace tc::schedule
