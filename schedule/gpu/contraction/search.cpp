#include "schedule/gpu/contraction/search.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <numeric>
#include <utility>

#include "dsl/bounds.h"
#include "schedule/cost/shortlist.h"
#include "schedule/gpu/contraction/estimate.h"

namespace tc::schedule::contraction {
namespace {

using dsl::ceil_quotient;

constexpr int64_t kMostSearchedThreads = 512;
constexpr int64_t kMostTileBytes = 320;
constexpr int64_t kMostWideTileBytes = 512;
constexpr size_t kTilesPerSize = 5;
constexpr size_t kChoicesPerTile = 3;
constexpr size_t kShortlist = 24;

/// Powers of two, and the sizes that cover `extent` in few pieces or without a rest.
std::vector<int64_t> piece_sizes(int64_t extent, int64_t most) {
  std::vector<int64_t> sizes;
  for (int64_t size = 1; size <= std::min(extent, most); ++size) {
    const int64_t pieces = ceil_quotient(extent, size);
    const bool is_tight =
        ceil_quotient(extent, pieces) == size && (pieces <= 4 || (extent % size == 0 && size < 32));
    if (is_tight || std::has_single_bit(static_cast<uint64_t>(size))) sizes.push_back(size);
  }
  return sizes;
}

/// The same in multiples of `unit`.
std::vector<int64_t> piece_sizes(int64_t extent, int64_t most, int64_t unit) {
  std::vector<int64_t> sizes = piece_sizes(ceil_quotient(extent, unit), most / unit);
  for (int64_t& size : sizes) size *= unit;
  return sizes;
}

std::vector<int64_t> tile_sizes(const Axis& axis) {
  return piece_sizes(ceil_quotient(axis.extent, axis.lanes), 16, axis.least_tile());
}
std::vector<int64_t> thread_counts(const Axis& axis, int64_t tile) {
  return piece_sizes(ceil_quotient(axis.extent, tile), kMostSearchedThreads, axis.lanes);
}

std::vector<int64_t> pairings(const Contraction& contraction, const Knobs& knobs) {
  std::vector<int64_t> axes{kUnpaired};
  for (int a = 0; a + 1 < contraction.output_rank && !contraction.cores; ++a) {
    if (knobs.threads[a] % 2 == 0) axes.push_back(a);
  }
  return axes;
}

void keep_best(std::vector<Choice>& choices, size_t count) {
  std::ranges::stable_sort(choices, {}, &Choice::estimate_us);
  std::erase_if(choices, [](const Choice& choice) { return std::isinf(choice.estimate_us); });
  choices.resize(std::min(count, choices.size()));
}

/// Narrows down in three rounds: threads' tiles by their inner loops, blocks of them by an estimate that
/// hopes for the best, and the remaining knobs by one that follows addresses.
class Search {
 public:
  Search(const Contraction& contraction, const Target& target)
      : contraction_(contraction), target_(target), rank_(contraction.output_rank) {}

  [[nodiscard]] std::vector<Choice> shortlist() const {
    std::vector<Choice> choices;
    for (const Knobs& tile : promising_tiles()) {
      std::vector<Choice> blocks;
      Knobs knobs = tile;
      add_blocks(knobs, rank_ - 1, 1, blocks);
      keep_best(blocks, kChoicesPerTile);
      std::ranges::move(blocks, std::back_inserter(choices));
    }
    keep_best(choices, kShortlist);
    for (Choice& choice : choices) choice = polish(choice.tiling.knobs);
    keep_best(choices, kShortlist);
    return choices;
  }

  [[nodiscard]] Choice judge(Knobs knobs) const {
    Tiling tiling = arrange(contraction_, std::move(knobs));
    const Traffic traffic = spread_over_banks(contraction_, tiling);
    const double estimate = estimate_us(contraction_, tiling, traffic, target_);
    return {&contraction_, std::move(tiling), estimate};
  }

 private:
  [[nodiscard]] bool is_batch(const Axis& axis) const {
    return !axis.slides && axis.users + 1 == 1U << contraction_.sources.size();
  }

  /// Whether an axis further in shares out the same values as `a` does, and passes `test`.
  template <class Test>
  [[nodiscard]] bool has_inner_peer(int a, Test test) const {
    const std::vector<Axis>& axes = contraction_.axes;
    for (int b = a + 1; b < rank_; ++b) {
      if ((is_batch(axes[a]) || axes[b].users == axes[a].users) && test(b)) return true;
    }
    return false;
  }

