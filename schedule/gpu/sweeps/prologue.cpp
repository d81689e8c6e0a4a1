#include "schedule/gpu/sweeps/prologue.h"

#include <algorithm>

#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "kernel/tiles/register_tile.h"
#include "schedule/gpu/sweeps/factors.h"
#include "schedule/gpu/sweeps/matrix_products.h"
#include "transform/analysis/readers.h"
#include "transform/analysis/traffic.h"
#include "transform/numerics/one_value.h"

namespace tc::schedule::sweeps {
namespace {

double source_bytes(const Flow& flow, const Factor& factor) {
  const std::vector<Access> reads = reads_by_size(flow, {with_own_sources(flow, factor.value)});
  return reads.empty() ? 0 : reads.front().bytes;
}

/// Whether neighbouring rows or terms of the largest read under `value` share sectors, as a warp's loads
/// need.
bool fills_sectors(const Flow& flow, const Expr& value, const Factor& factor) {
  constexpr int64_t kLongestStride = 2;
  const std::vector<Access> reads = reads_by_size(flow, {value});
  return reads.empty() || std::min(stride_along(reads.front(), factor.depth.back()),
                                   stride_along(reads.front(), factor.own.back())) <= kLongestStride;
}

/// Sets the run along which the largest read of the left factor fills a vector. The right factor's terms must
/// be shuffled alike, which takes a copy of it.
void find_run(const Flow& flow, const Sweep& sweep, TileProduct& product) {
  constexpr int64_t kLongestRun = 32;
  constexpr double kSmallShare = 1.0 / 16;
  const std::vector<Access> reads = reads_by_size(flow, {product.left.value});
  if (reads.empty() || stride_along(reads.front(), product.left.depth.back()) != 1) return;
  const Access& largest = reads.front();
  const std::vector<Expr> all = dsl::collect({product.left.value}, Kind::read);
  product.streamed = *std::ranges::find(all, largest.offset, [&](const Expr& read) {
    return read->id == largest.tensor ? access_of(flow, read->id, read->operands).offset : nullptr;
  });
  const bool is_copied =
      product.right.limbs > 1 || source_bytes(flow, product.right) < kSmallShare * largest.bytes;
  if (sweep.is_shared || !is_copied || channel_of(flow, product.right)) return;
  const Expr& last = product.left.depth.back();
  const auto bytes_in = [&](int64_t run) {
    const Expr first = substitute(largest.offset, {last}, {integer(range_of(last).min)});
    const Expr end = substitute(largest.offset, {last}, {integer(range_of(last).min + run)});
    return as_integer(minus(end, first)).value_or(kVectorBytes) * largest.element_bytes;
  };
  const int64_t longest = product.has_limbs() ? kPanelWidth / kQuadLanes : kLongestRun;
  while (product.run < longest && bytes_in(product.run) < kVectorBytes &&
         extent_of(last).typical() % (2 * kQuadLanes * product.run) == 0)
    product.run *= 2;
}

}  // namespace

Expr with_own_sources(const Flow& flow, const Expr& value) {
  return replace(value, [&](const Expr& read) -> Expr {
    const Stage* const source = read->kind == Kind::read ? stage_of(flow, read->id) : nullptr;
    if (source == nullptr || !is_map(*source) || flow.tensors[read->id].slot ||
        flow.tensors[read->id].must_be_stored || flow.tensors[read->id].home ||
        !dsl::collect({source->value}, Kind::reduce).empty() || reads_product(flow, source->value))
      return nullptr;
    size_t reads = 0;
    for (const Stage& stage : flow.stages) reads += reads_of(stage, read->id).size();
    const bool is_windowed =
        points_of(used_by(read, dsl::collect({read}, Kind::variable))) > points_of(source->indices);
    if (reads > 1 || is_windowed ||
        points_of(source->indices) < points_of(used_by(value, dsl::collect({value}, Kind::variable))))
      return nullptr;
    return with_own_sources(flow, substitute(unfused(source->value), source->indices, read->operands));
  });
}

std::optional<Sweep> with_prologue(const Flow& flow, Sweep sweep) {
  const auto is_worth_it = [&](const TileProduct& product, const Factor& factor) {
    if (factor.is_computed || (factor.limbs == 1 && reads_product(flow, factor.value))) return false;
    const Expr value = with_own_sources(flow, factor.value);
    return (!as_matrix(flow, product, factor) || value != factor.value) && fills_sectors(flow, value, factor);
  };
  std::vector<Expr> written;
  std::vector<Expr> inlined;
  for (TileProduct& product : sweep.products) {
    if (!is_worth_it(product, product.left)) continue;
    written.push_back(product.left.value);
    inlined.push_back(product.left.value = with_own_sources(flow, product.left.value));
    product.left.is_computed = true;
    find_run(flow, sweep, product);
  }
  if (written.empty()) return std::nullopt;
  sweep.replace_in_written(written, inlined);
  return sweep;
}

}  // namespace tc::schedule::sweeps
