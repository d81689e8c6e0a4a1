#include "schedule/gpu/direct/direct_layout.h"

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>
#include <set>

#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/tuples.h"
#include "dsl/bounds.h"
#include "dsl/statement.h"
#include "kernel/capacity.h"
#include "schedule/cost/occupancy.h"
#include "transform/analysis/readers.h"
#include "transform/analysis/traffic.h"
#include "transform/fusion/windows.h"
#include "transform/products/product.h"

namespace tc::schedule {
namespace {

using dsl::ceil_quotient;

constexpr int64_t kUsualThreads = 256;
/// A reduction up to this size is cheaper to repeat in every thread than to share.
constexpr int64_t kTinyReduction = 8;
/// Bounds the text, and with it the compile time.
constexpr int64_t kMostNodesPerThread = 6000;

/// The largest power of two up to `most` that divides `count`.
int64_t dividing_power(const Extent& count, int64_t most) {
  return std::gcd(power_below(most), count.divisor());
}

int64_t typical_extent(const Expr& index) { return extent_of(index).typical(); }
int64_t typical_count(const std::vector<Expr>& indices) { return count_of(indices).typical(); }

/// What surely divides the `contiguous_run`.
int64_t run_divisor(const Access& read, std::vector<Expr> variables) {
  const int64_t run = contiguous_run(read, variables);
  std::erase_if(variables, [&](const Expr& variable) {
    return stride_along(read, variable) == 0 || stride_along(read, variable) >= run;
  });
  return count_of(variables).varies() ? std::gcd(run, count_of(variables).divisor()) : run;
}

/// Whether `index` walks one contiguous run of `read` in an order of its own.
bool is_shuffled_along(const Access& read, const Expr& index) {
  const Expr moved = minus(read.offset, substitute(read.offset, {index}, {integer(0)}));
  return moved->variables == index->variables && moved->bounds == index->bounds;
}

class LayoutChooser {
 public:
  LayoutChooser(Context& context, const std::vector<Stage>& stages)
      : context_(context),
        tensor_(stages.front().tensor),
        write_(access_of(context.flow, tensor_, stages.front().indices)),
        sliding_(costly_sliding_index(stages)) {
    values_ = values_of(stages);
    reads_ = reads_by_size(context.flow, values_);
    dsl::visit(values_, [&](const Expr& node) { nodes_ += node->type == Type::int64 ? 0 : 1; });
    find_band(stages.front());
  }

  DirectLayout choose(bool may_split) && {
    const bool lanes_reduce =
        points_ > 1 && context_.pick_flag(tensor_, "lanes_reduce", is_reduction_contiguous());
    choose_y(lanes_reduce);
    if (!layout_.staged.empty()) {
      spread_square();
    } else if (lanes_reduce) {
      spread_reduction_first();
    } else {
      spread_band_first();
    }
    if (may_split && layout_.inner.empty()) choose_splits();
    const int64_t tile = tile_points();
    if (tile > 16 && tile * nodes_ > kMostNodesPerThread) throw Refusal("the tile makes too long a kernel");
    if (layout_.threads() < kWarp || layout_.threads() > kMostThreads)
      throw Refusal("a block has 32 to 1024 threads");
    choose_unroll_limit(tile);
    return std::move(layout_);
  }

 private:
  int64_t pick(const std::string& knob, int64_t suggested, int64_t least, int64_t most) {
    return context_.pick(tensor_, knob, suggested, powers_of_two(least, most));
  }

  [[nodiscard]] int64_t wanted_threads() const { return busy_threads(context_.target); }
  [[nodiscard]] int64_t tile_points() const { return layout_.x_vector * layout_.x_unroll * layout_.y_tile; }
  [[nodiscard]] int64_t affordable_tile() const { return power_below(kMostNodesPerThread / 4 / nodes_); }

