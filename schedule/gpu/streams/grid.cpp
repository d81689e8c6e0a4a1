#include "schedule/gpu/streams/grid.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <tuple>

#include "dsl/bounds.h"
#include "schedule/cost/occupancy.h"

namespace tc::schedule {
namespace {

using dsl::ceil_quotient;

constexpr size_t kShortChain = 5;  ///< Members: one window and what surrounds it.

class GridChooser {
 public:
  GridChooser(Context& context, const Stream& stream, const std::vector<Member>& members)
      : context_(context), stream_(stream), members_(members) {}

  StreamGrid choose() && {
    choose_sides();
    choose_batch();
    if (!stream_.walked.empty()) choose_walk();
    choose_residents();

    return std::move(grid_);
  }

 private:
  [[nodiscard]] Extent longest_along(size_t d) const {
    Extent extent = 1;
    for (const Member& member : members_) {
      const Extent own = extent_of(member.stage.indices[d]) * member.fold[d];
      extent = extent == 1 ? own : greater(extent, own);
    }
    return extent;
  }

  /// Diagonals wrap around at a constant period, and their planes are laid out to the element.
  [[nodiscard]] Extent pinned_if_diagonal(const Extent& extent) const {
    return stream_.walked.size() > 1 ? Extent(extent.pinned()) : extent;
  }

  /// Of a dimension that is walked or in the plane, for the typical sizes.
  [[nodiscard]] int64_t extent_along(size_t d) const {
    return pinned_if_diagonal(longest_along(d)).typical();
  }

  /// Weighs spills against the warps that hide latency and against a last wave of blocks that is not full.
  void choose_residents() {
    constexpr int64_t kMostWarps = 48;
    const int64_t warps = ceil_quotient(grid_.threads(), kWarp);
    const auto cost = [&](int64_t blocks) {
      const double allowed = registers_per_thread(grid_.threads(), blocks);
      const double spills = std::max(0.0, 1 - 1.15 * allowed / static_cast<double>(registers()));
      const double waves = static_cast<double>(count_of_elements(grid_.block_shape()).typical()) /
                           static_cast<double>(blocks * context_.target.multiprocessors);
      const double tail = waves <= 1 ? 1 : (waves + std::ceil(waves)) / 2 / waves;
      return tail * (1 + 2 * spills) * (1 + 2 / static_cast<double>(blocks * warps));
    };
    const int64_t most = blocks_that_fit(context_.target, {grid_.threads()});
    std::vector<int64_t> counts{1};
    for (int64_t limit = 2 * kSchedulers; limit <= kMostWarps; limit += kSchedulers) {
      if (const int64_t blocks = std::min(most, limit / warps); blocks > counts.back())
        counts.push_back(blocks);
    }
    grid_.resident_blocks = context_.pick(stream_.scope, "resident_blocks",
                                          std::ranges::min(counts, {}, cost), counts, from_to(1, most));
  }

  /// About how many a thread needs: the earlier planes, the loads, and a few planes' worth to work in.
  [[nodiscard]] int64_t registers() const {
    int64_t planes = 2;
    int64_t words = 1;
    for (const Member& member : members_) {
      int64_t oldest = member.running ? member.running->length - 1 : 0;
      for (const Member::Source& source : member.sources) oldest = std::max(oldest, source.age);
      planes += oldest;
      words = std::max<int64_t>(words, dsl::size_in_bytes(member.stage.value->type) / 4);
    }
    const int64_t size = dsl::element_count(stream_.tile);
    return std::min<int64_t>(
        kMostThreadRegisters,
        ((planes + words) * words * 2 + stream_.loaded_words * grid_.unroll) * size / 2 + 24);
  }

  /// Per member, the points of a tile that other threads read.
  [[nodiscard]] std::vector<std::set<Shape>> exchanged_points() const {
    std::vector<std::set<Shape>> exchanged(members_.size());
    const Strides strides = dsl::row_major_strides(stream_.tile);
    for (const Member& member : members_) {
      for (int64_t position = 0; position < dsl::element_count(stream_.tile); ++position) {
        for (const Member::Source& source : member.sources) {
          Shape point;
          bool is_computed = true;
          bool is_outside = false;
          for (const size_t d : stream_.plane) {
            const int64_t own = position / strides[d] % stream_.tile[d];
            point.push_back(dsl::floor_remainder(own + source.offset[d], stream_.tile[d]));
            is_computed = is_computed && own % member.fold[d] == 0;
            is_outside = is_outside || point.back() != own + source.offset[d];
          }
          if (is_computed && is_outside) exchanged[source.member].insert(std::move(point));
        }
      }
    }
    return exchanged;
  }

