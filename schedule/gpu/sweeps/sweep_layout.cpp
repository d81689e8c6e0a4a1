#include "schedule/gpu/sweeps/sweep_layout.h"

#include <algorithm>
#include <functional>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "dsl/algebra/rewrite.h"
#include "dsl/bounds.h"
#include "plan/cost.h"
#include "schedule/cost/occupancy.h"
#include "schedule/gpu/sweeps/sweep_estimate.h"

namespace tc::schedule::sweeps {
namespace {

using dsl::ceil_quotient;
using dsl::round_up;

constexpr int64_t kMostGroups = 3;
constexpr int64_t kMostSlots = 8;
constexpr int64_t kMostSlotsForWarps = 4;
/// What a computing thread needs besides its tiles, and a copying one at least.
constexpr int64_t kOtherRegisters = 32;
constexpr int64_t kLoopRegisters = 20;  ///< The part of those that does not grow with the rows.
constexpr int64_t kLeastCopyingRegisters = 32;
constexpr double kCostlyTerms = 28;  // Instructions.

/// What the counts of a layout follow from.
struct Sizes {
  static Sizes of(const Sweep& sweep) {
    Sizes sizes{count_of(sweep.owned_batch()), count_of(sweep.summed), count_of(sweep.rows),
                count_of(sweep.columns)};
    for (const TileProduct& product : sweep.products) sizes.depths.push_back(product.padded_depth());
    return sizes;
  }

  [[nodiscard]] Sizes typical() const {
    return {batch.typical(), summed.typical(), rows.typical(), columns.typical(),
            dsl::as_extents(typical_of(depths))};
  }

  Extent batch;
  Extent summed;
  Extent rows;
  Extent columns;
  Extents depths;  ///< Per product.
};

/// Sets the counts that do not depend on the splits.
void count_tiles(SweepLayout& layout, const Sizes& sizes) {
  layout.row_tiles = ceil_quotient(sizes.rows, layout.rows());
  layout.column_tiles = ceil_quotient(sizes.columns, layout.columns);
  layout.whole_column_tiles = floor_quotient(sizes.columns, layout.columns);
}

/// After how many tiles the same pairs come again.
Extent period_of_pairs(const SweepLayout& layout, const Sweep& sweep) {
  const auto first = std::ranges::find_first_of(sweep.batch, batch_of_pairs(sweep));
  return greater(layout.row_tiles * count_of(Variables(first, sweep.batch.end())), 1);
}

/// Sets the others. No split is empty, if `units` is the count of what they share.
void count_blocks(SweepLayout& layout, const Sweep& sweep, const Sizes& sizes, const Extent& units,
                  const Target& target) {
  constexpr int64_t kMostGrowth = 4;  // Beyond the typical splits, since their merge has room for the most.
  const Extent unsplit = sizes.batch * layout.row_tiles * (sweep.is_swept ? 1 : layout.column_tiles);
  const Extent room = greater(lesser(floor_quotient(layout.seats, greater(unsplit, 1)), units), 1);
  const Extent most = lesser(room, kMostGrowth * room.typical());
  layout.splits =
      most == 1 ? most
                : greater(lesser(ceil_quotient(units, greater(ceil_quotient(units, most), 1)), most), 1);
  layout.summands = ceil_quotient(sizes.summed, layout.splits);
  layout.tiles = unsplit * layout.splits;
  const Extent period =
      layout.keeps_pairs ? lesser(period_of_pairs(layout, sweep), target.multiprocessors) : 1;
  layout.blocks = layout.persists
                      ? lesser(layout.tiles, floor_quotient(target.multiprocessors, period) * period)
                      : layout.tiles;
}

/// What splits share: steps, summands or chunks of terms.
Extent units_of(const SweepLayout& layout, const Sweep& sweep, const Sizes& sizes) {
  if (sweep.reduces()) return sweep.is_swept ? layout.column_tiles : sizes.summed;
  return ceil_quotient(sizes.depths.front(), layout.chunk);
}

/// Whether `product` walks a count of terms that only the call tells.
bool has_open_depth(const Sweep& sweep, const TileProduct& product) {
  return !sweep.reduces() && product.padded_depth().varies() &&
         dsl::collect({product.left.value}, Kind::symbol).empty();
}

/// Gives `layout` the counts of all calls.
void count_for_all_calls(SweepLayout& layout, const Sweep& sweep, const Target& target) {
  const Sizes sizes = Sizes::of(sweep);
  count_tiles(layout, sizes);
  if (sweep.stored_column) {
    std::ignore = dsl::decide_at_most(sizes.columns, layout.columns);
    layout.column_tiles = 1;
  }
  count_blocks(layout, sweep, sizes, units_of(layout, sweep, sizes), target);
  for (size_t k = 0; k + sweep.mixes.size() < layout.phases.size() && !sweep.reduces(); ++k) {
    const size_t p = layout.phases[k].products.front();
    if (sizes.depths[p].varies() && !has_open_depth(sweep, sweep.products[p])) continue;
    layout.feeds[k].chunks =
        ceil_quotient(ceil_quotient(sizes.depths[p], layout.feeds[k].chunk), layout.splits);
    if (layout.feeds[k].is_per_step && layout.feeds[k].chunks != 1) layout.is_at_once = false;
  }
}

class Arranger {
 public:
  Arranger(const Sweep& sweep, const Target& target)
      : sweep_(sweep), target_(target), products_(sweep.all_products()), estimate_(sweep, target) {}