  void add_tiles(Knobs& knobs, int a, std::vector<Knobs>& tiles) const {
    if (a < 0) return tiles.push_back(knobs);
    const Axis& axis = contraction_.axes[a];
    const bool is_needless =
        !axis.slides && has_inner_peer(a, [&](int b) { return contraction_.axes[b].extent >= 4; });
    knobs.tile[a] = 1;
    const bool is_full = std::ranges::count_if(knobs.tile, [](int64_t size) { return size > 1; }) >=
                         3 + contraction_.cores.has_value();
    const int64_t bytes = dsl::element_count(knobs.tile) * contraction_.total_bytes;
    const bool is_wide = (contraction_.cores && !contraction_.has_limbs()) || contraction_.total_bytes > 4;
    const int64_t most_bytes = is_wide ? kMostWideTileBytes : kMostTileBytes;
    for (const int64_t size : tile_sizes(axis)) {
      if (size > axis.least_tile() && (is_needless || is_full || size * bytes > most_bytes)) break;
      knobs.tile[a] = size;
      add_tiles(knobs, a - 1, tiles);
    }
    knobs.tile[a] = axis.least_tile();
  }

  /// The cycles of a step per useful point.
  [[nodiscard]] double rate_of(Knobs knobs) const {
    std::ranges::fill(knobs.threads, 2);
    const Tiling tiling = arrange(contraction_, knobs);
    double rate = 0;
    for (const Footprint& footprint : tiling.footprints)
      rate += static_cast<double>(footprint.loads * (2 + footprint.load_vector));
    rate = point_cycles(contraction_, target_) +
           rate / static_cast<double>(2 * tiling.tile_points * tiling.step_points);
    for (int a = 0; a < rank_; ++a) {
      const int64_t extent = contraction_.axes[a].extent;
      const int64_t unit = knobs.tile[a] * contraction_.axes[a].lanes;
      rate *= static_cast<double>(dsl::round_up(extent, unit)) / static_cast<double>(extent);
    }
    return rate;
  }

  /// The best few of each size. Small ones are of use only where threads are scarce.
  [[nodiscard]] std::vector<Knobs> promising_tiles() const {
    std::vector<Knobs> all;
    Knobs least{.threads = Shape(rank_, 1)};
    for (int a = 0; a < rank_; ++a) least.tile.push_back(contraction_.axes[a].least_tile());
    add_tiles(least, rank_ - 1, all);
    std::map<int64_t, std::multimap<double, Knobs>, std::greater<>> by_size;
    for (const Knobs& knobs : all)
      by_size[power_above(dsl::element_count(knobs.tile))].emplace(rate_of(knobs), knobs);
    std::vector<Knobs> kept;
    for (const auto& [points, tiles] : by_size) {
      if (points < 16 && !kept.empty() &&
          contraction_.output_count() > static_cast<double>(points) * full_device())
        break;
      auto tile = tiles.begin();
      for (size_t k = 0; k < std::min(kTilesPerSize, tiles.size()); ++k) kept.push_back((tile++)->second);
    }
    return kept;
  }

  [[nodiscard]] double full_device() const { return static_cast<double>(busy_threads(target_)); }

  /// Threads take an outer axis only once they cover the inner ones of its kind.
  void add_blocks(Knobs& knobs, int a, int64_t threads, std::vector<Choice>& blocks) const {
    if (a < 0) return add_reductions(knobs, threads, blocks);
    const Axis& axis = contraction_.axes[a];
    const bool must_wait = !axis.slides && has_inner_peer(a, [&](int b) {
      return knobs.threads[b] * knobs.tile[b] < contraction_.axes[b].extent;
    });
    const bool is_last_resort = a == rank_ - 1 && is_batch(axis);
    for (const int64_t count : thread_counts(axis, knobs.tile[a])) {
      if (count > axis.lanes && ((must_wait && !is_last_resort && !is_batch(contraction_.axes[rank_ - 1])) ||
                                 count * threads > kMostSearchedThreads))
        break;
      knobs.threads[a] = count;
      add_blocks(knobs, a - 1, count * threads, blocks);
    }
    knobs.threads[a] = 1;
  }