  void find_band(const Stage& stage) {
    std::vector<Expr> indices = stage.indices;
    std::erase_if(indices, [](const Expr& index) { return extent_of(index) == 1; });
    const std::vector<Expr> reductions = free_reductions(values_);
    std::vector<Expr> broadcast;
    std::ranges::copy_if(reductions, std::back_inserter(broadcast), [&](const Expr& reduction) {
      const bool is_row =
          typical_count(indices) == typical_count(used_by(reduction, stage.indices)) * point_count(reduction);
      return (point_count(reduction) > kTinyReduction || is_row) &&
             reduction->variables.size() < indices.size();
    });
    // A tiny reduction's indices in the band would have each of their points repeat a long one.
    const auto is_tiny = [](const Expr& reduction) { return point_count(reduction) <= kTinyReduction; };
    if (!std::ranges::all_of(broadcast, is_tiny)) std::erase_if(broadcast, is_tiny);
    for (const Expr& index : in_memory_order(write_, indices)) {
      const bool is_band = broadcast.empty() ||
                           std::ranges::any_of(broadcast, [&](const Expr& r) { return dsl::uses(r, index); });
      (is_band ? layout_.x : layout_.inner).push_back(index);
    }
    for (const Expr& reduction : reductions) {
      if (std::ranges::any_of(layout_.inner, [&](const Expr& index) { return dsl::uses(reduction, index); }))
        continue;
      if (point_count(reduction) > points_) {
        points_ = point_count(reduction);
        largest_ = reduction;
      }
      layout_.reductions.push_back(reduction);
    }
    std::erase_if(layout_.reductions, [&](const Expr& r) {
      return point_count(r) <= kTinyReduction && point_count(r) < points_;
    });
    if (!reads_.empty() && reads_.front().bytes >= 8 * write_.bytes)
      layout_.x = in_memory_order(reads_.front(), layout_.x);
  }

  /// `points_`, as a formula if that varies.
  [[nodiscard]] Extent reduced_extent() const {
    const Extent count = largest_ ? count_of(bound_variables(largest_)) : 1;
    return count.typical() == points_ ? count : points_;
  }

  /// Whether the stages walk their rows more than once.
  [[nodiscard]] bool is_revisited() const { return !layout_.inner.empty() || layout_.reductions.size() > 1; }

  /// How many points a team must have room for, to keep a row in registers.
  [[nodiscard]] int64_t row_capacity() const {
    return std::max(capacity_for(reduced_extent()), capacity_for(count_of(layout_.inner)));
  }

  /// The largest read that moves along the largest reduction.
  [[nodiscard]] std::optional<Access> reduced_read() const {
    for (const Access& read : reads_by_size(context_.flow, {largest_})) {
      if (std::ranges::any_of(bound_variables(largest_),
                              [&](const Expr& v) { return dsl::uses(read.offset, v); }))
        return read;
    }
    return std::nullopt;
  }

  [[nodiscard]] bool is_reduction_contiguous() const {
    const std::optional<Access> read = reduced_read();
    if (layout_.x.empty()) return true;
    if (!read) return !layout_.inner.empty();
    const int64_t band_stride = stride_along(*read, layout_.x.back());
    if (band_stride == 1 || points_ <= kTinyReduction) return false;
    return contiguous_run(*read, bound_variables(largest_)) * read->element_bytes >= 32 ||
           typical_count(layout_.x) < kWarp || (band_stride * read->element_bytes > 32 && points_ >= 64);
  }

  /// Whether a large read is contiguous along `index` though the threads' own index strides through it.
  [[nodiscard]] bool is_transposed(const Access& read, const Expr& index) const {
    return read.bytes * 4 >= write_.bytes &&
           (stride_along(read, index) == 1 || is_shuffled_along(read, index)) &&
           stride_along(read, layout_.x.back()) * read.element_bytes > 32;
  }

  /// A warp that covers only a few short rows reads each in runs anyway.
  [[nodiscard]] std::optional<size_t> transposed_index() const {
    constexpr int64_t kShortRow = 8;
    for (const Access& read : reads_) {
      for (size_t k = 0; k + 1 < layout_.x.size(); ++k) {
        if (is_transposed(read, layout_.x[k]) && stride_along(write_, layout_.x[k]) >= kShortRow) return k;
      }
    }
    return std::nullopt;
  }

  void choose_staged_reads() {
    constexpr int64_t kLeastSide = 24;
    constexpr size_t kMostStaged = 4;
    if (!dsl::collect(values_, Kind::reduce).empty() || affordable_tile() < 16) return;
    for (const Expr& read : dsl::collect(values_, Kind::read)) {
      if (layout_.staged.size() < kMostStaged && dsl::collect(read->operands, Kind::read).empty() &&
          is_transposed(access_of(context_.flow, read->id, read->operands), layout_.y))
        layout_.staged.push_back(read);
    }
    const bool pays = typical_extent(layout_.y) >= kLeastSide && typical_count(layout_.x) >= kLeastSide;
    if (!layout_.staged.empty() && !context_.pick_flag(tensor_, "staged", pays)) layout_.staged.clear();
  }