  [[nodiscard]] std::vector<SweepLayout> candidates() const {
    // A tile that must hold all of a varying row serves many lengths.
    const bool is_roomy = sweep_.stored_column && count_of(sweep_.columns).varies();
    const int64_t count = sizes_.columns.typical();
    const int64_t all = round_up(is_roomy ? power_above(count) : count, kProductDepth);
    std::vector<SweepLayout> found;
    for (const Engine engine : engines()) {
      for (const int64_t columns :
           std::set<int64_t>{32, 64, 96, 128, 192, 256, std::min(all, kMostProductColumns)}) {
        // Wider weights leave ptxas too few registers to schedule with.
        if (!sweep_.mixes.empty() && columns > 2 * kPanelWidth) continue;
        const bool is_padded = sweep_.crossing && columns == round_up(all, kStripRows);
        if ((columns > all && !is_padded) || (sweep_.stored_column && columns < all)) continue;
        for (int64_t groups = 1; groups <= kMostGroups; ++groups) {
          for (int64_t strips = 1; strips <= (groups < kMostGroups ? 2 : 1); ++strips) {
            add_variants({engine, groups, strips, columns}, found);
            if (engine == Engine::groups && !sweep_.pair_reads.empty())
              add_staging_variants({engine, groups, strips, columns}, found);
          }
        }
      }
    }
    std::ranges::stable_sort(found, {}, &SweepLayout::estimate_us);
    return found;
  }

 private:
  [[nodiscard]] std::vector<Engine> engines() const {
    std::vector<Engine> all;
    if (target_.architecture == 90) all.push_back(Engine::groups);
    if ((all.empty() || !sweep_.is_shared) && !sweep_.crossing && sweep_.summed.empty() &&
        !sweep_.has_ragged_factor())
      all.push_back(Engine::warps);
    return all;
  }

  void add_staging_variants(SweepLayout layout, std::vector<SweepLayout>& found) const {
    layout.stages_pairs = true;
    add_variants(layout, found);
    count_tiles(layout, sizes_);
    const int64_t period = period_of_pairs(layout, sweep_).typical();
    layout.keeps_pairs = sweep_.is_swept && !estimate_.mask().skips() &&
                         !estimate_.mask().gains_by_tables() && period <= target_.multiprocessors &&
                         sizes_.batch.typical() * layout.row_tiles.typical() > 2 * target_.multiprocessors;
    if (layout.keeps_pairs) add_variants(layout, found);
  }

  void add_variants(SweepLayout layout, std::vector<SweepLayout>& found) const {
    const bool may_overlap = layout.engine == Engine::groups && !sweep_.mixes.empty() && !sweep_.has_limbs();
    for (const int64_t chunk : {kPanelWidth, 2 * kPanelWidth, 4 * kPanelWidth}) {
      const auto is_longer = [&](const TileProduct& product) {
        return product.padded_depth().typical() > chunk / 2;
      };
      if (chunk > kPanelWidth && (sweep_.has_limbs() || std::ranges::none_of(sweep_.products, is_longer)))
        break;
      layout.chunk = chunk;
      for (const bool overlaps : {true, false}) {
        layout.overlaps = overlaps;
        std::optional<SweepLayout> whole = may_overlap || !overlaps ? arrange(layout) : std::nullopt;
        if (!whole) continue;
        for (const auto& [splits, seats] : useful_splits(*whole)) {
          SweepLayout split = layout;
          split.seats = seats;
          if (std::optional<SweepLayout> arranged = arrange(split)) found.push_back(std::move(*arranged));
        }
        found.push_back(std::move(*whole));
      }
    }
  }

