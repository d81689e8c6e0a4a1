#include "schedule/gpu/sweeps/totals.h"

#include <algorithm>
#include <limits>
#include <set>

#include "dsl/algebra/floating.h"
#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "kernel/team.h"
#include "schedule/gpu/sweeps/conditions.h"
#include "schedule/gpu/sweeps/early_loads.h"
#include "schedule/gpu/sweeps/staged.h"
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

/// The sum of whole numbers that count the columns in which a condition holds, or add up those columns. Null
/// for any other `terms`. One `float` total holds both the count and the columns' `offsets` from the first,
/// exactly, for one fused instruction each.
Expr tally(const std::vector<Expr>& terms, const std::vector<int64_t>& offsets) {
  constexpr int64_t kUnit = 2 * kMostProductColumns / kQuadLanes;  // Above any count.
  const Type type = terms.front()->type;
  if (type != Type::int32 && type != Type::uint32) return nullptr;
  std::set<Expr> firsts;  // Null for a count.
  Expr total = real(Type::float32, 0);
  for (size_t q = 0; q < terms.size(); ++q) {
    const Expr& term = terms[q];
    const bool is_count = dsl::is_apply(term, Op::cast) && term->operands[0]->type == Type::boolean;
    if (!is_count && !(is_zero_padded(term) && dsl::is_apply(term->operands[1], Op::cast) &&
                       is_bounded(term->operands[1]->operands[0])))
      return nullptr;
    firsts.insert(is_count ? nullptr : plus(term->operands[1]->operands[0], -offsets[q]));
    total = multiply_add(cast(Type::float32, term->operands[0]),
                         real(Type::float32, static_cast<double>(1 + kUnit * offsets[q])), total);
  }
  if (firsts.size() > 1) return nullptr;
  const Expr code = cast(Type::uint32, total);
  const Expr unit = cast(Type::uint32, integer(kUnit));
  Expr count = cast(type, compute(Op::modulo, {code, unit}));
  if (!*firsts.begin()) return count;
  return compute(Op::add, {compute(Op::multiply, {cast(type, *firsts.begin()), count}),
                           cast(type, compute(Op::divide, {code, unit}))});
}

}  // namespace

Totals::Totals(const Group& group, const Points& points, const Scores& scores)
    : group_(group),
      walk_(group.walk),
      sweep_(walk_.sweep),
      layout_(walk_.layout),
      emitter_(walk_.emitter),
      points_(points),
      scores_(scores) {
  Tuple identities;
  for (const Member& member : sweep_.members) identities.push_back(identity(member.op, member.term->type));
  for (int64_t r = 0; r < points_.row_count(); ++r) totals_.push_back(emitter_.make_registers(identities));
  for (size_t mix = 0; mix < sweep_.mixes.size(); ++mix)
    weights_.push_back(mix == 0 ? scores[sweep_.products.back().score]
                                : RegisterTile(emitter_, layout_.strips, layout_.columns));
}

std::vector<Tuple> Totals::held() const {
  std::vector<Tuple> all;
  for (const Tuple& totals : totals_) all.push_back(emitter_.hold(totals));
  return all;
}

/// Only a step that is not usual tests the conditions of a mask, and those of the end of the columns.
void Totals::take_step(const Expr& step, const Expr& whole_step, const Flags& flags) const {
  const Staged staged(group_, points_, step);
  const Extent& whole_steps = layout_.whole_column_tiles;
  Expr is_usual = all_of({walk_.is_full(points_.tile, points_.group, step), staged.is_moderate()});
  // Without members a warp need not stay together, and the branch can serve the guards too.
  const bool needs_guards = is_true(is_usual) || !sweep_.members.empty();
  if (!needs_guards) is_usual = all_of({is_usual, scores_.are_usual()});
  const auto usual = [&] {
    const bool has_tail = !is_true(in_range(step, whole_steps));
    add_terms(staged.in(flags.in(walk_.column_values.usual_terms)),
              whole_step ? whole_step
              : has_tail ? emitter_.declare(step, {0, whole_steps - 1})
                         : step,
              true, needs_guards);
  };
  emitter_.when(is_usual, usual, [&] {
    add_terms(staged.in(flags.in(sweep_.terms())), step, walk_.mask.covers_tail(), true);
  });
  staged.release();
}

