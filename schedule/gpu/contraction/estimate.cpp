#include "schedule/gpu/contraction/estimate.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "dsl/bounds.h"
#include "plan/cost.h"
#include "schedule/gpu/contraction/squares.h"

namespace tc::schedule::contraction {
namespace {

using dsl::ceil_quotient;

// The numbers in this file are fitted to the times of over 1,000 tilings of 33 products, convolutions and
// distances on an H200.
constexpr double kLimbCycles = 0.65;        // As the `Rates` of other products on tensor cores.
constexpr double kPeakBytesPerCycle = 64;   // From the second cache to one multiprocessor.
constexpr int64_t kMostUsefulBlocks = 16;   // On one multiprocessor at a time.
constexpr int64_t kShortRequestBytes = 22;  // What a request for less than a line costs beyond its bytes.

double real(int64_t value) { return static_cast<double>(value); }

/// What one block asks of its multiprocessor.
struct Load {
  double instructions = 0;   ///< Per thread.
  double memory_cycles = 0;  ///< Per warp, of the pipeline that shared memory and the first cache share.
  double bytes = 0;          ///< To and from the second cache.

  void add(const Load& other, double times) {
    instructions += times * other.instructions;
    memory_cycles += times * other.memory_cycles;
    bytes += times * other.bytes;
  }
};

int64_t registers_of(const Contraction& contraction, const Tiling& tiling) {
  int64_t operands = 0;
  for (size_t s = 0; s < contraction.sources.size(); ++s) {
    operands += tiling.footprints[s].values * ceil_quotient(contraction.sources[s].bytes(), 4);
  }
  const int64_t nested = contraction.nested_rank > 0 ? tiling.step_points : 0;
  const int64_t totals = tiling.tile_points * (1 + nested) * contraction.total_bytes / 4;
  if (contraction.has_limbs()) operands = 2 * operands + 8;
  return ceil_quotient(totals + std::min<int64_t>(operands, 56) + 32, 8) * 8;
}

double penalty_of(const Contraction& contraction, const Target& target) {
  return arithmetic_penalty(target, contraction.bodies.front()->type);
}

Load step_load(const Contraction& contraction, const Tiling& tiling, const Traffic& traffic) {
  constexpr double kCuttingInstructions = 3.5;  // For a value, with the moves that bring its limbs together.
  Load load{3 + real(tiling.tile_points * tiling.step_points) * contraction.point_instructions};
  if (contraction.has_limbs()) {
    const int64_t products = tiling.step_points / kDepthWords;
    const int64_t runs = products / limb_run(contraction, products);
    load.instructions += real(tiling.tile_points * runs);
  }
  for (size_t s = 0; s < contraction.sources.size(); ++s) {
    const Footprint& footprint = tiling.footprints[s];
    const double cutting = contraction.has_limbs() ? kCuttingInstructions * real(footprint.load_vector) : 0;
    load.add({0.5 + cutting, traffic.sources[s].load}, real(footprint.loads));
  }
  return load;
}

/// Whole sectors come from the cache, and a run of neighbours seldom starts where one does.
double bytes_fetched(const Source& source, const Box& box) {
  double elements = 1;
  int64_t run = 1;
  for (size_t d = box.extents.size(); d-- > 0;) {
    const int64_t extent = std::min(box.extents[d], source.dimensions[d].extent);
    elements *= real(extent);
    if (source.dimensions[d].stride <= run + 2) run = std::max(run, source.dimensions[d].stride * extent);
  }
  const int64_t run_bytes = run * source.stored_bytes;
  const int64_t fetched = run_bytes % 32 == 0 ? run_bytes : std::max<int64_t>(32, run_bytes + 24);
  return elements / real(run) * real(fetched + (run_bytes < kLineBytes ? kShortRequestBytes : 0));
}

/// Of an average chunk.
Load staging_load(const Contraction& contraction, const Tiling& tiling, const Traffic& traffic) {
  const bool has_guards = std::ranges::any_of(
      contraction.sources, [](const Source& source) { return dsl::is_apply(source.value, Op::select); });
  Load load{9};
  for (size_t s = 0; s < contraction.sources.size(); ++s) {
    const Source& source = contraction.sources[s];
    const Box& box = tiling.footprints[s].box;
    const Cover cover = cover_of(box, tiling.threads);
    const double busy = real(dsl::round_up(dsl::element_count(cover.threads), kWarp)) / real(tiling.threads);
    const double narrow = box.vector * source.stored_bytes < kVectorBytes ? 1 : 0;
    const double per_round = (source.is_copy ? 1.8 : real(box.vector) * source.instructions / 2) +
                             narrow * (has_guards ? 5.8 : 1.5);
    const double share = tiling.footprints[s].is_fixed ? 1 / real(tiling.trips) : 1;
    load.add({3.6 + per_round * real(dsl::element_count(cover.rounds)),
              (2 + narrow + traffic.sources[s].fill) * real(dsl::element_count(cover.rounds))},
             busy * share);
    load.bytes += bytes_fetched(source, box) * share;
  }
  return load;
}

Load result_load(const Contraction& contraction, const Tiling& tiling, const Traffic& traffic) {
  const double stores = real(tiling.tile_points) / real(traffic.result_vector);
  const double warps = real(tiling.threads) / kWarp;
  if (!tiling.exchanges) {
    const int last = contraction.output_rank - 1;
    const int64_t run_bytes = tiling.knobs.threads[last] * traffic.result_vector * contraction.output_bytes;
    const bool is_short = !contraction.cores && run_bytes < kLineBytes &&
                          tiling.cuts[last].span() < contraction.axes[last].extent;
    const double overhead = is_short ? real(kShortRequestBytes) / real(std::max(kSectorBytes, run_bytes)) : 0;
    return {real(tiling.tile_points) * (1 + contraction.epilogue_instructions) + 2 * stores,
            stores * traffic.result_store / 2, stores * traffic.result_store * 32 * warps * (1 + overhead)};
  }
  const Box& box = tiling.results;
  const double rounds = real(dsl::element_count(cover_of(box, tiling.threads).rounds));
  const double values = rounds * real(box.vector);
  return {40 + stores + rounds * real(4 + tiling.slices) +
              values * (real(tiling.slices) + contraction.epilogue_instructions),
          stores * traffic.result_store + values * real(2 + tiling.slices),
          real(dsl::element_count(box.extents) * contraction.output_bytes)};
}

/// A run of results that ends in the middle of a sector has that sector read as well as written.
double write_overhead(const Contraction& contraction, const Tiling& tiling) {
  int64_t run = 1;
  int a = contraction.output_rank;
  while (a > 0 && contraction.axes[a - 1].output_stride == run) {
    --a;
    run *= std::min(tiling.cuts[a].span(), contraction.axes[a].extent);
  }
  const int64_t pitch = a > 0 ? contraction.axes[a - 1].output_stride : run;
  const bool is_aligned = std::gcd(run, pitch) * contraction.output_bytes % kSectorBytes == 0;
  return is_aligned
             ? 1
             : 1 + real(2 * kSectorBytes) / real(std::max(kSectorBytes, run * contraction.output_bytes));
}

/// Each multiprocessor's share of the time that main memory needs. What fits the cache is taken to be there.
double main_memory_cycles(const Contraction& contraction, const Tiling& tiling, const Target& target) {
  const double written = contraction.output_count() * contraction.output_bytes;
  double bytes = written;
  for (const Source& source : contraction.sources) bytes += source.count() * source.stored_bytes;
  if (2 * bytes < real(target.l2_bytes)) return 0;
  return memory_us(target, bytes + written * (write_overhead(contraction, tiling) - 1)) *
         target.rates.cycles_per_us;
}

/// The cycles of a scheduler per instruction, if it has `side_by_side` warps.
double issue_cycles(const Contraction& contraction, const Tiling& tiling, int64_t resident,
                    double side_by_side) {
  // Large tiles leave the compiler less room to keep the three operands of a multiply-add in different banks.
  const double per_byte = contraction.has_limbs()               ? 0.00035
                          : contraction.point_instructions <= 1 ? 0.00085
                                                                : 0.0001;
  double crowding = 1 + per_byte * real(tiling.tile_points * contraction.total_bytes);
  if (contraction.has_limbs()) {
    // It also cuts all the values of a step early, and spills their limbs.
    double wanted = real(tiling.tile_points) + 32;
    for (const Footprint& footprint : tiling.footprints) wanted += 1.85 * real(footprint.values);
    const double allowed =
        std::min<double>(kMostThreadRegisters, registers_per_thread(tiling.threads, resident));
    crowding += 0.55 * std::max(0.0, wanted / allowed - 1);
  }
  // At a barrier, a block waits for the scheduler that has most of its warps.
  const int64_t warps = tiling.threads / kWarp;
  const double uneven = warps > kSchedulers ? real(dsl::round_up(warps, kSchedulers)) / real(warps) - 1 : 0;
  return crowding * (1 + (contraction.has_limbs() ? 0.2 : 0.3) / side_by_side) * (1 + 0.11 * uneven);
}

/// A block waits for its first chunk, for each later one that is not there in time, and to be rid of its
/// results. Other blocks fill some of that, once they have fallen out of step.
double idle_cycles(const Contraction& contraction, const Tiling& tiling, const Target& target,
                   const Occupancy& occupancy, const Load& staging, const Load& results, double busy) {
  const Rates& rates = target.rates;
  const double resident = real(occupancy.resident);
  const bool is_synchronous = !std::ranges::all_of(contraction.sources, &Source::is_copy);
  const double chunk_cycles = busy / real(occupancy.blocks * tiling.trips) * resident;
  const double copy_cycles =
      0.65 * rates.memory_latency_cycles + staging.bytes * resident / kPeakBytesPerCycle;
  const double late = is_synchronous ? rates.memory_latency_cycles
                                     : std::max(0.0, copy_cycles / real(tiling.ahead) - chunk_cycles);
  const double ends = transfer_cycles(target, 0.7 * staging.bytes + results.bytes, 0.3);
  const double barrier =
      1.3 * (rates.barrier_cycles + rates.barrier_cycles_per_warp * real(tiling.threads) / kWarp);
  const double waits = ends + real(tiling.trips - 1) * (late + barrier);
  return waits + transfer_cycles(target, (resident - 1) * (staging.bytes + results.bytes)) / 4 +
         2.2 * real(occupancy.waves() - 1) * waits / resident;
}

/// The launch that adds up the pieces starts early, and finds them in the cache.
double merging_us(const Contraction& contraction, const Tiling& tiling, const Target& target) {
  if (tiling.splits == 1) return 0;
  const double bytes = contraction.output_count() * contraction.total_bytes;
  return launches_us(target, 0.6) + memory_us(target, bytes * (0.75 + real(tiling.splits) / 4));
}

/// Units work side by side, but never quite perfectly.
double overlapped(std::initializer_list<double> cycles) {
  double sum = 0;
  for (const double part : cycles) sum += part * part * part * part;
  return std::sqrt(std::sqrt(sum));
}

}  // namespace

double point_cycles(const Contraction& contraction, const Target& target) {
  if (!contraction.cores) return contraction.point_instructions * penalty_of(contraction, target);
  if (contraction.has_limbs()) return kLimbCycles;
  return dsl::size_in_bytes(contraction.cores->element) == 2 ? target.rates.narrow_core_cycles
                                                             : target.rates.double_core_cycles;
}

Occupancy occupancy_of(const Contraction& contraction, const Tiling& tiling, const Target& target) {
  return schedule::occupancy_of(
      target, tiling.blocks,
      {tiling.threads, shared_bytes(contraction, tiling), registers_of(contraction, tiling)},
      std::min(kBusyThreads / tiling.threads, kMostUsefulBlocks));
}

double estimate_us(const Contraction& contraction, const Tiling& tiling, const Traffic& traffic,
                   const Target& target) {
  const Occupancy occupancy = occupancy_of(contraction, tiling, target);
  const auto [blocks, resident] = occupancy;
  if (resident == 0) return INFINITY;
  const Load staging = staging_load(contraction, tiling, traffic);
  const Load results = result_load(contraction, tiling, traffic);
  const Load step = step_load(contraction, tiling, traffic);
  Load block{80};
  block.add(step, real(tiling.trips * tiling.chunk_steps));
  // A lone chunk has no addresses to keep and to move on, which counts where other blocks hide its wait.
  constexpr double kLoneChunkShare = 0.85;  // Fitted on an H100.
  block.add(staging, tiling.trips == 1 && blocks > resident ? kLoneChunkShare : real(tiling.trips));
  block.add(results, 1);

  const int64_t warps = tiling.threads / kWarp;
  // The busiest scheduler sets the pace, and with few warps it often finds none ready.
  const double side_by_side = real(ceil_quotient(warps * resident, kSchedulers));
  const double turns = blocks > resident
                           ? std::max(real(blocks * warps) / kSchedulers, real(blocks) / real(resident))
                           : side_by_side;
  const double issue = block.instructions * turns * issue_cycles(contraction, tiling, resident, side_by_side);
  // A product of limbs holds up the other instructions, and counts among them.
  const bool has_own_pipeline =
      (contraction.cores && !contraction.has_limbs()) || penalty_of(contraction, target) > 1;
  const double cache_bytes = block.bytes + 0.55 * results.bytes * (write_overhead(contraction, tiling) - 1);
  const double busy =
      overlapped({issue,
                  has_own_pipeline
                      ? real(tiling.trips * tiling.chunk_steps * tiling.tile_points * tiling.step_points) *
                            point_cycles(contraction, target) * turns * (0.9 + 0.75 / side_by_side)
                      : 0,
                  0.75 * block.memory_cycles * real(blocks * warps),
                  main_memory_cycles(contraction, tiling, target)}) +
      0.46 * cache_bytes * real(blocks) / kPeakBytesPerCycle;

  const double fetching = target.rates.fetch_cycles * (warps * resident < 2 * kSchedulers ? 1.9 : 1) *
                          (step.instructions + staging.instructions + results.instructions);
  const double idle = idle_cycles(contraction, tiling, target, occupancy, staging, results, busy);
  return cycles_us(target, busy + idle + fetching) + merging_us(contraction, tiling, target);
}

}  // namespace tc::schedule::contraction