  /// Those that fill the card once, or a few times, each with its seats.
  [[nodiscard]] std::map<int64_t, int64_t> useful_splits(SweepLayout layout) const {
    if (sweep_.stored_column || layout.keeps_pairs ||
        (!sweep_.reduces() && (sweep_.is_shared || layout.phases.size() > 1)))
      return {};
    std::map<int64_t, int64_t> found;
    const int64_t most_waves = estimate_.has_open_lengths() ? 8 : sweep_.summed.empty() ? 2 : 4;
    for (int64_t waves = 1; waves <= most_waves; ++waves) {
      layout.seats = waves * target_.multiprocessors * layout.resident_blocks;
      count_blocks(layout, sweep_, sizes_, units_of(layout, sweep_, sizes_), target_);
      found.emplace(layout.splits.typical(), layout.seats);
    }
    found.erase(1);
    return found;
  }

  [[nodiscard]] std::optional<SweepLayout> arrange(SweepLayout layout) const {
    if (layout.rows() - layout.group_rows() >= sizes_.rows.typical()) return std::nullopt;
    // Tiles whose lengths only the data tells are best left to the card's own scheduler.
    layout.persists = layout.engine == Engine::groups && !estimate_.mask().depends_on_data();
    count_tiles(layout, sizes_);
    count_blocks(layout, sweep_, sizes_, units_of(layout, sweep_, sizes_), target_);
    const auto has_columns_in_rows = [&](const TileProduct* product) {
      return is_lead(product) ||
             (product->right.is_transposed() == is_mix(product) && !product->right.is_ragged());
    };
    if (layout.stages_pairs && !sweep_.reduces() && layout.is_split()) return std::nullopt;
    layout.stages_columns = layout.engine == Engine::groups && estimate_.has_column_values();
    if (sweep_.crossing && !share_crossing(layout)) return std::nullopt;
    layout.has_runs = (layout.stages_pairs && sweep_.is_swept ? false
                       : layout.stages_columns                ? estimate_.reads_pairs()
                                                              : sweep_.wants_runs) &&
                      !sweep_.crossing && layout.columns % (kQuadLanes * kTileVector) == 0 &&
                      std::ranges::all_of(products_, has_columns_in_rows);
    // The copy engine cannot end a tile of shuffled rows early.
    if (const Extent count = count_of(sweep_.columns);
        layout.engine == Engine::groups && (count.varies() || !sweep_.is_swept))
      layout.has_runs =
          layout.has_runs && count.is_multiple_of(count.varies() ? layout.columns : kQuadLanes * kTileVector);
    // A thread that has runs has all four neighbours along the columns to itself.
    layout.shares_condition = estimate_.shared_condition() &&
                              layout.columns <= SharedCondition::kMostColumns &&
                              (estimate_.shared_condition()->is_by_rows || !layout.has_runs);
    for (const bool is_resident : {sweep_.crossing || (sweep_.is_swept && layout.steps_per_split() != 1),
                                   sweep_.crossing.has_value()}) {
      if (!make_phases(layout, is_resident) || !count_slots(layout) || !share_registers(layout)) continue;
      // The groups of a crossing wait for each other in each step anyway.
      layout.takes_turns = layout.engine == Engine::groups && layout.groups > 1 && sweep_.is_swept &&
                           !sweep_.crossing && layout.holds_a_step();
      layout.gains_by_staging = !loads_columns_ahead(layout);
      layout.estimate_us = estimate_.us(layout);
      return layout;
    }
    return std::nullopt;
  }

  /// Without a mix, threads may have room to load a lone value of each column while the products run.
  [[nodiscard]] bool loads_columns_ahead(const SweepLayout& layout) const {
    return sweep_.mixes.empty() && estimate_.has_lone_column_read() &&
           count_of(sweep_.columns).is_multiple_of(layout.columns) &&
           registers(layout) + layout.columns / kQuadLanes <=
               (layout.computing_registers > 0 ? layout.computing_registers : kMostThreadRegisters);
  }