  /// Each row of a rectangle is padded by one element. The smallest rectangles fit every card.
  [[nodiscard]] int64_t staged_bytes(int64_t x_span, int64_t y_span) const {
    int64_t bytes = 0;
    for (const Expr& read : layout_.staged)
      bytes += x_span * (y_span + 1) * dsl::size_in_bytes(context_.flow.tensors[read->id].type);
    return bytes;
  }

  /// A block takes a rectangle whose sides are both a few cache lines long.
  void spread_square() {
    const int64_t extent = typical_count(layout_.x);
    const int64_t height = typical_extent(layout_.y);
    const bool is_plentiful = extent * height >= 16 * wanted_threads();
    const int64_t usual = !is_plentiful               ? 32
                          : write_.element_bytes >= 8 ? 32
                          : write_.element_bytes >= 4 ? 64
                                                      : 128;
    // Where rows start in the middle of a sector, each run's two ends cost a read as well as a write.
    const bool is_ragged = is_plentiful &&
                           stride_along(write_, layout_.y) * write_.element_bytes % kSectorBytes != 0 &&
                           extent >= 512;
    int64_t x_span = is_ragged ? std::min<int64_t>(256, (extent >= 2048 ? 4 : 2) * usual) : usual;
    int64_t y_span = height <= 32 || !is_plentiful || is_ragged ? 32 : 64;
    while (std::max(x_span, y_span) > 32 &&
           staged_bytes(x_span, y_span) > context_.target.shared_bytes_per_block)
      (y_span > 32 ? y_span : x_span) /= 2;
    x_span = pick("x_span", x_span, 32, 256);
    y_span = pick("y_span", y_span, 32, 128);
    // The blocks that share such a sector should run together, if the cache also holds what the next row of
    // blocks reads again.
    constexpr int64_t kCachedBytes = 1 << 22;
    layout_.x_first =
        context_.pick_flag(tensor_, "x_first", is_ragged && staged_bytes(extent, y_span) <= kCachedBytes);
    const auto is_affine = [](const Expr& read) { return dsl::has_affine_subscripts(read); };
    layout_.loads_onward = context_.pick_flag(
        tensor_, "load_onward",
        layout_.x_first && std::ranges::all_of(dsl::collect(values_, Kind::read), is_affine));
    layout_.x_vector =
        dividing_power(count_of(layout_.x), std::min(natural_vector(), x_span * y_span / kUsualThreads));
    layout_.x_threads = std::min(kWarp, x_span / layout_.x_vector);
    layout_.x_unroll = x_span / layout_.x_vector / layout_.x_threads;
    layout_.y_threads = kUsualThreads / layout_.x_threads;
    layout_.y_tile = y_span / layout_.y_threads;
  }

  /// An index along which the reads of a reduction are mostly the same elements.
  [[nodiscard]] std::optional<size_t> reusing_index() const {
    if (points_ == 1 || !layout_.inner.empty()) return std::nullopt;
    for (size_t k = layout_.x.size() - 1; k-- > 0;) {
      const auto ignores = [&](const Access& read) {
        return !dsl::uses(read.offset, layout_.x[k]) && !read.offset->variables.empty();
      };
      // A few short rows are read in one run by a warp that takes them as they lie.
      const bool is_tiny = typical_extent(layout_.x[k]) < 4 && stride_along(write_, layout_.x[k]) < kWarp;
      if (!is_tiny && std::ranges::any_of(reads_by_size(context_.flow, {largest_}), ignores)) return k;
    }
    return std::nullopt;
  }

  /// A short index on which most of the arithmetic of a reduction does not depend, such as the coordinate in
  /// the gradient of a function of distances.
  [[nodiscard]] std::optional<size_t> sharing_index() const {
    constexpr int64_t kLongest = 4;
    if (points_ < kWarp || !layout_.inner.empty()) return std::nullopt;
    for (size_t k = 0; k < layout_.x.size(); ++k) {
      std::vector<Expr> shared;
      dsl::visit({largest_->operands.back()}, [&](const Expr& node) {
        if (!dsl::uses(node, layout_.x[k]) && !used_by(node, bound_variables(largest_)).empty())
          shared.push_back(node);
      });
      if (typical_extent(layout_.x[k]) <= kLongest &&
          2 * instruction_estimate(shared) > instruction_estimate({largest_->operands.back()}))
        return k;
    }
    return std::nullopt;
  }

