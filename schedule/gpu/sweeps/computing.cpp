#include "schedule/gpu/sweeps/computing.h"

#include <algorithm>
#include <limits>

#include "dsl/algebra/floating.h"
#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "kernel/team_walk.h"
#include "schedule/gpu/sweeps/peak.h"
#include "transform/numerics/rare_cases.h"

namespace tc::schedule::sweeps {
namespace {

/// `op` of `terms` in a few chains side by side, since one would wait for itself.
Expr fold_in_chains(Op op, const std::vector<Expr>& terms) {
  constexpr size_t kChains = 2;
  std::vector<Expr> chains(terms.begin(),
                           terms.begin() + static_cast<ptrdiff_t>(std::min(kChains, terms.size())));
  for (size_t k = kChains; k < terms.size(); ++k)
    chains[k % kChains] = compute(op, {chains[k % kChains], terms[k]});
  return fold(op, chains);
}

/// One group's work on one tile.
class Computer {
 public:
  Computer(const Group& group, const Results& results, const Tile& tile)
      : walk_(group.walk),
        sweep_(walk_.sweep),
        layout_(walk_.layout),
        emitter_(walk_.emitter),
        results_(results),
        tile_(tile),
        points_(walk_, tile, group.number),
        multiplier_(group, points_) {
    Tuple identities;
    for (const Member& member : sweep_.members) identities.push_back(identity(member.op, member.term->type));
    for (int64_t r = 0; r < points_.row_count(); ++r) totals_.push_back(emitter_.make_registers(identities));
    if (sweep_.mix) mix_.emplace(emitter_, layout_.strips, layout_.phases.back().columns);
  }

  void run() {
    if (mix_) prefetch_for_results();
    if (mix_ && layout_.overlaps) {
      sweep_beside_mix(*mix_);
    } else {
      walk_.for_each_step(tile_, 0, [&](const Expr& step) {
        multiplier_.compute_scores(step, [&] { load_ahead(step); });
        if (!sweep_.is_swept) return store_step(points_.span_of(step));
        const std::vector<Tuple> before = held_totals();
        take_step(step);
        if (mix_) mix_at_once(step, *mix_, before);
      });
      multiplier_.release_resident();
    }
    if (sweep_.is_swept) store_totals();
  }

 private:
  [[nodiscard]] const RegisterTile& weights() const {
    return multiplier_.scores()[sweep_.products.back().score];
  }
  [[nodiscard]] std::vector<Words> weight_words() const {
    return words_of(emitter_, sweep_.mix->product, weights().values());
  }

  [[nodiscard]] std::vector<Tuple> held_totals() const {
    std::vector<Tuple> held;
    for (const Tuple& totals : totals_) held.push_back(emitter_.hold(totals));
    return held;
  }

  void mix_at_once(const Expr& step, const RegisterTile& mix, const std::vector<Tuple>& before) {
    const bool hands_over = sweep_.mix->product.has_limbs();
    const RegisterTile running = hands_over ? RegisterTile(emitter_, mix.strips(), mix.columns()) : mix;
    repair(mix, before);
    multiplier_.start_mix(step, weight_words(), running, !hands_over);
    multiplier_.finish_mix(running);
    if (hands_over) mix.add(running.values());
  }

  /// The tensor cores mix one step's weights while the threads weigh the next step's scores.
  void sweep_beside_mix(const RegisterTile& mix) {
    multiplier_.compute_scores(tile_.first_step, [&] { load_ahead(tile_.first_step); });
    take_step(tile_.first_step);
    const Words words = emitter_.make_registers(weight_words().front());
    walk_.for_each_step(tile_, 1, [&](const Expr& step) {
      multiplier_.compute_scores_and_start_mix(step, {words}, mix, [&] { load_ahead(step); });
      const std::vector<Tuple> before = held_totals();
      take_step(step);
      multiplier_.finish_mix_after(weights(), mix);
      repair(mix, before);
      emitter_.assign(words, weight_words().front());
    });
    multiplier_.release_resident();
    multiplier_.start_mix(tile_.last_step, {words}, mix, true);
    multiplier_.finish_mix(mix);
  }