  [[nodiscard]] bool is_mix(const TileProduct* product) const {
    return std::ranges::find(products_, product) - products_.begin() >= std::ssize(sweep_.products);
  }

  [[nodiscard]] bool is_lead(const TileProduct* product) const {
    return !is_mix(product) && sweep_.scores[product->score].is_lead;
  }

  /// The columns of a step are the rows of that product, and so fill whole strips.
  [[nodiscard]] bool share_crossing(SweepLayout& layout) const {
    const int64_t strips = layout.columns / kStripRows;
    const int64_t width = sweep_.products[sweep_.crossing->product].padded_depth().typical();
    const int64_t panels = ceil_quotient(width, kPanelWidth);
    if (layout.columns % kStripRows != 0 || width > kMostProductColumns) return false;
    if (strips % layout.groups == 0) {
      layout.crossing = {strips / layout.groups, width, true};
    } else if (panels % layout.groups == 0) {
      layout.crossing = {strips, panels / layout.groups * kPanelWidth, false};
    } else if (panels == 1 && width % (layout.groups * kProductDepth) == 0) {
      layout.crossing = {strips, width / layout.groups, false};
    }
    return layout.crossing.has_value();
  }

  [[nodiscard]] bool make_phases(SweepLayout& layout, bool is_resident) const {
    layout.phases.clear();
    for (size_t p = 0; p < products_.size(); ++p) {
      const TileProduct& product = *products_[p];
      const bool is_last = !is_mix(&product) && !is_lead(&product);
      const int64_t columns = is_last ? layout.columns : round_up(width_of(product.right.own), kProductDepth);
      if (columns > kMostProductColumns) return false;
      const auto phase = std::ranges::find_if(layout.phases, [&](const Phase& other) {
        const TileProduct& known = *products_[other.products.front()];
        return !is_mix(&product) && known.left.value == product.left.value &&
               known.left.depth == product.left.depth && known.right.own == product.right.own &&
               known.left.limbs == product.left.limbs && known.has_limbs() == product.has_limbs() &&
               known.run == product.run;
      });
      (phase != layout.phases.end() ? *phase : layout.phases.emplace_back(Phase{{}, columns}))
          .products.push_back(p);
    }
    Feed resident{.is_per_step = false};
    layout.feeds.clear();
    layout.is_at_once = !sweep_.has_limbs();
    for (const Phase& phase : layout.phases) {
      if (!make_feed(layout, phase, is_resident ? &resident : nullptr)) return false;
    }
    // Phases that take their chunks one after another do best with one long ring.
    std::optional<size_t> first;
    for (size_t k = 0; k + sweep_.mixes.size() < layout.feeds.size(); ++k) {
      if (layout.engine != Engine::groups || layout.is_at_once || !layout.feeds[k].is_per_step) continue;
      first = layout.feeds[k].ring = first.value_or(k);
    }
    Feed pairs{.chunk = layout.columns};
    for (size_t k = 0; layout.stages_pairs && k < sweep_.pair_reads.size(); ++k)
      pairs.parcels.push_back(
          {k, true, 0, {layout.rows(), layout.columns, sweep_.pair_reads[k].is_transposed()}, pairs.size()});
    const auto add = [&](Feed feed) -> std::optional<size_t> {
      if (feed.parcels.empty()) return std::nullopt;
      feed.ring = layout.feeds.size();
      return layout.feeds.emplace_back(std::move(feed)).ring;
    };
    layout.pairs = add(std::move(pairs));
    layout.resident = add(std::move(resident));
    return true;
  }