  void add_reductions(Knobs knobs, int64_t threads, std::vector<Choice>& blocks) const {
    const double tiles = contraction_.output_count() / static_cast<double>(dsl::element_count(knobs.tile));
    const int64_t least_threads = tiles > full_device() ? 64 : 16;
    for (knobs.slices = 1; knobs.slices * threads <= kMostSearchedThreads; knobs.slices *= 2) {
      if (knobs.slices > 1 && tiles * static_cast<double>(knobs.slices) > full_device()) break;
      if (knobs.slices * threads < least_threads && tiles > 64) continue;
      Tiling tiling = with_usual_chunks(knobs);
      if (tiling.slices < knobs.slices) break;
      Knobs split = tiling.knobs;
      split.splits = target_.multiprocessors / tiling.blocks;
      consider(std::move(tiling), blocks);
      if (split.splits > 1) consider(with_usual_chunks(split), blocks);
    }
  }

  /// Chunks long enough to pay for their barrier, but several to a block, and room for two blocks.
  [[nodiscard]] Tiling with_usual_chunks(Knobs knobs) const {
    knobs.chunk_steps = 1;
    Tiling tiling = arrange(contraction_, knobs);
    const double step =
        static_cast<double>(tiling.tile_points * tiling.step_points) * point_cycles(contraction_, target_);
    const int64_t roomy = target_.shared_bytes_per_block / 3 / shared_bytes(contraction_, tiling);
    knobs.chunk_steps = power_below(std::min({static_cast<int64_t>(2048 / step), roomy, tiling.trips}));
    return knobs.chunk_steps == 1 ? tiling : arrange(contraction_, knobs);
  }

  void consider(Tiling tiling, std::vector<Choice>& blocks) const {
    const double estimate = estimate_us(contraction_, tiling, hoped_traffic(contraction_, tiling), target_);
    if (blocks.size() >= kChoicesPerTile && estimate >= blocks[kChoicesPerTile - 1].estimate_us) return;
    blocks.push_back({&contraction_, std::move(tiling), estimate});
    keep_best(blocks, kChoicesPerTile);
  }

  /// Tries the other values of one knob after another.
  [[nodiscard]] Choice polish(const Knobs& start) const {
    Choice best = judge(start);
    const auto vary = [&](const std::vector<int64_t>& values, const std::function<int64_t&(Knobs&)>& knob) {
      for (const int64_t value : values) {
        Knobs knobs = best.tiling.knobs;
        if (std::exchange(knob(knobs), value) == value) continue;
        if (Choice trial = judge(std::move(knobs)); trial.estimate_us < best.estimate_us)
          best = std::move(trial);
      }
    };
    vary(pairings(contraction_, start), &Knobs::paired);
    for (size_t s = 0; s < contraction_.sources.size(); ++s) {
      vary(integers_below(std::ssize(contraction_.sources[s].dimensions)),
           [s](Knobs& knobs) -> int64_t& { return knobs.inner[s]; });
    }
    if (!best.tiling.exchanges) vary({1}, &Knobs::exchanges);
    vary(powers_of_two(start.chunk_steps / 4, start.chunk_steps * 8), &Knobs::chunk_steps);
    if (best.tiling.trips > 1) vary({2, 3}, &Knobs::ahead);
    return best;
  }

