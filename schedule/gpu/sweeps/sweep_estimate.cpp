#include "schedule/gpu/sweeps/sweep_estimate.h"

#include <algorithm>
#include <cmath>

#include "dsl/algebra/rewrite.h"
#include "dsl/bounds.h"
#include "plan/cost.h"
#include "schedule/gpu/sweeps/normal_form.h"
#include "schedule/gpu/sweeps/peak.h"
#include "transform/analysis/traffic.h"

namespace tc::schedule::sweeps {
namespace {

double as_double(int64_t count) { return static_cast<double>(count); }

double instructions_per_pair(const Sweep& sweep, const Mask& mask) {
  std::vector<Expr> terms = mask.in_full_tile(sweep.terms());
  for (Expr& term : terms) term = in_short_forms(term);
  if (const std::optional<Peak> peak = find_peak(sweep, terms, {})) {
    terms = peak->terms;
    terms[peak->member] = peak->x;
  }
  return instruction_estimate(terms) + as_double(std::ssize(sweep.members));
}

}  // namespace

Estimate::Estimate(const Sweep& sweep, const Target& target)
    : sweep_(sweep),
      target_(target),
      products_(sweep.all_products()),
      mask_(sweep),
      density_(mask_.density()),
      instructions_(instructions_per_pair(sweep, mask_)) {
  constexpr double kPerLimb = 2;
  for (const TileProduct* product : products_) {
    const bool is_weight = sweep.mix && product == products_.back();
    const bool has_scalar_loads =
        !is_weight && !product->streamed && dsl::collect({product->left.value}, Kind::symbol).empty();
    left_instructions_.push_back((is_weight ? 0 : instruction_estimate({product->left.value})) +
                                 (has_scalar_loads ? target.rates.sweeps.scalar_load_instructions : 0) +
                                 kPerLimb * as_double(product->left.limbs - 1));
  }
}

/// An instruction is bound by its arithmetic, or by reading its factors from shared memory.
void Estimate::add_phase(const SweepLayout& layout, size_t k, Work& work) const {
  const Rates::Sweeps& rates = target_.rates.sweeps;
  const Phase& phase = layout.phases[k];
  const Feed& feed = layout.feeds[k];
  const TileProduct& first = *products_[phase.products.front()];
  const bool is_by_warps = layout.engine == Engine::warps;
  const bool is_mix = sweep_.mix && &first == products_.back();
  const double depth = as_double(feed.chunk * feed.chunks);
  const int64_t elements_read = (first.left.is_computed ? 0 : layout.group_rows()) +
                                phase.columns * (is_by_warps ? kGroupThreads / kWarp : layout.strips);
  const double reading = as_double(elements_read * kNarrowBytes) / as_double(kBanks * kBankBytes);
  const double adding = as_double(layout.group_rows() * phase.columns) /
                        (is_by_warps ? rates.warp_multiply_adds_per_cycle : rates.multiply_adds_per_cycle);
  // Reading costs power even where it is hidden.
  const double per_term = std::max(adding, reading) + reading / 64;
  double cores = 0;
  for (const size_t p : phase.products)
    cores += depth * per_term * as_double(std::ssize(products_[p]->limb_pairs()));
  work.cores += cores;
  if (is_mix && layout.overlaps) work.hidden += cores;
  work.copied_bytes += as_double(feed.chunks * feed.slot_size() * kNarrowBytes);

  const double totals = as_double(layout.strips * phase.columns / 2);
  if (is_mix || (first.has_limbs() && feed.chunks > 1)) work.threads += totals * as_double(feed.chunks);
  const bool is_once =
      sweep_.is_swept && feed.is_per_step && feed.chunks == 1 && !is_mix && layout.steps_per_split() > 1;
  if (first.left.is_computed && !is_once)
    work.threads += as_double(layout.strips) * depth / 2 * left_instructions_[phase.products.front()];
  if (is_mix && !sweep_.members.empty()) work.waits += rates.agreement_cycles;
  if (is_by_warps) work.threads += cores * rates.warp_issue_share;
  work.waits += as_double(feed.chunks) * (is_by_warps                          ? target_.rates.barrier_cycles
                                          : feed.slots == 2 && feed.chunks > 2 ? rates.starved_chunk_cycles
                                                                               : rates.chunk_cycles);
}

/// A group alone is bound by its latencies, and many by their throughput. Near the turn both count.
double Estimate::cycles(const SweepLayout& layout, const Work& work) const {
  const Rates::Sweeps& rates = target_.rates.sweeps;
  const double alone = work.cores - work.hidden + rates.lone_warp_cycles * work.threads + work.waits;
  const int64_t groups = layout.groups * layout.resident_blocks;
  const double together =
      as_double(groups) * (std::max(work.cores, work.threads) +
                           (groups > 2 ? rates.contention : 0) * std::min(work.cores, work.threads));
  return std::max(std::sqrt(std::hypot(alone * alone, together * together)),
                  as_double(layout.resident_blocks) * work.copied_bytes / rates.copied_bytes_per_cycle);
}

/// Each block of a split stores its totals as wide as the result, and another launch reads them.
double Estimate::merging_us(const SweepLayout& layout) const {
  if (layout.splits == 1) return 0;
  const double width = !sweep_.is_swept ? points_of(sweep_.columns) * as_double(std::ssize(sweep_.scores))
                                        : (sweep_.mix ? points_of(sweep_.mix->product.right.own) : 1) *
                                              as_double(std::ssize(sweep_.members) + 1);
  const double bytes = sizeof(float) * points_of(sweep_.batch) * points_of(sweep_.rows) * width;
  return launches_us(target_, 1) + memory_us(target_, 2 * as_double(layout.splits) * bytes);
}

double Estimate::us(const SweepLayout& layout) const {
  Work step{.threads = as_double(layout.strips * layout.columns / 2) * instructions_};
  Work once;
  for (size_t k = 0; k < layout.phases.size(); ++k)
    add_phase(layout, k, layout.feeds[k].is_per_step ? step : once);
  // A block computes whole steps where a mask cuts any of its rows.
  constexpr double kCutSteps = 1.75;
  const double all_steps = as_double(layout.column_tiles);
  const double masked =
      mask_.skips() ? density_ * all_steps + kCutSteps * as_double(layout.rows()) / as_double(layout.columns)
                    : all_steps;
  const double steps = sweep_.is_swept ? std::min(masked, as_double(layout.steps_per_split())) : 1;
  const int64_t side_by_side = target_.multiprocessors * layout.resident_blocks;
  const double waves = mask_.skips() ? std::max(1.0, as_double(layout.tiles) / as_double(side_by_side))
                                     : as_double(dsl::ceil_quotient(layout.tiles, side_by_side));
  const Rates::Sweeps& rates = target_.rates.sweeps;
  const int64_t stored =
      sweep_.mix || !sweep_.is_swept || sweep_.stored_column ? layout.phases.back().columns : 0;
  const double tile =
      steps * cycles(layout, step) + (sweep_.has_leads() ? cycles(layout, once) : 0) + rates.tile_cycles +
      rates.stored_column_cycles * as_double(layout.resident_blocks * layout.groups * layout.strips * stored);
  return launches_us(target_, 1) + merging_us(layout) + cycles_us(target_, waves * tile);
}

}  // namespace tc::schedule::sweeps
