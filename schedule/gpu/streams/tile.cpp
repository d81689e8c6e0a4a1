#include "schedule/gpu/streams/tile.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "dsl/bounds.h"
#include "plan/hardware.h"

namespace tc::schedule {
namespace {

constexpr int64_t kLongestTileSide = 8;
constexpr int64_t kLargestTile = 32;
constexpr int64_t kVector = 4;

/// About how many times each element is computed where a plane is cut into blocks that overlap. Infinite if a
/// halo alone would fill a block.
double repeats_of(const Stream& stream, const TileCosts& costs) {
  const auto tiles = [&](size_t d, int64_t length) {
    return static_cast<double>(dsl::ceil_quotient(length, stream.tile[d]));
  };
  std::vector<size_t> sides = stream.plane;
  std::ranges::sort(sides, {}, [&](size_t d) { return tiles(d, costs.extents[d]); });
  double threads = 512;
  double repeats = 1;
  for (size_t k = 0; k < sides.size(); ++k) {
    const size_t d = sides[k];
    const double share = std::floor(std::pow(threads, 1 / static_cast<double>(sides.size() - k)));
    const double storing = share - tiles(d, -costs.halo[d].min) - tiles(d, costs.halo[d].max);
    if (tiles(d, costs.extents[d]) > share) repeats *= storing > 0 ? share / storing : HUGE_VAL;
    threads /= std::min(share, tiles(d, costs.extents[d]));
  }
  return repeats;
}

/// Whether shared memory has room for a block of a few warps, and for one that is more than its halo.
bool fits(const Stream& stream, const TileCosts& costs, const Target& target) {
  constexpr int64_t kFewThreads = 128;
  const int64_t size = dsl::element_count(stream.tile);
  int64_t total = 0;
  int64_t largest = 0;  // A lone exchange has two buffers.
  for (const TileCosts::Exchange& exchange : costs.exchanges) {
    int64_t points = 0;
    for (const size_t d : stream.plane) points += exchange.widths[d] * size / stream.tile[d];
    const int64_t bytes = std::min(points, size) * exchange.element_bytes;
    total += bytes;
    largest = std::max(largest, bytes);
  }
  int64_t threads = 1;
  for (const size_t d : stream.plane) {
    const auto tiles = [&](int64_t length) { return dsl::ceil_quotient(length, stream.tile[d]); };
    threads *= std::min(tiles(costs.extents[d]), tiles(-costs.halo[d].min) + 1 + tiles(costs.halo[d].max));
  }
  return std::max(total, 2 * largest) * (std::max(threads, kFewThreads) + 1) +
             std::ssize(costs.exchanges) * kVectorBytes <=
         target.shared_bytes_per_block;
}

/// About the instructions per element that is wanted.
double cost_of(const Stream& stream, const TileCosts& costs, const Target& target) {
  constexpr double kStepInstructions = 24;  // Per window: a barrier, conditions and addresses.
  constexpr double kUsedShareOfRegisters = 0.925;
  constexpr int64_t kHeldRegisters = 100;
  const int64_t size = dsl::element_count(stream.tile);
  const int64_t words = costs.element_bytes / 4;
  double waste = 1;
  double per_window = kStepInstructions / static_cast<double>(size);
  double pooled = 1;
  double shared_loads = 0;
  double threads = costs.plane_count;
  for (const size_t d : stream.plane) {
    const auto side = static_cast<double>(stream.tile[d]);
    waste *= side * static_cast<double>(dsl::ceil_quotient(costs.extents[d], stream.tile[d])) /
             static_cast<double>(costs.extents[d]);
    per_window += 3 * static_cast<double>(costs.reach[d].count() - 1) / side;
    pooled *= static_cast<double>(std::gcd(costs.pooled_runs[d], stream.tile[d]));
    threads *= static_cast<double>(dsl::ceil_quotient(costs.extents[d], stream.tile[d]));
    shared_loads += costs.shared_loads[d] / side;
  }
  const size_t fastest = stream.plane.back();
  const int64_t run_bytes = stream.tile[fastest] * costs.element_bytes;
  // A warp's access takes as long as the memory that it spans, not just as what it uses.
  const auto passes = [&](int64_t row) {
    return static_cast<double>(run_bytes) /
           static_cast<double>(std::gcd(std::gcd(run_bytes, row * costs.element_bytes), 16));
  };
  const double load =
      stream.only_stores ? 12 * shared_loads : 4 * (passes(costs.extents[fastest]) + shared_loads);
  const double store = target.rates.instructions_per_stored_word * static_cast<double>(words) *
                       (1 + passes(costs.stored_row)) / 2 / pooled;
  const int64_t roomy_words = stream.only_stores ? 24 : 16;
  const int64_t excess = std::max(size * costs.held_words - kHeldRegisters, (size * words - roomy_words) * 4);
  const double crowding = 1 + static_cast<double>(std::max<int64_t>(0, excess)) / 100;
  // The last wave of threads is half empty on average.
  const double registers = static_cast<double>(size * (costs.held_words + 3 * words) + 24);
  const double on_chip = kUsedShareOfRegisters * static_cast<double>(kRegisters * target.multiprocessors);
  const double tail = 1 + 0.5 * on_chip / (threads * registers);
  return repeats_of(stream, costs) * crowding * waste * tail *
         (costs.instructions + load + static_cast<double>(costs.windows) * per_window + store);
}

bool is_light(const Stream& stream, const TileCosts& costs) {
  constexpr int64_t kFewInstructions = 16;  // For each word.
  const int64_t words = costs.element_bytes / 4;
  return costs.windows == 1 && stream.loaded_words > 0 && stream.loaded_words <= 2 * words &&
         stream.walked.size() > 1 && costs.reach[stream.walked.front()].count() <= 3 &&
         costs.instructions <= static_cast<double>(kFewInstructions * words);
}

bool has_aligned_rows(const Stream& stream, const TileCosts& costs) {
  const int64_t row = costs.extents[stream.plane.back()];
  return stream.loaded_words == 1 && row * costs.element_bytes % kSectorBytes == 0 && costs.stored_row == row;
}

/// Tries every tile along the plane's dimensions from `next` on.
void search_tiles(Stream& stream, const TileCosts& costs, const Target& target, size_t next,
                  std::pair<double, Shape>& best) {
  if (next == stream.plane.size()) {
    if (fits(stream, costs, target))
      best = std::min(best, std::pair(cost_of(stream, costs, target), stream.tile));
    return;
  }
  int64_t& side = stream.tile[stream.plane[next]];
  for (; side <= std::min(kLongestTileSide, costs.extents[stream.plane[next]]) &&
         dsl::element_count(stream.tile) <= (stream.is_copy_like ? kVector : kLargestTile);
       ++side) {
    search_tiles(stream, costs, target, next + 1, best);
  }
  side = 1;
}

}  // namespace

bool choose_tile(Context& context, Stream& stream, const TileCosts& costs, double most_repeats) {
  stream.is_light = is_light(stream, costs);
  stream.is_copy_like = stream.is_light && has_aligned_rows(stream, costs);
  stream.only_stores = costs.windows == 1 && stream.loaded_words == 0;
  std::pair best{std::numeric_limits<double>::infinity(), stream.tile};
  search_tiles(stream, costs, context.target, 0, best);
  stream.tile = best.second;
  if (std::isinf(best.first) || repeats_of(stream, costs) > most_repeats) return false;
  for (const size_t d : stream.plane) {
    std::vector<int64_t> sides(std::min(kLongestTileSide, costs.extents[d]));
    std::iota(sides.begin(), sides.end(), 1);
    stream.tile[d] = context.pick(stream.scope, fmt::format("tile{}", d), best.second[d], sides);
  }
  if (dsl::element_count(stream.tile) > kLargestTile)
    throw Refusal("a stream's tile has at most 32 elements");
  return true;
}

}  // namespace tc::schedule