  void repair(const RegisterTile& mix, std::vector<Tuple> before) const {
    TileValues values = mix.values();
    for (int64_t r = 0; r < points_.row_count(); ++r) {
      before[r].emplace_back();
      for (Expr& total : values[r]) {
        before[r].back() = total;
        total = with_members(sweep_.mix->repair, before[r], totals_[r]);
      }
    }
    mix.set(values);
  }

  /// The reads under `roots` whose subscripts are known before any product is.
  static std::vector<Expr> early_reads(const std::vector<Expr>& roots) {
    std::vector<Expr> reads = dsl::collect(roots, Kind::read);
    std::erase_if(reads, [](const Expr& read) {
      return depends_on_members(read) || !dsl::collect({read}, Kind::symbol).empty();
    });
    return reads;
  }

  /// What the terms read from global memory arrives while the products run, if there is room for it.
  void load_ahead(const Expr& step) const {
    constexpr int64_t kMostLoads = 64;
    if (count_of(sweep_.columns) % layout_.columns != 0 || (!sweep_.is_swept && layout_.splits > 1)) return;
    std::vector<Expr> wanted;
    for (int64_t r = 0; r < points_.row_count(); ++r) {
      for (const std::vector<Expr>& values :
           points_.along_row(early_reads(sweep_.terms()), r, points_.span_of(step)))
        wanted.insert(wanted.end(), values.begin(), values.end());
    }
    const int64_t room = std::max(kMostLoads, sweep_.column_reads() * layout_.columns / kQuadLanes);
    if (std::ssize(dsl::collect(wanted, Kind::read)) <= room) emitter_.prepare(wanted);
  }

  /// Of a gate or a residual, each lane of a quad asks for a quarter of the row.
  void prefetch_for_results() const {
    const Variables& mixed = sweep_.mix->product.right.own;
    const Expr place = times(floor_modulo(emitter_.thread(), kQuadLanes), count_of(mixed) / kQuadLanes);
    for (const Expr& read : early_reads({results_.stores.front().value})) {
      for (int64_t r = 0; r < points_.row_count() && !used_by(read, mixed).empty(); ++r)
        emitter_.prefetch(flattened(points_.in_own_row({read}, r), mixed, place).front());
    }
  }

  /// Only a step that a mask or the end of the columns cuts tests its conditions.
  void take_step(const Expr& step) const {
    const int64_t whole_steps = count_of(sweep_.columns) / layout_.columns;
    const auto full = [&] {
      const bool has_tail = step->bounds.max >= whole_steps;
      add_terms(walk_.mask.in_full_tile(sweep_.terms()),
                has_tail ? emitter_.declare(step, {0, whole_steps - 1}) : step);
    };
    emitter_.when(walk_.is_full(tile_, points_.group, step), full, [&] { add_terms(sweep_.terms(), step); });
  }

  /// Per row, each term at each column, or its identity beyond the last.
  [[nodiscard]] std::vector<TileValues> place_terms(const std::vector<Expr>& written,
                                                    const Span& span) const {
    const std::vector<Expr> terms = multiplier_.scores().with_units(written);
    const std::optional<Peak> peak = find_peak(sweep_, terms, multiplier_.scores().units());
    const std::vector<Expr> exists = points_.has_columns(span);
    std::vector<TileValues> placed;
    for (int64_t r = 0; r < points_.row_count(); ++r) {
      std::vector<Expr> roots = peak ? peak->terms : terms;
      if (peak) roots[peak->member] = peak->x;
      TileValues& row = placed.emplace_back(points_.along_row(roots, r, span));
      for (size_t k = 0; k < row.size(); ++k) {
        for (size_t q = 0; q < exists.size(); ++q)
          row[k][q] =
              masked(k < sweep_.members.size() ? sweep_.members[k].op : Op::add, row[k][q], exists[q]);
      }
    }
    // Under a mask or at the end of the columns, a peak does not tell of the scores that count.
    std::optional<size_t> told;
    for (size_t score = 0; score < sweep_.scores.size(); ++score) {
      if (peak && !sweep_.stored_column && std::ranges::all_of(exists, is_true) &&
          tells_of(*peak, sweep_.scores[score].symbol)) {
        told = score;
      } else if (!sweep_.scores[score].is_lead) {
        multiplier_.scores().guard(score, span);
      }
    }
    if (peak) measure_from_peaks(*peak, find_peaks(*peak, placed, told, span), placed);
    return placed;
  }