  /// The largest block whose exchanged points fit shared memory. Each takes a cell per thread and one more,
  /// and twice that if a walk exchanges only one member.
  [[nodiscard]] int64_t affordable_threads() const {
    const std::vector<std::set<Shape>> exchanged = exchanged_points();
    int64_t bytes = 0;
    int64_t arrays = 0;
    for (size_t m = 0; m < members_.size(); ++m) {
      bytes += std::ssize(exchanged[m]) * dsl::size_in_bytes(members_[m].stage.value->type);
      arrays += exchanged[m].empty() ? 0 : 1;
    }
    if (arrays == 0) return kMostThreads;
    if (arrays == 1 && !stream_.walked.empty()) bytes *= 2;
    return (context_.target.shared_bytes_per_block - arrays * kVectorBytes) / bytes - 1;
  }

  /// A side that takes about `blocks` at the typical sizes. With threads for the halo, more blocks can serve
  /// a longer one. So a side that varies has those even in a lone block, unless they would be a large share.
  [[nodiscard]] StreamGrid::Side side_of(size_t d, int64_t blocks) const {
    const int64_t tile = stream_.tile[d];
    const int64_t storing = ceil_quotient(ceil_quotient(extent_along(d), tile), blocks);
    Interval halo{0, 0};
    for (const Member& member : members_)
      halo = {std::min(halo.min, member.halo[d].min), std::max(halo.max, member.halo[d].max)};
    const int64_t skipped = ceil_quotient(-halo.min, tile);
    const int64_t around = skipped + ceil_quotient(halo.max, tile);
    const Extent extent = pinned_if_diagonal(longest_along(d));
    if (blocks == 1 && (!extent.varies() || 2 * around > storing)) return {d, tile, storing, 1, 0, storing};
    return {d, tile, storing + around, ceil_quotient(extent, storing * tile), skipped, storing};
  }

  /// Cuts the side with the most threads to spare until the plane fits a block.
  void choose_sides() {
    const int64_t usual =
        std::clamp<int64_t>(power_below(threads_that_fit(registers())), 128, stream_.is_light ? 256 : 512);
    const int64_t most = std::min(affordable_threads_, context_.pick(stream_.scope, "plane_threads", usual,
                                                                     powers_of_two(kWarp, kMostThreads)));
    for (const size_t d : stream_.plane) grid_.sides.push_back(side_of(d, 1));
    while (grid_.plane_threads() > most) {
      const auto spare = [&](const StreamGrid::Side& side) {
        return side_of(side.dimension, extent_along(side.dimension)).threads < side.threads ? side.storing
                                                                                            : 0;
      };
      StreamGrid::Side& side = *std::ranges::max_element(grid_.sides, {}, spare);
      if (spare(side) == 0) break;
      const int64_t needed = side.storing > 2 * most ? most : side.storing - 1;
      side = side_of(side.dimension,
                     ceil_quotient(ceil_quotient(extent_along(side.dimension), side.tile), needed));
    }
    if (grid_.plane_threads() > kMostThreads) throw Refusal("a stream's halo alone outgrows a block");
    for (const StreamGrid::Side& side : grid_.sides) {
      if (side.blocks == 1)
        std::ignore = decide_at_most(longest_along(side.dimension), side.storing * side.tile);
    }
  }

  /// Whether stores are the bottleneck and end in the middle of sectors, which neighbouring planes would
  /// fill.
  [[nodiscard]] bool stores_ragged_rows() const {
    const Stage& last = members_.back().stage;
    const int64_t row_bytes =
        extent_of(last.indices[stream_.plane.back()]).typical() * dsl::size_in_bytes(last.value->type);
    return members_.size() <= kShortChain && stream_.walked.size() > 1 && row_bytes % kSectorBytes != 0;
  }

