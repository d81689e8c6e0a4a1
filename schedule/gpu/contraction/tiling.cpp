#include "schedule/gpu/contraction/tiling.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "dsl/bounds.h"
#include "schedule/gpu/contraction/bit_counts.h"
#include "schedule/groups/group.h"

namespace tc::schedule::contraction {
namespace {

using dsl::ceil_quotient;
using dsl::round_up;

int64_t widest_vector(const Source& source) { return std::min<int64_t>(4, kVectorBytes / source.bytes()); }

/// Whether a thread's own points slide along with `tap`, so that unrolling it saves loads.
bool slides_with_tile(const Contraction& contraction, const std::vector<Cut>& cuts, int tap) {
  for (const Source& source : contraction.sources) {
    for (const Dimension& dimension : source.dimensions) {
      const auto is_tiled = [&](const Dimension::Term& t) {
        const bool is_spaced = contraction.axes[t.axis].lanes == kColumnLanes;
        return t.axis < contraction.output_rank && cuts[t.axis].tile > 1 && !is_spaced;
      };
      if (std::ranges::count(dimension.terms, tap, &Dimension::Term::axis) > 0 &&
          std::ranges::any_of(dimension.terms, is_tiled)) {
        return true;
      }
    }
  }
  return false;
}

/// Only one axis may end in a partial step, since that step is written out a second time.
void unroll_steps(const Contraction& contraction, Tiling& tiling) {
  const double per_point = static_cast<double>(tiling.tile_points) * contraction.written_instructions;
  // Counts of bits get cheaper the more of them a step has.
  const bool is_long = counts_bits(contraction);
  const int64_t instructions = tiling.knobs.step_instructions * (is_long ? 4 : 1);
  const auto budget = static_cast<int64_t>(static_cast<double>(instructions) / per_point);
  bool may_be_partial = true;
  const auto unroll = [&](int a, int64_t most) {
    const Axis& axis = contraction.axes[a];
    int64_t tile = axis.extent <= most ? axis.extent : power_below(most);
    if (!may_be_partial) tile = std::gcd(tile, axis.divisor);
    may_be_partial = may_be_partial && axis.divisor % tile == 0;
    tiling.cuts[a].tile = tiling.cuts[a].run = tile;
    tiling.step_points *= tile;
  };
  if (contraction.cores) unroll(contraction.cores->depth_axis, kDepthWords);
  for (const bool saves_loads : {true, false}) {
    for (int a = contraction.rank() - 1; a >= contraction.output_rank; --a) {
      if (tiling.cuts[a].tile > 1 || slides_with_tile(contraction, tiling.cuts, a) != saves_loads) continue;
      const Axis& axis = contraction.axes[a];
      const int64_t room = budget / tiling.step_points;
      if (saves_loads) {
        unroll(a, axis.extent <= 2 * room ? axis.extent : std::min<int64_t>(room, 16));
      } else if (axis.slides || axis.extent < 8) {
        unroll(a, axis.extent <= std::min<int64_t>(room, 16) ? axis.extent : 1);
      } else {
        unroll(a, std::min(room, (is_long ? 2 : 1) * widest_vector(contraction.sources.front())));
      }
    }
  }
}

/// Tensor cores load no vectors along a window, so they can keep the points that share values together.
void order_steps(const Contraction& contraction, Tiling& tiling) {
  for (int a = contraction.output_rank; a < contraction.rank(); ++a) {
    if (!contraction.cores || a != contraction.cores->depth_axis) tiling.step_order.push_back(a);
  }
  if (!contraction.cores) return;
  std::stable_partition(tiling.step_order.begin(), tiling.step_order.end(),
                        [&](int a) { return !slides_with_tile(contraction, tiling.cuts, a); });
}

/// The slices share the axis with most steps. A chunk grows from the last axis outwards.
void cut_chunks(const Contraction& contraction, Tiling& tiling) {
  const auto steps_of = [&](int a) {
    return ceil_quotient(contraction.axes[a].extent, tiling.cuts[a].span());
  };
  int longest = contraction.output_rank;
  for (int a = longest; a < contraction.rank(); ++a) longest = steps_of(a) > steps_of(longest) ? a : longest;
  tiling.slices = tiling.cuts[longest].threads = std::min(tiling.knobs.slices, steps_of(longest));
  int64_t wanted = tiling.knobs.chunk_steps;
  Extent most_chunks = 1;
  for (int a = contraction.rank() - 1; a >= contraction.output_rank; --a) {
    Cut& cut = tiling.cuts[a];
    const int64_t steps = steps_of(a);
    cut.count = 2 * steps <= 3 * wanted ? 1 : ceil_quotient(steps, wanted);
    cut.rounds = ceil_quotient(steps, cut.count);
    cut.count = steps_of(a);
    cut.most_count = ceil_quotient(contraction.axes[a].most, cut.span());
    most_chunks *= cut.most_count;
    wanted = cut.count > 1 ? 1 : std::max<int64_t>(1, wanted / cut.rounds);
    tiling.chunk_steps *= cut.rounds;
    tiling.chunks *= cut.count;
  }
  tiling.trips = ceil_quotient(tiling.chunks, contraction.reductions.size() == 1 ? tiling.knobs.splits : 1);
  tiling.splits = ceil_quotient(tiling.chunks, tiling.trips);
  tiling.most_trips = ceil_quotient(most_chunks.most(), tiling.splits);
  tiling.ahead = std::min(tiling.knobs.ahead, tiling.most_trips);
}

void cut_nested_axes(const Contraction& contraction, std::vector<Cut>& cuts) {
  for (size_t a = contraction.rank(); a < cuts.size(); ++a) {
    const int64_t extent = contraction.axes[a].extent;
    cuts[a].tile = cuts[a].run = a + 1 == cuts.size() ? std::min(extent, kNestedStrip) : 1;
    cuts[a].rounds = ceil_quotient(extent, cuts[a].tile);
  }
}

/// How far apart the first and the last element are that a thread loads along `dimension` in a step, plus 1,
/// and how many it loads.
std::pair<int64_t, int64_t> reach_of(const Dimension& dimension, const std::vector<Cut>& cuts) {
  int64_t reach = 1;
  int64_t points = 1;
  for (const Dimension::Term& term : dimension.terms) {
    reach += std::abs(term.coefficient) * (cuts[term.axis].tile - 1);
    points *= cuts[term.axis].tile;
  }
  return {reach, std::min(reach, points)};
}

/// Counts a step's loads if dimension `inner` is the contiguous one.
void count_loads(Footprint& footprint, const Source& source, const std::vector<Cut>& cuts, int inner) {
  footprint.inner = inner;
  footprint.values = 1;
  for (const Dimension& dimension : source.dimensions) footprint.values *= reach_of(dimension, cuts).second;
  const auto [reach, values] = reach_of(source.dimensions[inner], cuts);
  int64_t vector = values == reach ? std::min(widest_vector(source), power_above(reach)) : 1;
  for (const Dimension::Term& term : source.dimensions[inner].terms) {
    const Cut& cut = cuts[term.axis];
    if (cut.span() > cut.tile) vector = std::gcd(vector, term.coefficient * cut.tile);
  }
  footprint.load_vector = vector;
  footprint.loads = footprint.values / values * ceil_quotient(values, vector);
}

/// Keeps the order of global memory, whose copies can be wide, unless another saves many loads.
int usual_inner(const Source& source, const std::vector<Cut>& cuts) {
  const auto last = static_cast<int>(source.dimensions.size()) - 1;
  Footprint trial;
  std::pair best(std::numeric_limits<int64_t>::max(), last);
  for (int inner = 0; inner <= last; ++inner) {
    count_loads(trial, source, cuts, inner);
    best = std::min(best, {trial.loads * (inner == last ? 2 : 3), inner});
  }
  return best.second;
}

/// The widest copies pass by the first cache. Many blocks that want the same few lines would then queue for
/// them at the second.
int64_t copied_vector(const Source& source, int64_t blocks) {
  constexpr int64_t kManyBlocks = 1024;
  constexpr double kCachedBytes = 32 << 10;
  const bool is_contested =
      source.is_copy && blocks >= kManyBlocks && source.count() * source.bytes() <= kCachedBytes;
  return is_contested ? std::min(source.vector, kVectorBytes / 2 / source.bytes()) : source.vector;
}

Footprint footprint_of(const Source& source, const std::vector<Cut>& cuts, int inner, int64_t blocks) {
  Footprint footprint;
  count_loads(footprint, source, cuts, inner);
  Box& box = footprint.box;
  for (const Dimension& dimension : source.dimensions) {
    int64_t extent = 1;
    int64_t low = 0;
    for (const Dimension::Term& term : dimension.terms) {
      const int64_t reach = term.coefficient * (cuts[term.axis].span() - 1);
      extent += std::abs(reach);
      low += std::min<int64_t>(reach, 0);
    }
    box.extents.push_back(extent);
    footprint.lows.push_back(low);
  }
  if (inner + 1 == std::ssize(source.dimensions) || !source.is_copy) {
    box.vector = std::gcd(copied_vector(source, blocks), footprint.lows.back() + source.phase);
    for (const Dimension::Term& term : source.dimensions.back().terms) {
      if (cuts[term.axis].most_count > 1)
        box.vector = std::gcd(box.vector, term.coefficient * cuts[term.axis].span());
    }
    box.extents.back() = round_up(box.extents.back(), box.vector);
  }
  set_pitches(box, inner, std::max(box.vector, footprint.load_vector));
  return footprint;
}

/// What a thread loads in one turn of the loops within a step. On tensor cores that is one column and two
/// words.
std::vector<Cut> loaded_cuts(const Contraction& contraction, std::vector<Cut> cuts) {
  for (int a = 0; a < contraction.rank(); ++a) cuts[a].threads *= std::exchange(cuts[a].rounds, 1);
  if (!contraction.cores) return cuts;
  Cut& columns = cuts[contraction.cores->column_axis];
  columns = {.threads = 2 * columns.threads, .rounds = columns.tile / 2, .most_count = columns.most_count};
  Cut& depth = cuts[contraction.cores->depth_axis];
  depth = {.tile = 2, .threads = depth.threads * kColumnLanes, .most_count = depth.most_count};
  return cuts;
}

/// The values die with each point of the step's slow axes, up to the first along which loads are shared.
int64_t generations(const Contraction& contraction, const Tiling& tiling, const Source& source,
                    const Footprint& footprint) {
  int64_t count = 1;
  for (const int a : tiling.step_order) {
    const auto holds_axis = [a](const Dimension& d) {
      return std::ranges::count(d.terms, a, &Dimension::Term::axis) > 0;
    };
    const auto dimension = std::ranges::find_if(source.dimensions, holds_axis);
    if (tiling.cuts[a].tile == 1) continue;
    if (dimension == source.dimensions.end()) break;
    const bool is_wide =
        dimension - source.dimensions.begin() == footprint.inner && footprint.load_vector > 1;
    if (is_wide || (dimension->terms.size() > 1 && slides_with_tile(contraction, tiling.cuts, a))) break;
    count *= tiling.cuts[a].tile;
  }
  return count;
}

/// A thread's points are neighbours along a window, and as far as one load reaches. Elsewhere the threads
/// take turns, which spreads them over the banks.
void place_footprints(const Contraction& contraction, Tiling& tiling) {
  const std::vector<Cut> cuts = loaded_cuts(contraction, tiling.cuts);
  tiling.footprints.reserve(contraction.sources.size());
  for (size_t s = 0; s < contraction.sources.size(); ++s) {
    const Source& source = contraction.sources[s];
    if (tiling.knobs.inner.size() == s) tiling.knobs.inner.push_back(usual_inner(source, cuts));
    const auto inner = static_cast<int>(tiling.knobs.inner[s]);
    Footprint& footprint = tiling.footprints.emplace_back(footprint_of(source, cuts, inner, tiling.blocks));
    footprint.is_fixed = true;
    for (int a = 0; a < std::ssize(cuts); ++a) {
      if ((contraction.axes[a].users >> s & 1U) == 0) continue;
      footprint.is_fixed = footprint.is_fixed && (a < contraction.output_rank || cuts[a].most_count == 1);
      footprint.loads *= cuts[a].rounds;
      if (a < contraction.rank()) footprint.values *= cuts[a].rounds;
    }
    footprint.values = ceil_quotient(footprint.values, generations(contraction, tiling, source, footprint));
    footprint.buffers = footprint.is_fixed ? 1 : std::min(tiling.ahead + 1, tiling.most_trips);
    Cut& cut = tiling.cuts[source.dimensions[inner].terms.front().axis];
    cut.run = std::max(cut.run, std::gcd(cut.tile, widest_vector(source)));
  }
  if (contraction.cores) tiling.cuts[contraction.cores->column_axis].run = 2;
}

void order_threads(const Contraction& contraction, Tiling& tiling) {
  const int64_t paired = tiling.knobs.paired;
  tiling.digits.reserve(tiling.cuts.size() + 2);
  if (contraction.cores) {
    tiling.digits = {{contraction.cores->column_axis, kColumnLanes},
                     {contraction.cores->row_axis, kRowLanes}};
  } else if (paired != kUnpaired && tiling.cuts[paired].threads % 2 == 0) {
    tiling.digits.push_back({static_cast<int>(paired), 2});
  }
  for (int k = 1; k <= contraction.rank(); ++k) {
    const int a = (contraction.output_rank - k + contraction.rank()) % contraction.rank();
    const auto lowest = std::ranges::find(tiling.digits, a, &Digit::axis);
    const int64_t weight = lowest == tiling.digits.end() ? 1 : lowest->base;
    if (tiling.cuts[a].threads > weight)
      tiling.digits.push_back({a, tiling.cuts[a].threads / weight, weight});
    tiling.workers *= tiling.cuts[a].threads;
  }
  tiling.threads = round_up(tiling.workers, kWarp);
}

void place_results(const Contraction& contraction, Tiling& tiling) {
  Box& box = tiling.results;
  for (int a = 0; a < contraction.output_rank; ++a) box.extents.push_back(tiling.cuts[a].span());
  box.vector = std::gcd(contraction.output_vector, box.extents.back());
  while (box.vector > 1 && dsl::element_count(box.extents) < box.vector * tiling.threads) box.vector /= 2;
  set_pitches(box, contraction.output_rank - 1, box.vector);
}

}  // namespace

Tiling arrange(const Contraction& contraction, Knobs knobs) {
  Tiling tiling{.knobs = std::move(knobs), .cuts = std::vector<Cut>(contraction.axes.size())};
  for (int a = 0; a < contraction.output_rank; ++a) {
    const Axis& axis = contraction.axes[a];
    Cut& cut = tiling.cuts[a];
    cut.tile = tiling.knobs.tile[a];
    cut.run = axis.slides ? cut.tile : 1;
    cut.threads =
        round_up(std::min(tiling.knobs.threads[a], ceil_quotient(axis.extent, cut.tile)), axis.lanes);
    cut.count = ceil_quotient(axis.extent, cut.span());
    cut.most_count = ceil_quotient(axis.most, cut.span());
    tiling.tile_points *= cut.tile;
    tiling.blocks *= cut.count;
  }
  unroll_steps(contraction, tiling);
  order_steps(contraction, tiling);
  cut_chunks(contraction, tiling);
  cut_nested_axes(contraction, tiling.cuts);
  tiling.blocks *= tiling.splits;
  place_footprints(contraction, tiling);
  order_threads(contraction, tiling);
  tiling.exchanges = tiling.knobs.exchanges != 0 || tiling.slices > 1;
  if (tiling.exchanges) place_results(contraction, tiling);
  return tiling;
}

void set_pitches(Box& box, int inner, int64_t alignment, const Shape& padding) {
  box.pitches.assign(box.extents.size(), 1);
  box.size = round_up(box.extents[inner], alignment);
  for (auto d = static_cast<int>(box.extents.size()) - 1; d >= 0; --d) {
    if (d == inner) continue;
    box.pitches[d] = box.size + (padding.empty() ? 0 : padding[d]);
    box.size = box.pitches[d] * box.extents[d];
  }
}

int64_t shared_bytes(const Contraction& contraction, const Tiling& tiling) {
  int64_t staged = 0;
  for (size_t s = 0; s < contraction.sources.size(); ++s) {
    const Footprint& footprint = tiling.footprints[s];
    staged += round_up(footprint.box.size * footprint.buffers * contraction.sources[s].bytes(), kVectorBytes);
  }
  const int64_t exchanged =
      round_up(tiling.results.size * tiling.slices, kVectorBytes) * contraction.total_bytes;
  return std::max(staged, exchanged);
}

}  // namespace tc::schedule::contraction