  void choose_y(bool lanes_reduce) {
    if (layout_.x.size() < 2) return;
    const std::optional<size_t> transposed = lanes_reduce ? std::nullopt : transposed_index();
    const bool is_plentiful = typical_count(layout_.x) * (lanes_reduce ? kWarp : 1) >= 8 * wanted_threads();
    const std::optional<size_t> sharing = sharing_index();
    const auto from_one = [](std::optional<size_t> index) {
      return index ? static_cast<int64_t>(*index) + 1 : 0;
    };
    int64_t suggested = from_one(transposed);
    if (suggested == 0) suggested = from_one(sharing);
    if (suggested == 0 && is_plentiful) suggested = from_one(reusing_index());
    if (const auto sliding = std::ranges::find(layout_.x, sliding_);
        is_plentiful && !transposed && sliding < layout_.x.end() - 1)
      suggested = sliding - layout_.x.begin() + 1;
    std::vector<int64_t> candidates(layout_.x.size() + (sharing ? 1 : 0));
    std::iota(candidates.begin(), candidates.end(), 0);
    const int64_t chosen = context_.pick(tensor_, "y_index", suggested, candidates);
    if (chosen == 0) return;
    layout_.y = layout_.x[chosen - 1];
    layout_.x.erase(layout_.x.begin() + chosen - 1);
    choose_staged_reads();
    if (!layout_.staged.empty()) return;
    const int64_t extent = typical_extent(layout_.y);
    const int64_t tile = transposed ? std::min<int64_t>(8, kVectorBytes / reads_.front().element_bytes) : 4;
    layout_.slides = layout_.y == sliding_;
    layout_.y_tile = pick("y_tile",
                          layout_.slides ? kSlidingTile
                                         : std::min({tile, extent == 3 ? extent : power_below(extent),
                                                     std::max<int64_t>(1, affordable_tile() / 4)}),
                          1, std::min<int64_t>(16, extent));
    const int64_t most_threads = std::min(kWarp, power_above(ceil_quotient(extent, layout_.y_tile)));
    layout_.y_threads =
        pick("y_threads", transposed ? std::min<int64_t>(8, most_threads) : 1, 1, most_threads);
  }

  /// Where a reduction reads short runs that the next point of the band continues, as pooling does, a warp
  /// must hold enough teams to read whole cache lines.
  [[nodiscard]] int64_t largest_coalesced_team(const Access& read, int64_t run) const {
    const int64_t run_bytes = run * read.element_bytes;
    const bool is_continued = !layout_.x.empty() && stride_along(read, layout_.x.back()) == run &&
                              typical_extent(layout_.x.back()) * run_bytes >= kLineBytes;
    return is_continued && run < points_ && run_bytes < kLineBytes
               ? power_above(kWarp * run_bytes / (2 * kLineBytes))
               : kMostThreads;
  }

  /// Neighbouring threads take neighbouring pieces of one reduction.
  void spread_reduction_first() {
    const std::optional<Access> read = reduced_read();
    const int64_t run = read ? contiguous_run(*read, bound_variables(largest_)) : 1;
    // A short row's team fills one sector, so half the vector leaves a thread half the values to hold.
    const bool holds_much = nodes_ > 64 || (read && large_read_bytes() > read->element_bytes);
    const bool halves_vector = !layout_.inner.empty() && holds_much && points_ > 64 && points_ <= 128;
    const int64_t vector =
        read ? dividing_power(run_divisor(*read, bound_variables(largest_)),
                              std::min<int64_t>(halves_vector ? 4 : 8, kVectorBytes / read->element_bytes))
             : 1;
    layout_.team_vector = pick("team_vector", vector, 1, dividing_power(reduced_extent(), 16));
    const int64_t pieces = (is_revisited() ? row_capacity() : points_) / layout_.team_vector;
    const int64_t rows = typical_count(layout_.x) * layout_.y_strips().typical();
    // A read that ignores the row is worth sharing between rows; it then comes from the cache.
    const bool is_reused =
        read && layout_.inner.empty() && !layout_.x.empty() && !dsl::uses(read->offset, layout_.x.back());
    const int64_t unroll = is_reused && rows >= 1024
                               ? std::clamp<int64_t>(affordable_tile() / layout_.y_tile, 1,
                                                     8 / std::min<int64_t>(2, layout_.y_tile))
                               : 1;
    layout_.x_unroll = pick("x_unroll", unroll, 1, std::min<int64_t>(8, typical_count(layout_.x)));
    const int64_t pieces_per_thread = 32 / vector;
    int64_t team = std::clamp(power_above(pieces / pieces_per_thread),
                              std::min(power_below(pieces / (pieces >= 64 ? 4 : 2)), 32 / vector),
                              layout_.inner.empty() ? (is_reused ? kWarp : kUsualThreads) : kMostThreads);
    while (team < std::min(pieces, kMostThreads / 2) && rows / layout_.x_unroll * team < wanted_threads())
      team *= 2;
    if (read && layout_.inner.empty()) team = std::min(team, largest_coalesced_team(*read, run));
    choose_threads(std::min(team, kMostThreads / layout_.y_threads),
                   std::min(kMostThreads, power_above(pieces)), false,
                   [](int64_t size) { return size >= 64 ? size : kUsualThreads; });
  }