  void choose_batch() {
    int64_t padding = 0;
    int64_t longest = 1;
    for (const size_t d : stream_.walked) {
      longest = std::max(longest, extent_along(d));
      for (const Member& member : members_)
        padding = std::max(padding, member.is_padded[d] ? member.padding : 0);
    }
    for (size_t d = 0; d < stream_.tile.size(); ++d) {
      if (std::ranges::count(stream_.plane, d) > 0 || std::ranges::count(stream_.walked, d) > 0) continue;
      grid_.batch.push_back(d);
      grid_.batch_extents.push_back(longest_along(d));
    }
    // The planes beyond a diagonal's end hold the padding, so that the walk need not mind where it wraps.
    for (size_t k = 1; k < stream_.walked.size(); ++k) {
      grid_.batch.push_back(stream_.walked[k]);
      grid_.batch_extents.emplace_back(longest + padding);
    }
    const bool is_ragged = stores_ragged_rows();
    const int64_t most_threads = std::min<int64_t>(affordable_threads_, is_ragged ? 512 : 256);
    std::vector<int64_t> counts;
    for (int64_t count = 1; count * grid_.plane_threads() <= most_threads &&
                            count <= count_of_elements(grid_.batch_extents).typical();
         ++count)
      counts.push_back(count);
    if (counts.empty()) return;
    // The share of lanes that a block wastes, and a slight preference for small blocks.
    constexpr double kIdealThreads = 64;
    constexpr double kCostPerOtherThread = 1.0 / 2000;
    constexpr double kCostOfRaggedEnds = 0.6;
    constexpr double kWorthTrying = 0.11;
    const auto cost = [&](int64_t count) {
      const auto threads = static_cast<double>(count * grid_.plane_threads());
      const auto rounded = static_cast<double>(dsl::round_up(count * grid_.plane_threads(), kWarp));
      return rounded / threads + std::abs(rounded - kIdealThreads) * kCostPerOtherThread +
             (is_ragged ? kCostOfRaggedEnds / static_cast<double>(count) : 0);
    };
    const int64_t best = std::ranges::min(counts, {}, cost);
    const Legality fits = from_to(1, counts.back());
    std::erase_if(counts,
                  [&](int64_t count) { return count != 1 && cost(count) > cost(best) + kWorthTrying; });
    grid_.planes_per_block = context_.pick(stream_.scope, "planes", best, counts, fits);
  }

  void choose_walk() {
    const size_t d = stream_.walked.front();
    Extent whole = 1;
    int64_t lag = 0;
    int64_t early = 0;
    for (const Member& member : members_) {
      early = std::min(early, member.lag + member.halo[d].min);
      if (!member.is_stored) continue;
      const Extent own = pinned_if_diagonal(extent_of(member.stage.indices[d]));
      whole = whole == 1 ? own : greater(whole, own);
      lag = std::max(lag, member.lag);
    }
    const int64_t length = whole.typical();
    const int64_t wanted = int64_t{context_.target.multiprocessors} * kRegisters / registers();
    const int64_t threads = count_of_elements(grid_.block_shape()).typical() * grid_.threads();
    const int64_t most = std::max<int64_t>(1, length / std::max<int64_t>(4, 2 * (lag - early)));
    // Enough for a few waves, while the steps that only fill registers stay few.
    const int64_t usual =
        power_below(std::max(std::min(wanted / threads, most),
                             stream_.only_stores ? most / 2 : std::min(4 * wanted / threads, most / 8)));
    std::vector<int64_t> counts = powers_of_two(1, most);
    if (counts.back() != most) counts.push_back(most);
    const int64_t segments =
        context_.pick(stream_.scope, "segments", stream_.is_light ? most : usual, counts);
    grid_.segment_length = ceil_quotient(whole, segments);
    grid_.segments = whole.varies() ? segments : ceil_quotient(length, grid_.segment_length.typical());
    grid_.first_step = grid_.segments > 1 ? early : 0;
    grid_.steps = grid_.segment_length + lag - grid_.first_step;
    // Short steps, one at a time, leave the memory system short of requests.
    const bool is_short =
        members_.size() <= kShortChain && stream_.loaded_words * dsl::element_count(stream_.tile) <= 16;
    const bool is_crowded = stream_.is_light && stream_.loaded_words > 2;
    grid_.unroll = context_.pick(stream_.scope, "unroll", !is_short ? 1 : is_crowded ? 3 : 4, {1, 2, 3, 4});
  }

  Context& context_;
  const Stream& stream_;
  const std::vector<Member>& members_;
  int64_t affordable_threads_ = std::max<int64_t>(1, affordable_threads());
  StreamGrid grid_;
};

}  // namespace

int64_t StreamGrid::plane_threads() const {
  Shape counts;
  for (const Side& side : sides) counts.push_back(side.threads);
  return dsl::element_count(counts);
}

Extents StreamGrid::block_shape() const {
  Extents shape{ceil_quotient(count_of_elements(batch_extents), planes_per_block), segments};
  for (const Side& side : sides) shape.emplace_back(side.blocks);
  return shape;
}

StreamGrid choose_grid(Context& context, const Stream& stream, const std::vector<Member>& members) {
  return GridChooser(context, stream, members).choose();
}

}  // namespace tc::schedule
