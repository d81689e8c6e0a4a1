#include "kernel/tiles/global_matrix.h"

#include <tc/error.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "dsl/algebra/linear.h"
#include "dsl/algebra/monomials.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "kernel/staging.h"
#include "kernel/tiles/register_tile.h"

namespace tc::kernel {
namespace {

constexpr int64_t kShuffledRows = kQuadLanes * kTileVector;

int64_t box_rows(const SharedTile& shape) {
  return shape.outer() <= TensorMap::kMostBoxExtent ? shape.outer()
                                                    : std::gcd(shape.outer(), TensorMap::kMostBoxExtent);
}

/// The longest stride that divides those of all terms of `offset`. 0 if it has none.
Extent common_stride(const Expr& offset) {
  std::optional<Monomial> common;
  for (const Sum::Term& term : as_sum(offset).terms) {
    Monomial own = monomial_of(term.atom);
    if (!common) common = Monomial{0, own.sizes};
    common->coefficient = std::gcd(common->coefficient, term.coefficient);
    std::erase_if(common->sizes, [&](const Expr& size) {
      const auto found = std::ranges::find(own.sizes, size);
      if (found == own.sizes.end() || size->bounds.min <= 0) return true;
      own.sizes.erase(found);
      return false;
    });
  }
  return common ? Extent(from_monomial(*common)) : 0;
}

/// How many groups of shuffled rows lie `batch_stride` apart, if that is a whole number. The `rows` are whole
/// groups.
std::optional<Extent> in_shuffles(const Extent& batch_stride, const Extent& stride, const Extent& rows) {
  if (const std::optional<Extent> matrices = exact_quotient(batch_stride, stride * rows))
    return *matrices * floor_quotient(rows, kShuffledRows);
  return exact_quotient(batch_stride, kShuffledRows * stride);
}

/// `offset / stride`, for a stride that divides each term.
Expr in_strides(const Expr& offset, const Extent& stride) {
  Sum sum = as_sum(offset);
  for (Sum::Term& term : sum.terms) {
    Monomial own = monomial_of(term.atom);
    own.coefficient = term.coefficient;
    term = {from_monomial(quotient_of(own, monomial_of(stride.value())).value()), 1};
  }
  return from_sum(sum);
}

}  // namespace

TileCopy::TileCopy(GlobalMatrix from, const SharedTile& to, bool has_runs)
    : matrix(std::move(from)), shape(to), is_shuffled(has_runs) {}

/// All other variables make one dimension, whose stride divides each of theirs. A shuffle takes three
/// dimensions, and leaves one for both the groups of rows and the batch.
void TileCopy::try_copy_engine() {
  constexpr int64_t kLongestStride = int64_t{1} << 38;
  const Expr& inner = matrix.is_transposed ? matrix.own : matrix.depth;
  const Expr& outer = matrix.is_transposed ? matrix.depth : matrix.own;
  const Extent rows = extent_of(outer);
  const Extent stride = slope_of(matrix.offset, outer);
  const Expr rest = minus(matrix.offset, dot({inner, outer}, {1, stride}));
  if (!is_true(matrix.guard) || stride.least() <= 0 || !is_bounded(rest) ||
      !used_by(rest, {inner, outer}).empty())
    return;
  const Extent origin = origin_of(rest);
  const Expr moved = plus(rest, -origin);
  Extent batch_stride = common_stride(moved);
  // A tile of shuffled rows that reaches past the end would take those of the next matrix.
  if (is_shuffled && !rows.is_multiple_of(batch_stride == 0 ? kShuffledRows : shape.outer())) return;
  const std::optional<Extent> per_batch = in_shuffles(batch_stride, stride, rows);
  if (is_shuffled && !per_batch) return;
  const Expr number = times(in_strides(moved, batch_stride), is_shuffled ? *per_batch : 1);
  if (is_shuffled || batch_stride == 0) batch_stride = kShuffledRows * stride;
  // The bounds of what varies may reach beyond the tensor, where a map must not start.
  if (number->varies && number->bounds.min < 0) return;
  const int64_t least = number->varies ? 0 : number->bounds.min;
  batch = plus(number, -least);

  TensorMap found{origin + least * batch_stride, {{extent_of(inner), 1, shape.panel_width()}}};
  const int64_t batches = batch->bounds.max + 1;
  if (is_shuffled) {
    found.dimensions.insert(found.dimensions.end(), {{2, stride, 2},
                                                     {kQuadLanes, kTileVector * stride, kQuadLanes},
                                                     {kTileVector / 2, 2 * stride, kTileVector / 2},
                                                     {batches + floor_quotient(rows, kShuffledRows) - 1,
                                                      batch_stride, box_rows(shape) / kShuffledRows}});
  } else {
    found.dimensions.insert(found.dimensions.end(),
                            {{rows, stride, box_rows(shape)}, {batches, batch_stride, 1}});
  }
  const auto fits = [](const TensorMap::Dimension& dimension) {
    return dimension.extent.most() < ir::kNarrowIndices.max / 2 && dimension.stride.most() < kLongestStride;
  };
  if (std::ranges::all_of(found.dimensions, fits)) map = std::move(found);
}

void TileCopy::start_by_threads(Emitter& emitter, const Place& place, const PlacedTile& to,
                                const Expr& thread) const {
  if (matrix.is_ragged) throw InternalError("threads cannot copy rows that end within a vector");
  const std::vector<Expr> in_batch = substitute({matrix.offset, matrix.guard}, place.variables, place.values);
  // With a power of two of threads along a row, each thread keeps one place in the swizzle.
  const Box box{{shape.panels(), shape.outer(), std::min(kPanelWidth, power_above(shape.inner()))},
                {},
                shape.size(),
                kTileVector};
  const auto inner_of = [](const std::vector<Expr>& at) { return plus(times(at[0], kPanelWidth), at[2]); };
  const auto value_at = [&](const std::vector<Expr>& at) {
    std::vector<Expr> point{is_shuffled ? RegisterTile::in_runs(at[1], kTileVector) : at[1], inner_of(at)};
    if (shape.is_transposed) std::swap(point[0], point[1]);
    point = {plus(place.first_own, point[0]), plus(place.first_term, point[1])};
    const std::vector<Expr> axes{matrix.own, matrix.depth};
    const std::vector<Expr> element = substitute(in_batch, axes, point);
    return emitter.load(matrix.tensor, element[0], all_of({element[1], in_range(point, extents_of(axes))}));
  };
  const auto offset_at = [&](const std::vector<Expr>& at) { return shape.offset_of(inner_of(at), at[1]); };
  stage_in_loops(emitter, {to.array, box, value_at, to.start, true, offset_at}, thread);
}

void TileCopy::start_by_engine(Emitter& emitter, const Place& place, const PlacedTile& to,
                               const ir::Address& barrier) const {
  const ir::Address source = emitter.address_of_map(matrix.tensor, map.value());
  const Expr last = substitute(batch, place.variables, place.values);
  const Expr zero = integer(0);
  for (int64_t panel = 0; panel < shape.panels(); ++panel) {
    for (int64_t row = 0; row < shape.outer(); row += box_rows(shape)) {
      const Expr outer = plus(shape.is_transposed ? place.first_term : place.first_own, row);
      std::vector<Emitter::Argument> arguments{
          emitter.address(to.array, plus(to.start, panel * shape.panel_size() + row * shape.panel_width())),
          barrier, source,
          plus(shape.is_transposed ? place.first_own : place.first_term, panel * kPanelWidth)};
      const std::vector<Expr> others =
          is_shuffled ? std::vector{zero, zero, zero, plus(last, floor_divide(outer, kShuffledRows))}
                      : std::vector{outer, last};
      arguments.insert(arguments.end(), others.begin(), others.end());
      emitter.call(Primitive::copy_box, arguments);
    }
  }
}

}  // namespace tc::kernel
