#include "schedule/gpu/sweeps/sweep_estimate.h"

#include <algorithm>

#include "dsl/algebra/rewrite.h"
#include "dsl/bounds.h"
#include "plan/cost.h"
#include "transform/analysis/traffic.h"

namespace tc::schedule::sweeps {
namespace {

double as_double(int64_t count) { return static_cast<double>(count); }

}  // namespace

Estimate::Estimate(const Sweep& sweep, const Target& target)
    : sweep_(sweep),
      target_(target),
      products_(sweep.all_products()),
      mask_(sweep),
      density_(mask_.density()),
      instructions_(instruction_estimate(mask_.in_full_tile(sweep.terms())) +
                    as_double(std::ssize(sweep.members))) {
  constexpr double kPerLimb = 2;
  for (const TileProduct* product : products_) {
    const bool is_weight = sweep.mix && product == products_.back();
    left_instructions_.push_back((is_weight ? 0 : instruction_estimate({product->left.value})) +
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
  const double per_term =
      std::max(as_double(layout.group_rows() * phase.columns) /
                   (is_by_warps ? rates.warp_multiply_adds_per_cycle : rates.multiply_adds_per_cycle),
               as_double(elements_read * kNarrowBytes) / as_double(kBanks * kBankBytes));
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
  if (first.left.is_computed && !is_once) {
    work.threads += as_double(layout.strips) * depth / 2 * left_instructions_[phase.products.front()];
    if (!is_mix && !sweep_.has_leads()) work.waits += as_double(feed.chunks) * rates.load_cycles;
  }
  if (is_by_warps) {
    work.threads += cores * rates.warp_issue_share;
    work.waits += as_double(feed.chunks) * target_.rates.barrier_cycles;
  } else {
    work.waits += as_double(feed.chunks) * (feed.slots == 2 && feed.chunks > 1 ? 4 : 1) * rates.chunk_cycles;
  }
}

double Estimate::cycles(const SweepLayout& layout, const Work& work) const {
  const Rates::Sweeps& rates = target_.rates.sweeps;
  const double alone =
      work.cores - work.hidden + rates.lone_warp_cycles * work.threads + work.waits + rates.step_cycles;
  const double together =
      as_double(layout.groups * layout.resident_blocks) *
      (std::max(work.cores, work.threads) + rates.contention * std::min(work.cores, work.threads) +
       rates.step_cycles / 3 + work.waits / 4);
  return std::max({alone, together,
                   as_double(layout.resident_blocks) * work.copied_bytes / rates.copied_bytes_per_cycle});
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
  const double all_steps = as_double(layout.column_tiles);
  const double masked =
      mask_.skips() ? density_ * all_steps + as_double(layout.rows()) / as_double(layout.columns) : all_steps;
  const double steps = sweep_.is_swept ? std::min(masked, as_double(layout.steps_per_split())) : 1;
  const int64_t side_by_side = target_.multiprocessors * layout.resident_blocks;
  const double waves = mask_.skips() ? std::max(1.0, as_double(layout.tiles) / as_double(side_by_side))
                                     : as_double(dsl::ceil_quotient(layout.tiles, side_by_side));
  const double tile = steps * cycles(layout, step) + (sweep_.has_leads() ? cycles(layout, once) : 0) +
                      target_.rates.sweeps.tile_cycles;
  return launches_us(target_, 1) + merging_us(layout) + cycles_us(target_, waves * tile);
}

}  // namespace tc::schedule::sweeps