  /// What a vector along `x` must divide. Plain element-wise work leaves an end that varies to its last
  /// block.
  [[nodiscard]] int64_t x_divisor() const {
    const Extent extent = count_of(layout_.x);
    const bool has_last_block = extent.varies() && !layout_.y && dsl::collect(values_, Kind::reduce).empty();
    return has_last_block ? power_below(extent.least()) : extent.divisor();
  }

  /// Neighbouring threads take neighbouring points of the band.
  void spread_band_first() {
    const int64_t extent = typical_count(layout_.x);
    const int64_t strips = layout_.y_strips().typical();
    const bool is_long = points_ >= 32;
    // A vector that straddles two rows would make each of a long reduction's loads a scalar one.
    const std::optional<Access> read = is_long ? reduced_read() : std::nullopt;
    const int64_t row =
        read && contiguous_run(*read, layout_.x) > 1 ? contiguous_run(*read, layout_.x) : extent;
    // Neighbours share the loads of a reduction that do not depend on them.
    const bool is_reused = read && !layout_.x.empty() && !dsl::uses(read->offset, layout_.x.back());
    int64_t vector =
        dividing_power(row == extent ? x_divisor() : std::gcd(x_divisor(), run_divisor(*read, layout_.x)),
                       std::min(std::max<int64_t>(natural_vector(), is_reused ? 4 : 1),
                                std::max<int64_t>(1, affordable_tile() / layout_.y_tile)));
    while (vector > 1 && extent / vector * strips * (is_long ? points_ / 4 : 2) < wanted_threads())
      vector /= 2;
    if (vector * layout_.y_tile > 16 && nodes_ > 64) vector = std::max<int64_t>(1, 16 / layout_.y_tile);
    layout_.x_vector = pick("x_vector", vector, 1, dividing_power(x_divisor(), 16));
    const int64_t pieces = extent / layout_.x_vector * strips;
    // One 16-byte load per thread leaves the memory system short of requests.
    const int64_t bytes_in_flight = layout_.x_vector * layout_.y_tile * points_ * large_read_bytes();
    const int64_t unroll = std::min({32 / bytes_in_flight, pieces / wanted_threads() / 2,
                                     affordable_tile() / layout_.x_vector / layout_.y_tile,
                                     16 / layout_.x_vector / layout_.y_tile});
    layout_.x_unroll =
        pick("x_unroll", power_below(unroll), 1, std::min<int64_t>(8, extent / layout_.x_vector));
    int64_t team = 1;
    // The threads that load one row should span a cache line, and more where the card stays busy all the
    // same.
    const bool is_wide =
        is_long && layout_.inner.empty() && pieces * (kMostThreads / kWarp) >= wanted_threads();
    const int64_t row_threads =
        std::min(is_wide ? kWarp : std::max<int64_t>(8, kWarp / layout_.x_vector),
                 power_above((read ? std::max(row, nearby_points(*read)) : row) / layout_.x_vector));
    const int64_t most_team = kMostThreads / 2 / std::max(layout_.y_threads, row_threads);
    while (is_long && team < most_team && team * 8 <= points_ && pieces * team < wanted_threads()) team *= 2;
    if (!layout_.inner.empty())
      team = std::max(team, std::min(most_team, power_above(points_ * layout_.x_vector / 32)));
    choose_threads(team, std::min<int64_t>(256, power_below(points_)), true, [&](int64_t size) {
      const int64_t least_threads = size * layout_.y_threads == 1 ? kUsualThreads / 2 : kUsualThreads;
      return std::clamp(size * layout_.y_threads * row_threads, least_threads, kMostThreads);
    });
  }