/// Per row, each term at each column, or its identity beyond the last.
std::vector<TileValues> Totals::place_terms(const std::vector<Expr>& written, const Span& span,
                                            bool needs_guards) const {
  const std::vector<Expr> terms = scores_.with_units(written);
  const std::optional<Peak> peak = find_peak(sweep_, terms, scores_.units());
  const std::vector<Expr> exists = points_.has_columns(span);
  std::vector<TileValues> placed;
  for (int64_t r = 0; r < points_.row_count(); ++r) {
    std::vector<Expr> roots = peak ? peak->terms : terms;
    if (peak) roots[peak->member] = peak->x;
    TileValues& row = placed.emplace_back(points_.along_row(roots, r, span));
    for (size_t k = 0; k < row.size(); ++k) {
      for (size_t q = 0; q < exists.size(); ++q)
        row[k][q] = masked(k < sweep_.members.size() ? sweep_.members[k].op : Op::add, row[k][q], exists[q]);
    }
  }
  // Under a mask or at the end of the columns, a peak does not tell of the scores that count.
  std::optional<size_t> told;
  for (size_t score = 0; needs_guards && score < sweep_.scores.size(); ++score) {
    if (peak && !sweep_.stored_column && std::ranges::all_of(exists, is_true) &&
        tells_of(*peak, sweep_.scores[score].symbol)) {
      told = score;
    } else if (!sweep_.scores[score].is_lead) {
      scores_.guard(score, span);
    }
  }
  if (peak) measure_from_peaks(*peak, find_peaks(*peak, placed, told, span), placed);
  return placed;
}

/// Of the score `told`, only an infinite peak needs the guard: a sum that overflows downwards has no
/// weight.
std::vector<Expr> Totals::find_peaks(const Peak& peak, const std::vector<TileValues>& placed,
                                     std::optional<size_t> told, const Span& span) const {
  std::vector<Expr> maxima;
  for (const TileValues& row : placed) maxima.push_back(fold_in_chains(Op::max, row[peak.member]));
  const std::vector<Expr> peaks = emitter_.make_registers(maxima);
  std::vector<Expr> are_finite(peaks.size());
  std::ranges::transform(peaks, are_finite.begin(), is_finite);
  if (told) scores_.guard(*told, span, all_of(are_finite), [&] { emitter_.assign(peaks, maxima); });
  return emitter_.hold(peaks);
}

/// A weight that will be rounded to 16 bits can do without a base, unless its exponent then cancels too
/// much.
void Totals::measure_from_peaks(const Peak& peak, const std::vector<Expr>& peaks,
                                std::vector<TileValues>& placed) const {
  std::vector<Expr> are_small{dsl::make_boolean(!sweep_.mixes.empty() && peak.slope)};
  for (size_t r = 0; peak.slope && r < peaks.size(); ++r)
    are_small.push_back(at_most(size_of(compute(Op::multiply, {peaks[r], peak.slope})),
                                real(Type::float32, kLargestCancelling)));
  const Expr is_small = all_of(are_small);
  const auto capped = [&](const Expr& value) {
    return peak.has_ceiling
               ? compute(Op::min, {value, real(Type::float32, std::numeric_limits<float>::max())})
               : value;
  };
  std::vector<Expr> levels;
  for (size_t r = 0; r < placed.size(); ++r) {
    const Expr base =
        capped(compute(Op::max, {peaks[r], real(Type::float32, std::numeric_limits<float>::lowest())}));
    for (const Expr& x : placed[r][peak.member]) {
      const Expr level = compute(Op::subtract, {x, base});
      levels.push_back(is_false(is_small) ? level : unless_rare(is_small, x, level));
    }
  }
  if (!is_false(is_small)) levels = emitter_.hold(levels);
  auto level = levels.begin();
  for (size_t r = 0; r < placed.size(); ++r) {
    const Expr top = replace({peak.top}, {peak.base}, {peaks[r]}).front();
    const Expr scaled_base = select(is_small, real(Type::float32, 0), capped(top));
    for (size_t q = 0; q < placed[r].front().size(); ++q, ++level) {
      for (std::vector<Expr>& values : placed[r])
        values[q] = replace({values[q]}, {peak.scaled_base, peak.level}, {scaled_base, *level}).front();
    }
    placed[r][peak.member] = {top};
  }
}