  /// Of the score `told`, only an infinite peak needs the guard: a sum that overflows downwards has no
  /// weight.
  [[nodiscard]] std::vector<Expr> find_peaks(const Peak& peak, const std::vector<TileValues>& placed,
                                             std::optional<size_t> told, const Span& span) const {
    std::vector<Expr> maxima;
    for (const TileValues& row : placed) maxima.push_back(fold_in_chains(Op::max, row[peak.member]));
    const std::vector<Expr> peaks = emitter_.make_registers(maxima);
    std::vector<Expr> are_finite(peaks.size());
    std::ranges::transform(peaks, are_finite.begin(), is_finite);
    if (told)
      multiplier_.scores().guard(*told, span, all_of(are_finite), [&] { emitter_.assign(peaks, maxima); });
    return emitter_.hold(peaks);
  }

  /// A weight that will be rounded to 16 bits can do without a base, unless its exponent then cancels too
  /// much.
  void measure_from_peaks(const Peak& peak, const std::vector<Expr>& peaks,
                          std::vector<TileValues>& placed) const {
    constexpr double kLargestCancelling = 1024;
    std::vector<Expr> are_small{dsl::make_boolean(sweep_.mix && peak.slope)};
    for (size_t r = 0; peak.slope && r < peaks.size(); ++r)
      are_small.push_back(at_most(size_of(compute(Op::multiply, {peaks[r], peak.slope})),
                                  real(Type::float32, kLargestCancelling)));
    const Expr is_small = all_of(are_small);
    std::vector<Expr> levels;
    for (size_t r = 0; r < placed.size(); ++r) {
      const Expr base =
          compute(Op::max, {peaks[r], real(Type::float32, std::numeric_limits<float>::lowest())});
      for (const Expr& x : placed[r][peak.member]) {
        const Expr level = compute(Op::subtract, {x, base});
        levels.push_back(is_false(is_small) ? level : unless_rare(is_small, x, level));
      }
    }
    if (!is_false(is_small)) levels = emitter_.hold(levels);
    auto level = levels.begin();
    for (size_t r = 0; r < placed.size(); ++r) {
      const Expr top = replace({peak.top}, {peak.base}, {peaks[r]}).front();
      const Expr scaled_base = select(is_small, real(Type::float32, 0), top);
      for (size_t q = 0; q < placed[r].front().size(); ++q, ++level) {
        for (std::vector<Expr>& values : placed[r])
          values[q] = replace({values[q]}, {peak.scaled_base, peak.level}, {scaled_base, *level}).front();
      }
      placed[r][peak.member] = {top};
    }
  }

  /// A member that picks one column of each row has its identity in nearly all steps.
  [[nodiscard]] Expr unless_far(size_t k, size_t r, const Expr& step, const Expr& total) const {
    const Member& member = sweep_.members[k];
    const Expr nothing = identity(member.op, member.term->type);
    if (!dsl::is_apply(member.term, Op::select) || member.term->operands[2] != nothing ||
        sweep_.columns.size() > 1)
      return total;
    const Expr& condition = member.term->operands[0];
    const Expr& column = sweep_.columns.front();
    if (!dsl::is_apply(condition, Op::equal) || condition->operands[0]->type != Type::int64) return total;
    const Expr gap = minus(condition->operands[0], condition->operands[1]);
    const int64_t sign = coefficient_of(gap, column);
    const Expr picked = minus(column, times(gap, sign));
    if (std::abs(sign) != 1 || dsl::uses(picked, column) ||
        early_reads({picked}) != dsl::collect({picked}, Kind::read) ||
        !dsl::collect({picked}, Kind::symbol).empty())
      return total;
    const Expr place = minus(points_.in_own_row({picked}, static_cast<int64_t>(r)).front(),
                             plus(times(step, layout_.columns), column->bounds.min));
    return unless_rare(compute(Op::logical_not, {in_range(place, layout_.columns)}), nothing, total);
  }