  /// How many neighbouring points of the band read memory that has no large gaps.
  [[nodiscard]] int64_t nearby_points(const Access& read) const {
    int64_t points = 1;
    for (size_t k = layout_.x.size(); k > 0 && stride_along(read, layout_.x[k - 1]) <= 4 * points; --k)
      points *= typical_extent(layout_.x[k - 1]);
    return points;
  }

  /// Per point, of the tensors that are about as large as the largest one.
  [[nodiscard]] int64_t large_read_bytes() const {
    std::map<TensorId, int64_t> bytes;
    for (const Access& read : reads_) {
      if (2 * read.bytes >= reads_.front().bytes) bytes[read.tensor] = read.element_bytes;
    }
    int64_t total = bytes.empty() ? 4 : 0;
    for (const auto& [tensor, size] : bytes) total += size;
    return total;
  }

  /// As many points as make the largest access 16 bytes.
  [[nodiscard]] int64_t natural_vector() const {
    if (layout_.x.empty()) return 1;
    const Access& largest = reads_.empty() || reads_.front().bytes < write_.bytes ? write_ : reads_.front();
    const int64_t stride = stride_along(largest, layout_.x.back());
    const int64_t step_bytes =
        stride >= 1 && stride <= 8 ? stride * largest.element_bytes : write_.element_bytes;
    return std::clamp<int64_t>(kVectorBytes / step_bytes, 1, 16);
  }

  [[nodiscard]] int64_t x_pieces() const {
    return ceil_quotient(typical_count(layout_.x), layout_.x_vector * layout_.x_unroll);
  }

  /// For a block of about `usual_threads`, with `others` for each thread along `x`.
  [[nodiscard]] int64_t usual_x_threads(int64_t usual_threads, int64_t others) const {
    int64_t threads =
        std::max({int64_t{1}, kWarp / others, std::min(usual_threads / others, power_above(x_pieces()))});
    const auto blocks = [&] {
      return ceil_quotient(x_pieces(), threads) *
             ceil_quotient(layout_.y_strips().typical(), layout_.y_threads);
    };
    while (threads > 8 && threads * others > 64 && blocks() < context_.target.multiprocessors) threads /= 2;
    return threads;
  }

  /// Sets the team, as near to `team` as its partial results fit shared memory, and the threads along `x`.
  /// `usual_threads` gives a block's size for a team's.
  void choose_threads(int64_t team, int64_t most_team, bool is_strided,
                      const std::function<int64_t(int64_t)>& usual_threads) {
    const auto x_threads = [&](int64_t size) {
      return usual_x_threads(usual_threads(size), size * layout_.y_threads);
    };
    const auto shared_bytes = [&](int64_t size) {
      const int64_t teams = x_threads(size) * layout_.y_threads;
      return shared_bytes_to_reduce({size, is_strided ? teams : 1}, size * teams, layout_.reductions,
                                    tile_points());
    };
    while (shared_bytes(team) > context_.target.shared_bytes_per_block) team /= 2;
    layout_.team.size = pick("team", team, 1, most_team);
    const int64_t others = layout_.team.size * layout_.y_threads;
    layout_.x_threads = pick("x_threads", x_threads(layout_.team.size), std::max<int64_t>(1, kWarp / others),
                             std::min(kMostThreads / others, power_above(x_pieces())));
    if (is_strided) layout_.team.stride = layout_.x_threads * layout_.y_threads;
  }

  void choose_splits() {
    constexpr int64_t kLeastPointsPerThread = 16;
    const int64_t threads = x_pieces() * layout_.y_strips().typical() * layout_.team.size;
    const int64_t most = points_ / layout_.team.size / kLeastPointsPerThread;
    if (most < 2) return;
    // A launch more is little beside many megabytes that only some multiprocessors would load.
    constexpr double kManyBytes = 1 << 23;
    const bool is_starved = !reads_.empty() && reads_.front().bytes >= kManyBytes &&
                            4 * threads < 3 * layout_.threads() * context_.target.multiprocessors;
    const bool pays = threads * 2 <= wanted_threads() && (most >= 8 || is_starved);
    layout_.splits = context_.pick(
        tensor_, "splits", pays ? power_below(std::min(most, 4 * wanted_threads() / threads)) : 1,
        powers_of_two(1, std::min<int64_t>(most, 4096)),
        [&](int64_t splits) { return splits == power_below(splits) && splits <= most; });
  }