  const Contraction& contraction_;
  const Target& target_;
  int rank_;
};

/// Calls `visit(name, value, candidates, is_legal)` for each knob. The candidates follow the earlier values.
template <class Visit>
void visit_knobs(const Contraction& contraction, Knobs& knobs, Visit visit) {
  constexpr int64_t kMostSplits = 1024;
  constexpr int64_t kMostChunkSteps = 1 << 20;
  for (int a = 0; a < contraction.output_rank; ++a) {
    const Axis& axis = contraction.axes[a];
    visit(fmt::format("tile{}", axis.variable->id), knobs.tile[a], tile_sizes(axis), {});
    visit(fmt::format("threads{}", axis.variable->id), knobs.threads[a], thread_counts(axis, knobs.tile[a]),
          from_to(1, kMostSearchedThreads));
  }
  visit("slices", knobs.slices, powers_of_two(1, 32),
        [](int64_t slices) { return slices == power_below(slices) && slices <= kMostSearchedThreads; });
  visit("pieces", knobs.splits, powers_of_two(1, 32), from_to(1, kMostSplits));
  visit("step", knobs.step_instructions, powers_of_two(128, 1024), {});
  visit("chunk", knobs.chunk_steps, powers_of_two(1, 64), from_to(1, kMostChunkSteps));
  visit("ahead", knobs.ahead, {1, 2, 3}, {});
  if (!contraction.cores)
    visit("paired", knobs.paired, pairings(contraction, knobs),
          from_to(kUnpaired, contraction.output_rank - 2));
  visit("exchange", knobs.exchanges, {0, 1}, {});
  for (size_t s = 0; s < knobs.inner.size(); ++s) {
    visit(fmt::format("inner{}", s), knobs.inner[s],
          integers_below(std::ssize(contraction.sources[s].dimensions)), {});
  }
}

Options description_of(const Choice& choice) {
  const Contraction& form = *choice.form;
  Options description;
  if (form.cores) {
    description = {{"core_rows", form.axes[form.cores->row_axis].variable->id},
                   {"core_columns", form.axes[form.cores->column_axis].variable->id}};
  }
  Knobs knobs = choice.tiling.knobs;
  visit_knobs(form, knobs,
              [&](const std::string& name, int64_t value, const std::vector<int64_t>& /*candidates*/,
                  const Legality& /*is_legal*/) { description[name] = value; });
  return description;
}

/// The tiling that the options describe. All of `ranking` are on tensor cores, or none.
Choice pick_tiling(Context& context, TensorId tensor, const std::vector<Choice>& ranking) {
  std::vector<Options> descriptions;
  std::ranges::transform(ranking, std::back_inserter(descriptions), description_of);
  Shortlist shortlist(context, tensor, std::move(descriptions), kShortlist);
  if (ranking.front().form->cores) {
    shortlist.narrow("core_rows");
    shortlist.narrow("core_columns");
  }
  const Choice& start = ranking[shortlist.closest()];
  Knobs knobs = start.tiling.knobs;
  visit_knobs(
      *start.form, knobs,
      [&](const std::string& name, int64_t& value, std::vector<int64_t> candidates,
          const Legality& is_legal) { value = shortlist.pick(name, std::move(candidates), is_legal); });
  return Search(*start.form, context.target).judge(std::move(knobs));
}

}  // namespace

double least_estimate_us(const std::vector<Contraction>& forms, const Target& target) {
  double least = INFINITY;
  for (const Contraction& form : forms) {
    for (const Choice& choice : Search(form, target).shortlist()) least = std::min(least, choice.estimate_us);
  }
  return least;
}

OrDeclined<Choice> choose_tiling(Context& context, TensorId tensor, const std::vector<Contraction>& forms) {
  std::vector<Choice> shortlist;
  for (const Contraction& form : forms)
    std::ranges::move(Search(form, context.target).shortlist(), std::back_inserter(shortlist));
  keep_best(shortlist, shortlist.size());
  if (shortlist.empty()) return Declined("no tiling fits the registers and shared memory of a block");
  const auto uses_cores = [](const Choice& choice) { return choice.form->cores.has_value(); };
  constexpr double kLeastGain = 1.02;  // Their times vary more about the estimates.
  const auto plain = std::ranges::find_if_not(shortlist, uses_cores);
  const bool cores_pay =
      plain == shortlist.end() || kLeastGain * shortlist.front().estimate_us < plain->estimate_us;
  std::vector<int64_t> kinds;
  std::ranges::transform(shortlist, std::back_inserter(kinds), uses_cores);
  const auto [first, last] = std::ranges::minmax(kinds);
  const bool wants_cores =
      context.pick(tensor, "tensor_cores", cores_pay ? 1 : 0, kinds, from_to(first, last)) != 0;
  if (!wants_cores && forms.size() > 1) {
    const auto best = std::ranges::find_if(shortlist, uses_cores);
    note_declined(
        context, tensor, kTensorCores,
        best == shortlist.end()
            ? Declined("no tiling for them fits a block")
            : turned_off(
                  context, tensor, "tensor_cores",
                  estimated_slower(best->estimate_us, plain->estimate_us) +
                      (best->estimate_us < plain->estimate_us ? ", which is too close to trust" : "")));
  }
  std::erase_if(shortlist, [&](const Choice& choice) { return uses_cores(choice) != wants_cores; });
  Choice choice = pick_tiling(context, tensor, shortlist);
  if (std::isinf(choice.estimate_us)) {
    throw Refusal("a block of " + context.name_of(tensor) +
                  " needs more threads, registers or shared memory than there are");
  }
  const int64_t resident = occupancy_of(*choice.form, choice.tiling, context.target).resident;
  const int64_t fuller = std::min(resident + 1, kBusyThreads / choice.tiling.threads);
  // A product on the tensor cores needs all its operands in registers at once, and they cannot be spilt.
  const int64_t most = wants_cores ? std::max(resident, kBusyThreads / choice.tiling.threads)
                                   : blocks_that_fit(context.target, {choice.tiling.threads});
  choice.resident_blocks = context.pick(tensor, "resident", resident, {1, fuller}, from_to(1, most));
  return choice;
}

}  // namespace tc::schedule::contraction