  /// Leaves the weights of a mix in place of the last scores. The quad of a row agrees on the members that
  /// they depend on, which are maxima or minima, and so may be merged again at the end.
  void add_terms(const std::vector<Expr>& terms, const Expr& step) const {
    const std::vector<TileValues> placed = place_terms(terms, points_.span_of(step));
    std::vector<Tuple> merged(placed.size());
    const auto values_of = [&](size_t k, size_t r) {
      std::vector<Expr> values;
      for (const Expr& term : placed[r][k]) values.push_back(with_members(term, {}, merged[r]));
      return values;
    };
    const std::vector<Expr> agreed =
        mix_ ? dsl::collect({terms.back()}, Kind::merged_member) : std::vector<Expr>{};
    for (size_t k = 0; k < sweep_.members.size(); ++k) {
      const Member& member = sweep_.members[k];
      std::vector<Expr> totals;
      for (size_t r = 0; r < placed.size(); ++r) {
        const Expr own = fold_in_chains(member.op, values_of(k, r));
        totals.push_back(compute(
            member.op, {with_members(member.repair, totals_[r], merged[r]), unless_far(k, r, step, own)}));
      }
      const bool is_agreed = std::ranges::count(agreed, static_cast<int>(k), &dsl::Node::id) > 0;
      totals = reduce_across(emitter_, {is_agreed ? kQuadLanes : 1}, std::vector(totals.size(), member.op),
                             totals);
      for (size_t r = 0; r < placed.size(); ++r) merged[r].push_back(totals[r]);
    }
    TileValues mixed;
    for (size_t r = 0; mix_ && r < placed.size(); ++r) mixed.push_back(values_of(terms.size() - 1, r));
    weights().set(mixed);
    for (size_t r = 0; r < placed.size(); ++r) emitter_.assign(totals_[r], merged[r]);
  }

  void store_step(const Span& span) const {
    for (size_t score = 0; score < sweep_.scores.size() && layout_.splits == 1; ++score) {
      if (!sweep_.scores[score].is_lead) multiplier_.scores().guard(score, span);
    }
    store(span);
  }

  void store_totals() {
    std::vector<Share> shares;
    for (const Tuple& totals : totals_) shares.push_back({sweep_.members, totals});
    merge_across(emitter_, {kQuadLanes}, shares);
    std::vector<Tuple> totals;
    for (const Share& share : shares) totals.push_back(share.merged);
    if (!mix_)
      return store(sweep_.stored_column ? points_.span_of(integer(0)) : Span{{}, kQuadLanes}, totals);
    const Expr symbol = dsl::make_symbol("mix", Type::float32);
    points_.bind(symbol, *mix_);
    for (Tuple& row : totals) row.push_back(symbol);
    store({sweep_.mix->product.right.own, mix_->columns()}, totals);
  }

  /// A few values at a time, so that few wait in registers. Those that may need a fallback share its code.
  void store(Span span, const std::vector<Tuple>& totals = {}) const {
    constexpr size_t kBatch = 16;
    if (sweep_.stored_column) span.variables = {sweep_.stored_column};
    for (const Store& result : results_.stores) {
      const Expr offset = substitute(result.offset, {results_.split}, {tile_.split});
      const Span own = used_by(offset, span.variables).empty() ? Span{{}, kQuadLanes} : span;
      const std::vector<Expr> exists = points_.has_columns(own);
      const bool is_guarded = !innermost({result.value}, has_rare_case).empty();
      std::vector<Store> stores;
      for (int64_t r = 0; r < points_.row_count(); ++r) {
        const Expr value = totals.empty() ? result.value : with_members(result.value, totals[r], {});
        const TileValues placed = points_.along_row({value, offset}, r, own);
        for (size_t q = 0; q < exists.size(); ++q) {
          stores.push_back(
              {result.array, placed[1][q], placed[0][q], all_of({points_.has_row(r), exists[q]})});
          if (stores.size() == kBatch && !is_guarded) emitter_.store(std::exchange(stores, {}));
        }
      }
      emitter_.store(std::move(stores));
    }
  }

  const TileWalk& walk_;
  const Sweep& sweep_;
  const SweepLayout& layout_;
  Emitter& emitter_;
  const Results& results_;
  const Tile& tile_;
  Points points_;
  Multiplier multiplier_;
  std::optional<RegisterTile> mix_;
  std::vector<Tuple> totals_;  ///< Per row, registers for the members.
};

}  // namespace

void write_computing(const Group& group, const Results& results) {
  group.walk.for_each_tile([&](const Tile& tile) { Computer(group, results, tile).run(); });
}

}  // namespace tc::schedule::sweeps
