#include "transform/memory/lifetimes.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "transform/memory/padding.h"

namespace tc::transform {
namespace {

Extent aligned_bytes(const Tensor& tensor) {
  constexpr int64_t kAlignment = 256;
  constexpr int64_t kBeyondAnyMemory = int64_t{1} << 48;  // Keeps sums of these within `int64_t`.
  if (bytes_of(tensor) > static_cast<double>(kBeyondAnyMemory)) return kBeyondAnyMemory;
  const Extent count = has_padded_rows(tensor) ? tensor.shape.front() * tensor.strides.front()
                                               : count_of_elements(tensor.shape);
  return round_up(count * dsl::size_in_bytes(tensor.type), kAlignment);
}

struct Block {
  const Lifetime* lifetime;
  Extent bytes;
  int64_t typical_begin = 0;
  std::vector<size_t> below;  ///< The blocks that were next below it at some time.

  [[nodiscard]] int64_t typical_end() const { return typical_begin + bytes.typical(); }
};

/// Puts each block in the first gap that holds it at the typical sizes.
std::vector<Block> first_fits(const Flow& flow, const std::vector<Lifetime>& lifetimes) {
  std::vector<Block> blocks;
  std::vector<size_t> live;  // By address.
  for (const Lifetime& lifetime : lifetimes) {
    std::erase_if(live, [&](size_t other) {
      return blocks[other].lifetime->last < lifetime.first && !blocks[other].lifetime->crosses_streams;
    });
    Block block{&lifetime, aligned_bytes(flow.tensors[lifetime.tensor])};
    auto next = live.begin();
    for (; next != live.end() && blocks[*next].typical_begin < block.typical_end(); ++next)
      block.typical_begin = blocks[*next].typical_end();
    if (next != live.begin()) block.below.push_back(next[-1]);
    if (next != live.end()) blocks[*next].below.push_back(blocks.size());
    live.insert(next, blocks.size());
    blocks.push_back(std::move(block));
  }
  return blocks;
}

/// Leaves out those that are never the greatest, which keeps the formula small.
Extent greatest_of(Extents values) {
  std::ranges::stable_sort(values, std::greater{}, &Extent::typical);
  Extents kept;
  for (const Extent& value : values) {
    if (std::ranges::none_of(kept, [&](const Extent& other) { return is_surely_at_most(value, other); }))
      kept.push_back(value);
  }
  return std::accumulate(kept.begin(), kept.end(), Extent(0), dsl::greater);
}

}  // namespace

void place_lifetimes(const Flow& flow, const std::vector<Lifetime>& lifetimes, Scratch& scratch) {
  const std::vector<Block> blocks = first_fits(flow, lifetimes);
  std::vector<size_t> upwards(blocks.size());
  std::iota(upwards.begin(), upwards.end(), 0);
  std::ranges::stable_sort(upwards, {}, [&](size_t k) { return blocks[k].typical_begin; });
  Extents ends(blocks.size());
  Extents tops(blocks.size());  // The ends of the blocks that none lies above.
  for (const size_t k : upwards) {
    Extents floors;
    for (const size_t lower : blocks[k].below) {
      floors.push_back(ends[lower]);
      tops[lower] = 0;
    }
    const Extent begin = greatest_of(floors);
    scratch.offset_bytes[blocks[k].lifetime->tensor] = scratch.total_bytes + begin;
    tops[k] = ends[k] = begin + blocks[k].bytes;
  }
  scratch.total_bytes += greatest_of(tops);
  for (const Lifetime& lifetime : lifetimes) {
    const Tensor& tensor = flow.tensors[lifetime.tensor];
    if (bytes_of(tensor) > bytes_of(scratch.largest)) scratch.largest = tensor;
  }
}

}  // namespace tc::transform