  /// A row that the stages walk more than once stays in registers if all its points are written out.
  void choose_unroll_limit(int64_t tile) {
    if (dsl::collect(values_, Kind::reduce).empty()) return;
    const int64_t per_thread =
        ceil_quotient(row_capacity(), layout_.team.size * layout_.team_vector) * layout_.team_vector;
    constexpr double kShareForRow = 0.8;  // The other registers hold addresses and totals.
    const auto spare = static_cast<int64_t>(kShareForRow * registers_per_thread(layout_.threads()));
    const int64_t registers =
        std::min<int64_t>(128, spare) * 4 / (reads_.empty() ? 4 : std::max(4, reads_.front().element_bytes));
    const int64_t most =
        std::max(layout_.team_vector, std::min<int64_t>(128, kMostNodesPerThread / tile / nodes_));
    const double terms = static_cast<double>(points_) * static_cast<double>(typical_count(layout_.x));
    const auto is_by_term = [&](const Access& read) { return read.bytes >= terms * read.element_bytes; };
    std::set<TensorId> rows;
    for (const Access& read : reads_) {
      if (is_by_term(read)) rows.insert(read.tensor);
    }
    const bool has_room_for_one = is_revisited() && per_thread * tile <= registers && per_thread <= most;
    const bool is_too_wide = has_room_for_one && per_thread * tile * std::ssize(rows) > registers;
    const bool fits = has_room_for_one && !is_too_wide;
    // The later members of a tuple come back to each value that a trip of the loop has loaded. Several
    // operands with an element for each term share the registers.
    const bool keeps_loads = std::ranges::any_of(values_, has_tuples) ||
                             (points_ > 1 && std::ranges::count_if(reads_, is_by_term) > 1);
    const int64_t in_flight = is_too_wide   ? std::min<int64_t>(64, registers / 2 / std::ssize(rows))
                              : keeps_loads ? 64
                                            : 128;
    const int64_t usual = std::clamp<int64_t>(power_below(in_flight / tile), 4, 32);
    layout_.unroll_limit = pick("unroll", fits ? per_thread : std::min(usual, most), 1, most);
    if (!fits || layout_.splits > 1) return;
    assume_capacity(reduced_extent());
    assume_capacity(count_of(layout_.inner));
  }