  /// Products that run beside a mix must all start at once, and so must those whose left factor is a tile in
  /// registers. Tensor cores truncate as they add, so limbs hand their sums over after each panel.
  [[nodiscard]] bool make_feed(SweepLayout& layout, const Phase& phase, Feed* resident) const {
    const TileProduct& first = *products_[phase.products.front()];
    const int64_t depth = is_mix(&first) ? layout.columns : first.padded_depth().typical();
    const bool is_whole = is_mix(&first) || !dsl::collect({first.left.value}, Kind::symbol).empty();
    Feed& feed =
        layout.feeds.emplace_back(Feed{.is_per_step = !is_lead(&first), .ring = layout.feeds.size()});
    const int64_t deepest = has_open_depth(sweep_, first) ? first.padded_depth().most() : depth;
    feed.chunk = is_whole ? depth : std::min(deepest, layout.chunk);
    feed.chunks = ceil_quotient(ceil_quotient(depth, feed.chunk), sweep_.reduces() ? 1 : layout.splits);
    // What is chosen for a single chunk may not serve several.
    if (deepest > std::max(depth, feed.chunk)) feed.chunks = greater(feed.chunks, 2);
    if (feed.is_per_step && feed.chunks != 1) layout.is_at_once = false;
    if ((layout.overlaps && !layout.is_at_once) || (first.has_limbs() && feed.chunk > kPanelWidth) ||
        feed.chunk % (kQuadLanes * first.run) != 0)
      return false;
    if (is_mix(&first) && borrow(layout, phase.products.front())) return true;
    const auto add = [](Feed& to, size_t p, bool is_left, const Factor& factor, int64_t own, int64_t terms) {
      for (int64_t limb = 0; limb < factor.limbs; ++limb)
        to.parcels.push_back({p, is_left, limb, {own, terms, factor.is_transposed()}, to.size()});
    };
    for (const size_t p : phase.products) add(feed, p, false, products_[p]->right, phase.columns, feed.chunk);
    if (first.left.is_computed) return true;
    const bool stays = resident != nullptr && feed.is_per_step;
    add(stays ? *resident : feed, phase.products.front(), true, first.left, layout.rows(),
        feed.chunk * (stays ? feed.chunks.typical() : 1));
    return true;
  }

  /// Lets the last feed, of the mix `p`, do with the tile of an earlier product, as the keys' gradient does
  /// with the queries.
  [[nodiscard]] bool borrow(SweepLayout& layout, size_t p) const {
    if (!layout.is_at_once) return false;
    for (size_t lender = 0; lender + 1 < layout.feeds.size(); ++lender) {
      for (const Parcel& parcel : layout.feeds[lender].parcels) {
        const TileProduct* const other = products_[parcel.product];
        if (parcel.is_left || is_mix(other) || is_lead(other) || other->run != kPlainRun ||
            other->element != products_[p]->element ||
            !is_mixed_along_terms(products_[p]->right, other->right))
          continue;
        layout.feeds.back().ring = lender;
        layout.feeds.back().is_borrowed = true;
        layout.feeds.back().parcels = {{p, false, 0, parcel.shape.transposed(), parcel.offset}};
        return true;
      }
    }
    return false;
  }

  /// Rings grow in turn while there is room. A feed of one chunk beside one of many needs but one slot.
  [[nodiscard]] bool count_slots(SweepLayout& layout) const {
    const bool is_by_warps = layout.engine == Engine::warps;
    if (layout.keeps_pairs && layout.column_tiles.typical() > kMostSlots) return false;
    int64_t most_chunks = 0;
    for (const Feed& feed : layout.feeds) most_chunks = std::max(most_chunks, feed.chunks.typical());
    const auto set_slots = [&](int64_t slots, int64_t resident_slots) {
      for (Feed& feed : layout.feeds) {
        const bool is_rare = !is_by_warps && layout.chunks_in(feed.ring) == 1 && most_chunks > kMostSlots;
        feed.slots = is_rare ? 1 : slots;
      }
      if (layout.pairs)
        layout.feeds[*layout.pairs].slots = layout.keeps_pairs
                                                ? layout.column_tiles.typical()
                                                : std::min<int64_t>(2, layout.feeds[*layout.pairs].slots);
      if (layout.resident) layout.feeds.back().slots = resident_slots;
      return layout.shared_bytes() <= target_.shared_bytes_per_block;
    };
    const bool lends_late = layout.overlaps && std::ranges::any_of(layout.feeds, &Feed::is_borrowed);
    const int64_t wanted = lends_late                                                           ? 3
                           : !sweep_.mixes.empty() || layout.chunk > kPanelWidth || is_by_warps ? 2
                                                                                                : 3;
    const int64_t resident_slots = layout.blocks != layout.tiles && set_slots(wanted, 2) ? 2 : 1;
    // Warps do better with another block beside them than with more slots.
    const auto neighbours = [&] {
      return std::min<int64_t>(
          ceil_quotient(layout.tiles.typical(), target_.multiprocessors),
          blocks_that_fit(target_, {layout.threads(), layout.shared_bytes(), registers(layout)}));
    };
    int64_t slots = layout.resident || lends_late ? wanted : 2;
    if (!set_slots(slots, resident_slots)) return false;
    layout.resident_blocks = is_by_warps ? neighbours() : 1;
    while (slots < (is_by_warps ? kMostSlotsForWarps : kMostSlots) && set_slots(slots + 1, resident_slots) &&
           (!is_by_warps || neighbours() == layout.resident_blocks))
      ++slots;
    return set_slots(slots, resident_slots) && layout.resident_blocks > 0;
  }