/// A member that picks one column of each row has its identity in nearly all steps.
Expr Totals::unless_far(size_t k, size_t r, const Expr& step, const Expr& total) const {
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
                           plus(times(step, layout_.columns), range_of(column).min));
  return unless_rare(compute(Op::logical_not, {in_range(place, layout_.columns)}), nothing, total);
}

/// The quad of a row agrees on the members that
/// the weights depend on, which are maxima or minima, and so may be merged again at the end.
void Totals::add_terms(const std::vector<Expr>& terms, const Expr& step, bool is_whole,
                       bool needs_guards) const {
  Span span = points_.span_of(step);
  span.is_whole = span.is_whole || is_whole;
  const std::vector<TileValues> placed = place_terms(terms, span, needs_guards);
  std::vector<Tuple> merged(placed.size());
  const auto values_of = [&](size_t k, size_t r) {
    std::vector<Expr> values;
    for (const Expr& term : placed[r][k]) values.push_back(with_members(term, {}, merged[r]));
    return values;
  };
  std::vector<int64_t> offsets;
  for (int64_t q = 0; q < layout_.columns / kQuadLanes; ++q)
    offsets.push_back(
        as_integer(minus(points_.column(span, integer(q)), points_.column(span, integer(0)))).value());
  const std::vector<Expr> agreed = dsl::collect(sweep_.weights(), Kind::merged_member);
  for (size_t k = 0; k < sweep_.members.size(); ++k) {
    const Member& member = sweep_.members[k];
    std::vector<Expr> totals;
    for (size_t r = 0; r < placed.size(); ++r) {
      const std::vector<Expr> values = values_of(k, r);
      Expr own = member.op == Op::add ? tally(values, offsets) : nullptr;
      if (!own) own = fold_in_chains(member.op, values);
      totals.push_back(compute(
          member.op, {with_members(member.repair, totals_[r], merged[r]), unless_far(k, r, step, own)}));
    }
    const bool is_agreed = std::ranges::count(agreed, static_cast<int>(k), &dsl::Node::id) > 0;
    totals =
        reduce_across(emitter_, {is_agreed ? kQuadLanes : 1}, std::vector(totals.size(), member.op), totals);
    for (size_t r = 0; r < placed.size(); ++r) merged[r].push_back(totals[r]);
  }
  // Column by column, so that what is loaded for one is soon done with.
  std::vector<Store> stores;
  for (int64_t q = 0; q < layout_.columns / kQuadLanes; ++q) {
    for (size_t r = 0; r < placed.size(); ++r) {
      for (size_t mix = 0; mix < weights_.size(); ++mix) {
        const Expr weight = with_members(placed[r][sweep_.members.size() + mix][q], {}, merged[r]);
        stores.push_back(weights_[mix].store_of(static_cast<int64_t>(r), q, weight));
      }
    }
  }
  emitter_.store(std::move(stores));
  for (size_t r = 0; r < placed.size(); ++r) emitter_.assign(totals_[r], merged[r]);
}

}  // namespace tc::schedule::sweeps
