#include "schedule/gpu/sweeps/sweep_estimate.h"

#include <algorithm>
#include <cmath>

#include "dsl/algebra/rewrite.h"
#include "dsl/bounds.h"
#include "plan/cost.h"
#include "schedule/gpu/sweeps/peak.h"
#include "schedule/gpu/sweeps/quick_functions.h"
#include "transform/analysis/traffic.h"

namespace tc::schedule::sweeps {
namespace {

double as_double(const Extent& count) { return static_cast<double>(count.typical()); }

double instructions_per_pair(const Sweep& sweep, const ColumnValues& columns) {
  std::vector<Expr> staged;
  for (const Expr& value : columns.values)
    staged.push_back(dsl::make_symbol("column" + std::to_string(staged.size()), value->type));
  std::vector<Expr> terms = replace(columns.usual_terms, columns.values, staged);
  // A rate per head in `double` is worked out once, before the loop.
  terms = replace(terms, [&](const Expr& node) {
    const bool is_early = is_apply(node, Op::cast) && node->operands[0]->type == Type::float64 &&
                          !uses_any(node, sweep.columns) && dsl::collect({node}, Kind::symbol).empty();
    return is_early ? dsl::make_symbol("early", node->type) : nullptr;
  });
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
      mask_(sweep, Mask::Use::estimate),
      column_values_(ColumnValues::of(sweep, mask_)),
      shared_condition_(SharedCondition::of(sweep)),
      shared_savings_(shared_condition_
                          ? instruction_estimate({shared_condition_->node}) - shared_condition_->instructions
                          : 0),
      reads_pairs_(std::ranges::any_of(
          dsl::collect(sweep.terms(), Kind::read),
          [&](const Expr& read) { return uses_any(read, sweep.rows) && uses_any(read, sweep.columns); })),
      density_(mask_.density()),
      staged_instructions_(instructions_per_pair(sweep, column_values_)),
      instructions_(instructions_per_pair(sweep, ColumnValues::none(sweep, mask_))) {
  constexpr double kPerLimb = 2;
  for (const TileProduct* product : products_) {
    const bool is_weight = left_instructions_.size() >= sweep.products.size();
    const bool has_scalar_loads =
        !is_weight && !product->streamed && dsl::collect({product->left.value}, Kind::symbol).empty();
    left_instructions_.push_back((is_weight ? 0 : instruction_estimate({product->left.value})) +
                                 (has_scalar_loads ? target.rates.sweeps.scalar_load_instructions : 0) +
                                 kPerLimb * as_double(product->left.limbs - 1));
  }
}

/// An instruction is bound by its arithmetic, or by reading its factors from shared memory.
double Estimate::cycles_per_term(const SweepLayout& layout, int64_t strips, int64_t columns,
                                 bool has_words) const {
  const Rates::Sweeps& rates = target_.rates.sweeps;
  const bool is_by_warps = layout.engine == Engine::warps;
  const int64_t elements_read =
      (has_words ? 0 : strips * kStripRows) + columns * (is_by_warps ? kGroupThreads / kWarp : strips);
  const double reading = as_double(elements_read * kNarrowBytes) / as_double(kBanks * kBankBytes);
  const double adding = as_double(strips * kStripRows * columns) /
                        (is_by_warps ? rates.warp_multiply_adds_per_cycle : rates.multiply_adds_per_cycle);
  // Reading costs power even where it is hidden.
  return std::max(adding, reading) + reading / 64;
}

/// An addition to memory loads and stores.
void Estimate::add_crossing(const SweepLayout& layout, Work& work) const {
  const CrossingShare& share = layout.crossing.value();
  const int64_t totals = share.size();
  work.cores += as_double(layout.rows()) * cycles_per_term(layout, share.strips, share.columns, false);
  work.threads += as_double(totals + layout.group_rows() * layout.columns) / as_double(kGroupThreads);
  work.waits += (layout.overlaps ? 5 : 7) * target_.rates.sweeps.chunk_cycles;
  work.copied_bytes += 2 * as_double(layout.groups * totals) * sizeof(float);
}

void Estimate::add_phase(const SweepLayout& layout, size_t k, Work& work) const {
  const Rates::Sweeps& rates = target_.rates.sweeps;
  const Phase& phase = layout.phases[k];
  const Feed& feed = layout.feeds[k];
  const TileProduct& first = *products_[phase.products.front()];
  const bool is_by_warps = layout.engine == Engine::warps;
  const bool is_mix = phase.products.front() >= sweep_.products.size();
  const double depth = as_double(feed.chunk * feed.chunks);
  const double per_term = cycles_per_term(layout, layout.strips, phase.columns, first.left.is_computed);
  double cores = 0;
  for (const size_t p : phase.products)
    cores += depth * per_term * as_double(std::ssize(products_[p]->limb_pairs()));
  work.cores += cores;
  if (is_mix && layout.overlaps) work.hidden += cores;
  work.copied_bytes += as_double(feed.chunks * feed.size() * kNarrowBytes);

  const double totals = as_double(layout.strips * phase.columns / 2);
  if (is_mix || (first.has_limbs() && feed.chunks != 1)) work.threads += totals * as_double(feed.chunks);
  const bool is_once =
      sweep_.is_swept && feed.is_per_step && feed.chunks == 1 && !is_mix && layout.steps_per_split() != 1;
  if (first.left.is_computed && !is_once)
    work.threads += as_double(layout.strips) * depth / 2 * left_instructions_[phase.products.front()];
  if (is_mix && !sweep_.members.empty()) work.waits += rates.agreement_cycles;
  if (is_by_warps) work.threads += cores * rates.warp_issue_share;
  const bool is_starved =
      feed.slots == 2 && (sweep_.reduces() ? layout.chunks_in(feed.ring) : feed.chunks.typical()) > 2;
  work.waits += as_double(feed.chunks) * (is_by_warps  ? target_.rates.barrier_cycles
                                          : is_starved ? rates.starved_chunk_cycles
                                                       : rates.chunk_cycles);
}

/// A group alone is bound by its latencies, and many by their throughput. Near the turn both count.
double Estimate::cycles(const SweepLayout& layout, const Work& work) const {
  const Rates::Sweeps& rates = target_.rates.sweeps;
  const double alone = work.cores - work.hidden + rates.lone_warp_cycles * work.threads + work.waits;
  const int64_t groups = layout.groups * layout.resident_blocks;
  // Groups that share a ring too short for turns all want the cores at the same time.
  const bool contends = groups > 2 || (groups > 1 && layout.engine == Engine::groups && layout.resident &&
                                       !layout.holds_a_step());
  const double together =
      as_double(groups) * (std::max(work.cores, work.threads) +
                           (contends ? rates.contention : 0) * std::min(work.cores, work.threads));
  return std::max(std::sqrt(std::hypot(alone * alone, together * together)),
                  as_double(layout.resident_blocks) * work.copied_bytes / rates.copied_bytes_per_cycle);
}

/// Each block of a split stores its totals as wide as the result, and another launch reads them. The sums of
/// a crossing are cleared, updated and read.
double Estimate::merging_us(const SweepLayout& layout) const {
  constexpr double kPassesOverSums = 3;
  const double crossed =
      sweep_.crossing
          ? launches_us(target_, 2) +
                memory_us(target_, kPassesOverSums * sizeof(float) * points_of(sweep_.batch) *
                                       points_of(sweep_.columns) * points_of(sweep_.crossing->mixed))
          : 0;
  if (!layout.is_split()) return crossed;
  double width = !sweep_.is_swept
                     ? points_of(sweep_.columns) * as_double(sweep_.reduces() ? 1 : std::ssize(sweep_.scores))
                 : sweep_.mixes.empty() ? as_double(std::ssize(sweep_.members) + 1)
                                        : 0;
  for (const Mix& mix : sweep_.mixes)
    width += points_of(mix.product.right.own) * as_double(std::ssize(sweep_.members) + 1);
  const double bytes = sizeof(float) * points_of(sweep_.owned_batch()) * points_of(sweep_.rows) * width;
  return crossed + launches_us(target_, 1) + memory_us(target_, 2 * as_double(layout.splits) * bytes);
}

double Estimate::us(const SweepLayout& layout) const {
  Work step{.threads = as_double(layout.strips * layout.columns / 2) *
                       std::max(0.0, (layout.stages_columns ? staged_instructions_ : instructions_) -
                                         (layout.shares_condition ? shared_savings_ : 0))};
  if (layout.crossing) add_crossing(layout, step);
  step.waits += target_.rates.sweeps.stored_column_cycles *
                as_double(std::ssize(sweep_.pair_outputs) * layout.strips * layout.columns);
  if (!layout.keeps_pairs)
    step.copied_bytes +=
        as_double(std::ssize(sweep_.pair_reads) * layout.rows() * layout.columns * kNarrowBytes);
  if (layout.keeps_pairs) step.waits -= target_.rates.sweeps.chunk_cycles / 2;
  if (!sweep_.pair_reads.empty() && !layout.stages_pairs)
    step.waits += target_.rates.sweeps.starved_chunk_cycles;
  Work once;
  for (size_t k = 0; k < layout.phases.size(); ++k)
    add_phase(layout, k, layout.feeds[k].is_per_step ? step : once);
  // A block computes whole steps where a mask cuts any of its rows.
  constexpr double kCutSteps = 1.75;
  const double all_steps = as_double(layout.column_tiles);
  // Each tile takes at least one step.
  constexpr double kSeldom = 1.0 / 32;
  const double masked = is_seldom_live_ ? 1 + kSeldom * (as_double(layout.steps_per_split()) - 1)
                        : mask_.skips() ? density_ * all_steps +
                                              kCutSteps * as_double(layout.rows()) / as_double(layout.columns)
                                        : all_steps;
  const double steps =
      sweep_.is_swept ? std::min(masked, as_double(layout.steps_per_split())) : as_double(layout.summands);
  const int64_t side_by_side =
      layout.keeps_pairs ? layout.blocks.typical() : target_.multiprocessors * layout.resident_blocks;
  // Tiles of any length come in no order, so a long one may start last.
  const double straggling = has_open_lengths() ? 0.5 : 0;
  const double waves = mask_.skips()
                           ? std::max(1.0, as_double(layout.tiles) / as_double(side_by_side)) + straggling
                           : as_double(dsl::ceil_quotient(layout.tiles, side_by_side));
  const Rates::Sweeps& rates = target_.rates.sweeps;
  int64_t stored = !sweep_.is_swept || sweep_.stored_column ? layout.columns : 0;
  for (const Mix& mix : sweep_.mixes) stored += dsl::round_up(width_of(mix.product.right.own), kProductDepth);
  const double tile =
      steps * cycles(layout, step) + (sweep_.has_leads() ? cycles(layout, once) : 0) + rates.tile_cycles +
      rates.stored_column_cycles * as_double(layout.resident_blocks * layout.groups * layout.strips * stored);
  return launches_us(target_, 1) + merging_us(layout) + cycles_us(target_, waves * tile);
}

}  // namespace tc::schedule::sweeps