  /// The words of leads and of left factors that stay count throughout, like the totals of a mix.
  [[nodiscard]] int64_t registers(const SweepLayout& layout) const {
    int64_t lasting = 0;
    int64_t scores = 0;
    int64_t passing = 0;
    int64_t leads = 0;
    int64_t mixing =
        layout.crossing ? layout.crossing->strips * layout.crossing->columns / 2 / layout.strips : 0;
    std::set<size_t> counted;
    for (size_t k = 0; k < layout.phases.size(); ++k) {
      const Phase& phase = layout.phases[k];
      const Feed& feed = layout.feeds[k];
      const TileProduct& first = *products_[phase.products.front()];
      const int64_t words = first.left.is_computed ? first.left.limbs * feed.chunk / 4 : 0;
      const int64_t totals = phase.columns / 2 * std::ssize(phase.products);
      if (is_mix(&first)) {
        lasting += totals + (layout.overlaps ? words : 0);
        mixing += sweep_.has_limbs() || layout.overlaps ? 0 : words;
        // A lone mix needs all its words at once, and has made half of them before the weights are gone.
        passing = std::max(passing,
                           first.has_limbs() ? totals + words - layout.columns / 2
                           : layout.engine == Engine::groups && !layout.overlaps && sweep_.mixes.size() == 1
                               ? words / 2
                               : 0);
      } else if (!feed.is_per_step) {
        leads = std::max(leads, 3 * totals / 2 + words);
      } else {
        for (const size_t p : phase.products)
          scores += counted.insert(products_[p]->score).second ? phase.columns / 2 : 0;
        const bool stays = feed.chunks == 1 && layout.steps_per_split() != 1 && sweep_.is_swept;
        lasting += stays ? words : 0;
        passing =
            std::max(passing, (stays ? 0 : words) + (first.has_limbs() && feed.chunks != 1 ? totals : 0));
      }
    }
    scores = std::max(scores, std::ssize(sweep_.mixes) * layout.columns / 2);
    // A costly function of the scores waits beside them, from one member to the next.
    if (sweep_.mixes.empty() && sweep_.members.size() > 1 && estimate_.instructions() >= kCostlyTerms)
      scores += layout.columns / 2;
    lasting += layout.overlaps ? std::exchange(mixing, 0) : 0;
    lasting += sweep_.summed.empty() && sweep_.pair_outputs.empty() ? 0 : layout.columns / 2;
    const bool stores_tiles = (!sweep_.is_swept || sweep_.stored_column) && passing < kOtherRegisters;
    const int64_t per_row = 2 * (std::ssize(sweep_.members) + 1);
    return layout.strips * std::max(leads, lasting + std::max(scores + passing, mixing)) +
           (layout.stages_pairs ? 0 : transposed_reads_ * layout.strips * layout.columns / 2) +
           (sweep_.mixes.size() > 1 ? layout.columns / 8 : 0) +
           (layout.stages_columns ? 0 : column_reads_ * layout.columns / kQuadLanes) +
           std::max(kOtherRegisters, kLoopRegisters + 2 * layout.strips * per_row) +
           (stores_tiles ? kOtherRegisters : 0) + (layout.engine == Engine::warps ? kOtherRegisters / 2 : 0);
  }

  [[nodiscard]] bool share_registers(SweepLayout& layout) const {
    const int64_t needed = registers(layout);
    if (layout.groups == 1 || layout.engine == Engine::warps) return needed <= kMostThreadRegisters;
    const int64_t all = kRegisters / kGroupThreads / (layout.groups + 1) / 8 * 8 * (layout.groups + 1);
    // ptxas wants each instruction to fit the equal share with which a thread starts.
    if (std::ranges::max(layout.phases, {}, &Phase::columns).columns / 2 + kOtherRegisters >
        all / (layout.groups + 1))
      return false;
    const int64_t most = (all - kLeastCopyingRegisters) / layout.groups / 8 * 8;
    const int64_t least = (all - 3 * kLeastCopyingRegisters) / layout.groups / 8 * 8;
    layout.computing_registers = std::clamp(round_up(needed + kOtherRegisters, 8), least, most);
    layout.copying_registers = all - layout.groups * layout.computing_registers;
    return needed <= most;
  }