  Context& context_;
  TensorId tensor_;
  Access write_;
  Expr sliding_;  ///< May be null.
  std::vector<Expr> values_;
  std::vector<Access> reads_;
  int64_t nodes_ = 1;
  Expr largest_;        ///< Of the team's reductions.
  int64_t points_ = 1;  ///< Of `largest_`.
  DirectLayout layout_;
};

/// Completes a layout for column sums whose host slides its windows along `index`. It reduces no rows, so a
/// team needs no block to itself, and each thread has one short vector of a tall tile.
DirectLayout with_sliding_tiles(Context& context, TensorId tensor, DirectLayout layout, const Expr& index) {
  std::erase(layout.x, index);
  layout.y = index;
  layout.slides = true;
  layout.y_tile = context.pick(tensor, "y_tile", 2 * kSlidingTile, powers_of_two(2, 4 * kSlidingTile));
  layout.team_vector = context.pick(tensor, "team_vector", std::min<int64_t>(2, layout.team_vector),
                                    powers_of_two(1, layout.team_vector));
  const int64_t threads = context.pick(tensor, "threads", kUsualThreads / 2, {64, 128, 256});
  const int64_t vectors = ceil_quotient(assume_capacity(count_of(layout.inner)), layout.team_vector);
  layout.team_blocks = ceil_quotient(vectors, threads);
  layout.team.size = std::min(power_above(vectors), layout.team_blocks * threads);
  layout.x_threads = std::max<int64_t>(1, threads / layout.team.size);
  layout.unroll_limit = layout.team_vector;
  layout.resident_blocks =
      context.pick(tensor, "resident_blocks", kMostThreads / 2 / threads, {1, 2, 3, 4, 5, 6, 8, 12, 16});
  const int64_t teams =
      layout.x_threads * layout.resident_blocks * context.target.multiprocessors / layout.team_blocks;
  layout.rows_of_head = count_of(layout.x) * layout.y_strips();
  layout.trips = ceil_quotient(layout.rows_of_head, std::max<int64_t>(1, teams));
  return layout;
}

}  // namespace

Extent DirectLayout::y_strips() const { return y ? ceil_quotient(extent_of(y), y_tile) : 1; }

DirectLayout choose_direct_layout(Context& context, const std::vector<Stage>& stages, bool may_split) {
  return LayoutChooser(context, stages).choose(may_split);
}

/// All blocks are on the card at once, so that there are as few pieces as keep it busy.
DirectLayout choose_layout_for_sums(Context& context, const std::vector<Stage>& stages,
                                    const ColumnSums& sums) {
  constexpr int64_t kRegistersPerPoint = 3;
  constexpr int64_t kOtherRegisters = 40;
  const Stage& first = stages.front();
  const std::vector<Expr>& heads = sums.front().heads;
  DirectLayout layout{.inner = sums.front().columns, .heads = count_of(heads)};
  for (const Expr& index :
       in_memory_order(access_of(context.flow, first.tensor, first.indices), first.indices)) {
    if (extent_of(index) != 1 && std::ranges::count(joined(heads, layout.inner), index) == 0)
      layout.x.push_back(index);
  }
  layout.rows_of_head = count_of(layout.x);
  layout.x = joined(layout.x, heads);
  const std::vector<Expr> values = values_of(stages);
  layout.reductions = free_reductions(values);
  std::erase_if(layout.reductions, [&](const Expr& r) {
    return !used_by(r, layout.inner).empty() || point_count(r) <= kTinyReduction;
  });
  int64_t terms = 0;
  for (const ColumnSum& sum : sums) terms += std::ssize(sum.terms);
  int64_t element_bytes = dsl::size_in_bytes(context.flow.tensors[first.tensor].type);
  if (const std::vector<Access> reads = reads_by_size(context.flow, values); !reads.empty())
    element_bytes = std::min<int64_t>(element_bytes, reads.front().element_bytes);
  const int64_t columns = assume_capacity(count_of(layout.inner));
  layout.team_vector =
      dividing_power(count_of(layout.inner), std::min<int64_t>(8, kVectorBytes / element_bytes));
  if (const Expr index = costly_sliding_index(stages); std::ranges::count(layout.x, index) > 0)
    return with_sliding_tiles(context, first.tensor, std::move(layout), index);
  // What a costly formula works out for its reductions, it keeps for its results.
  constexpr double kCostlyFormula = 48;  // Instructions.
  std::vector<Expr> bodies;
  for (const Expr& reduction : layout.reductions) bodies.push_back(reduction->operands.back());
  const bool is_costly = terms > 2 || instruction_estimate(bodies) >= kCostlyFormula;
  int64_t wanted_points = is_costly || bodies.empty() ? layout.team_vector : 16;
  const auto team_for = [&](int64_t points) {
    const int64_t threads = std::min(kMostThreads, ceil_quotient(columns, points));
    return threads > kWarp ? dsl::round_up(threads, kWarp) : power_above(threads);
  };
  const auto room_for = [&](int64_t points) {
    return dsl::round_up(columns, team_for(points) * layout.team_vector);
  };
  std::set<int64_t> sizes;
  for (int64_t points = layout.team_vector; points <= 32; points += layout.team_vector) {
    sizes.insert(team_for(points));
    // Other counts serve where they leave far fewer lanes idle.
    if (points <= 24 && points * terms <= 48 && 6 * room_for(points) < 5 * room_for(wanted_points))
      wanted_points = points;
  }
  layout.team.size =
      context.pick(first.tensor, "team", team_for(wanted_points), {sizes.begin(), sizes.end()});
  layout.x_threads = std::max<int64_t>(1, kUsualThreads / layout.team.size);
  layout.unroll_limit = dsl::round_up(ceil_quotient(columns, layout.team.size), layout.team_vector);
  const int64_t registers = kOtherRegisters + layout.unroll_limit * (terms + kRegistersPerPoint);
  const int64_t most =
      std::max<int64_t>(1, blocks_that_fit(context.target, {layout.threads(), 0, kOtherRegisters}));
  std::vector<int64_t> counts(most);
  std::iota(counts.begin(), counts.end(), 1);
  layout.resident_blocks =
      context.pick(first.tensor, "resident_blocks",
                   std::clamp<int64_t>(threads_that_fit(registers) / layout.threads(), 1, most), counts);
  const int64_t teams = layout.x_threads * layout.resident_blocks * context.target.multiprocessors;
  layout.trips = ceil_quotient(layout.rows_of_head, greater(floor_quotient(teams, layout.heads), 1));
  layout.prefetches = context.pick_flag(first.tensor, "prefetch", true);
  return layout;
}

}  // namespace tc::schedule