  const Sweep& sweep_;
  const Target& target_;
  std::vector<const TileProduct*> products_;
  Estimate estimate_;
  Sizes sizes_ = Sizes::of(sweep_).typical();
  int64_t column_reads_ = sweep_.column_reads();
  int64_t transposed_reads_ = std::ranges::count_if(sweep_.pair_reads, &Factor::is_transposed);
};

/// Groups that take turns at several products hold a whole step between them. If that fills the ring, a copy
/// starts only as its slot is freed, which short chunks do soonest.
bool waits_for_slots(const SweepLayout& layout) {
  return layout.takes_turns && std::ranges::any_of(layout.feeds, [&](const Feed& feed) {
           return feed.chunks != 1 && feed.chunks.most() < feed.slots &&
                  feed.slots == layout.chunks_in(feed.ring);
         });
}

/// They take two launches, and how much they save only the data tells.
void choose_tables(Context& context, const Sweep& sweep, SweepLayout& layout) {
  constexpr int kLeastLaunches = 20;
  const Mask mask(sweep);
  if (!sweep.pair_outputs.empty() || !mask.gains_by_tables()) return;
  layout.has_tables = context.pick_flag(
      sweep.outputs.front().tensor, "mask_tables",
      layout.column_tiles != 1 &&
          (mask.is_seldom_live() || layout.estimate_us > launches_us(context.target, kLeastLaunches)));
  // Where sizes alone call for them, the lengths of tiles change as steadily as with constants.
  if (layout.has_tables && !mask.is_seldom_live() && Mask(sweep, Mask::Use::estimate).gains_by_tables())
    layout.persists = false;
}

void choose_for_groups(Context& context, const Sweep& sweep, SweepLayout& layout) {
  const TensorId tensor = sweep.outputs.front().tensor;
  if (layout.stages_columns)
    layout.stages_columns = context.pick_flag(tensor, "staged", layout.gains_by_staging);
  layout.uses_copy_engine = sweep.has_ragged_factor() || context.pick_flag(tensor, "tma", true);
  layout.takes_turns =
      layout.groups > 1 && layout.holds_a_step() && context.pick_flag(tensor, "turns", layout.takes_turns);
  if (layout.tiles.typical() > context.target.multiprocessors)
    layout.persists = context.pick_flag(tensor, "persistent", layout.persists);
}

}  // namespace

int64_t Feed::size() const {
  return parcels.empty() || is_borrowed ? 0 : parcels.back().offset + parcels.back().shape.size();
}

int64_t SweepLayout::slot_size(size_t feed) const {
  int64_t size = 0;
  for (const Feed& other : feeds) size = std::max(size, other.ring == feeds[feed].ring ? other.size() : 0);
  return size;
}

int64_t SweepLayout::chunks_in(size_t ring) const {
  int64_t chunks = 0;
  for (const Feed& feed : feeds) chunks += feed.ring == ring && !feed.is_borrowed ? feed.chunks.most() : 0;
  return chunks;
}

bool SweepLayout::holds_a_step() const {
  return std::ranges::all_of(feeds, [&](const Feed& feed) { return feed.slots >= chunks_in(feed.ring); });
}

Extent SweepLayout::steps_per_split() const { return ceil_quotient(column_tiles, splits); }

bool SweepLayout::lends(size_t feed) const {
  return std::ranges::any_of(feeds,
                             [&](const Feed& other) { return other.is_borrowed && other.ring == feed; });
}

int64_t SweepLayout::shared_bytes() const {
  int64_t bytes = engine == Engine::groups ? kTileAlignmentBytes : 0;  // For the barriers.
  for (size_t k = 0; k < feeds.size(); ++k)
    bytes += feeds[k].ring == k ? feeds[k].slots * slot_size(k) * kNarrowBytes : 0;
  if (crossing)
    bytes += kCrossingSlots * crossed_weights().size() * kNarrowBytes +
             groups * crossing->size() * int64_t{sizeof(float)};
  if (stages_columns) bytes += kColumnSlots * kMostColumnValues * columns * int64_t{sizeof(float)};
  return bytes;
}

Variables batch_of_pairs(const Sweep& sweep) {
  Variables batch = sweep.batch;
  std::erase_if(batch, [&](const Expr& variable) {
    return std::ranges::none_of(sweep.pair_reads,
                                [&](const Factor& read) { return dsl::uses(read.value, variable); });
  });
  return batch;
}

bool has_cores_for(const Target& target, const Sweep& sweep) {
  const auto is_half = [](const TileProduct* product) { return product->element == Type::half; };
  return target.architecture >= 80 || std::ranges::all_of(sweep.all_products(), is_half);
}

OrDeclined<SweepLayout> best_layout(const Sweep& sweep, const Target& target) {
  if (!has_cores_for(target, sweep)) return Declined("this card has no tensor cores for bfloat16");
  const std::vector<SweepLayout> found = Arranger(sweep, target).candidates();
  if (found.empty()) return Declined("its tiles fit neither registers nor shared memory");
  return found.front();
}

SweepLayout choose_layout(Context& context, const Sweep& sweep) {
  const TensorId tensor = sweep.outputs.front().tensor;
  std::vector<SweepLayout> found = Arranger(sweep, context.target).candidates();
  if (found.empty()) throw Refusal("the tiles of a sweep do not fit");
  const auto narrow_down = [&](const char* knob, const std::function<int64_t(const SweepLayout&)>& of) {
    std::set<int64_t> values;
    for (const SweepLayout& layout : found) values.insert(of(layout));
    const int64_t value = context.pick(tensor, knob, of(found.front()), {values.begin(), values.end()});
    std::erase_if(found, [&](const SweepLayout& layout) { return of(layout) != value; });
  };
  narrow_down("warpgroups", [](const SweepLayout& layout) { return layout.engine == Engine::groups; });
  narrow_down("stage_pairs", &SweepLayout::stages_pairs);
  narrow_down("keep_pairs", &SweepLayout::keeps_pairs);
  narrow_down("groups", &SweepLayout::groups);
  narrow_down("strips", &SweepLayout::strips);
  narrow_down("columns", &SweepLayout::columns);
  // A lone step has nothing to overlap with, and wants the registers.
  if (found.front().column_tiles == 1) std::ranges::stable_sort(found, {}, &SweepLayout::overlaps);
  narrow_down("overlap", &SweepLayout::overlaps);
  if (waits_for_slots(found.front())) {
    const Extent splits = found.front().splits;
    std::ranges::stable_sort(found, {}, [&](const SweepLayout& layout) {
      return std::pair(layout.splits != splits, layout.chunk);
    });
  }
  narrow_down("chunk", &SweepLayout::chunk);
  narrow_down("splits", [](const SweepLayout& layout) { return layout.splits.typical(); });
  SweepLayout layout = found.front();

  std::vector<int64_t> counts;
  const int64_t most = std::ranges::max(layout.feeds, {}, &Feed::slots).slots;
  for (int64_t count = 2; count <= most; ++count) counts.push_back(count);
  const int64_t slots = context.pick(tensor, "slots", most, counts);
  for (Feed& feed : layout.feeds) {
    if (!layout.keeps_pairs || feed.ring != layout.pairs) feed.slots = std::min(feed.slots, slots);
  }
  if (layout.has_runs) layout.has_runs = context.pick_flag(tensor, "runs", true);
  const auto is_narrow = [&](TensorId stored) {
    return dsl::size_in_bytes(context.flow.tensors[stored].type) == kNarrowBytes;
  };
  const bool stores_tiles =
      !sweep.mixes.empty() || ((!sweep.is_swept || !sweep.pair_outputs.empty()) && !layout.has_runs);
  layout.exchanges = stores_tiles && !layout.is_split() && std::ranges::any_of(sweep.tensors(), is_narrow) &&
                     context.pick_flag(tensor, "quad_runs", true);
  if (layout.shares_condition) layout.shares_condition = context.pick_flag(tensor, "share_flags", true);
  choose_tables(context, sweep, layout);
  if (layout.engine == Engine::groups) choose_for_groups(context, sweep, layout);
  count_for_all_calls(layout, sweep, context.target);
  layout.takes_turns = layout.takes_turns && layout.holds_a_step();
  return layout;
}

}  // namespace tc::schedule::sweeps
