#include "schedule/cpu/tile_loops.h"

#include <algorithm>
#include <optional>

#include "dsl/algebra/linear.h"
#include "dsl/algebra/ragged.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "dsl/bounds.h"
#include "transform/analysis/traffic.h"
#include "transform/products/product.h"

namespace tc::schedule::cpu {
namespace {

using polyhedral::is_quasi_affine;
using polyhedral::whole_span;

bool is_multiple(const Span& span, int64_t unit) {
  return floor_modulo(minus(span.end, span.first), unit) == integer(0);
}

}  // namespace

TileLoops::TileLoops(const Nest& nest, const Share& share, Emitter& emitter,
                     polyhedral::LoopGenerator& generator)
    : nest_(nest),
      tile_(nest.tile),
      share_(share),
      emitter_(emitter),
      generator_(generator),
      lane_(tile_.lane_variable()),
      terms_(nest.reduced()) {
  if (tile_.along.size() > 1) lane_ = emitter.placeholder(count_of(tile_.along));
  if (!nest.reduces_lanes()) return;
  std::erase_if(terms_, [&](const Expr& variable) { return is_along(variable); });
  terms_.push_back(lane_);
}

Span TileLoops::span_of(const Expr& variable) const {
  const Span span = share_.span_of(variable);
  const std::vector<Expr> ends = substitute({span.first, span.end}, {share_.task}, {emitter_.block()});
  return {ends[0], ends[1]};
}

bool TileLoops::is_along(const Expr& variable) const {
  return variable == lane_ || std::ranges::count(tile_.along, variable) > 0;
}

// What isl is told.

/// Rows start with the task's. Those that are transposed need masks in a partial tile, and the others do not.
TileLoops::Level TileLoops::level_of(const Expr& variable) const {
  if (is_along(variable)) return level_of_lanes(whole_span(lane_));
  if (variable != tile_.row) return {variable};
  if (!tile_.transposes) return {variable, tile_.rows, span_of(variable).first};
  return {variable, tile_.rows, integer(0), {tile_.rows}, integer(extent_of(variable))};
}

/// If what whole tiles leave of `span` is a size, a shorter tile takes it where it can: one of the typical
/// length, or else of half the longest.
TileLoops::Level TileLoops::level_of_lanes(const Span& span) const {
  const Expr rest = floor_modulo(minus(span.end, span.first), tile_.step());
  const int64_t most = dsl::ceil_quotient(std::min(rest->bounds.max, extent_of(lane_).most()), tile_.lanes);
  const int64_t typical = rest->is_size ? dsl::ceil_quotient(rest->typical, tile_.lanes) : 0;
  const int64_t shorter = !rest->is_size ? 0 : typical > 0 && typical < most ? typical : most / 2;
  Level level{lane_, tile_.step(), span.first, {}, span.end};
  for (const int64_t vectors : {shorter, most}) {
    if (vectors > 0) level.partial_widths.push_back(vectors * tile_.lanes);
  }
  return level;
}

std::vector<Expr> TileLoops::constraints_of(const Level& level) const {
  const Expr& variable = level.variable;
  if (variable != lane_) {
    const Span span = span_of(variable);
    return joined(polyhedral::constraints_of(
                      variable, {level.origin == span.first ? integer(0) : span.first, span.end}),
                  std::vector{minus(variable, level.origin)});
  }
  if (Span{level.origin, level.end} != whole_span(lane_))
    return {minus(lane_, level.origin), minus(level.end, plus(lane_, 1))};
  return polyhedral::constraints_of(lane_, span_of(tile_.along.front()),
                                    count_of({tile_.along.begin() + 1, tile_.along.end()}));
}

void TileLoops::over_indices(const std::vector<Expr>& indices, const Action& body) {
  polyhedral::LoopNest loops;
  for (const Expr& index : indices) loops.levels.push_back(level_of(index));
  write(std::move(loops), body);
}

void TileLoops::over_terms(const Expr& condition, std::vector<kernel::BlockedSums::Total> totals,
                           const std::function<void(const std::vector<Expr>&)>& body) {
  std::vector<Bound> bounds;
  for (const Expr& conjunct : conjuncts(condition)) {
    const Expr constraint = polyhedral::as_constraint(conjunct);
    if (constraint && !used_by(constraint, terms_).empty()) bounds.push_back({conjunct, constraint});
  }
  std::ranges::stable_sort(bounds, {}, [](const Bound& bound) { return bound.constraint->variables.size(); });
  // A ragged range says nothing of the length of its rows.
  if (!has_ragged_reduction(nest_.reduction)) totals_ = std::move(totals);
  over_terms(terms_, std::move(bounds), {}, body);
  totals_.clear();
}

/// Whether the vectors of a reduction can start or end just where `bound` says. Which lane takes which term
/// must not depend on where a task's rows start.
bool TileLoops::is_exact_for_lanes(const Bound& bound) const {
  if (!nest_.reduces_lanes()) return false;
  const int64_t factor = coefficient_of(bound.constraint, lane_);
  return factor != 0 && !dsl::uses(minus(bound.constraint, times(lane_, factor)), lane_) &&
         (!tile_.row || (!dsl::uses(bound.constraint, tile_.row) && span_of(lane_) == whole_span(lane_)));
}

/// How many of the outermost `variables` isl can take as one nest. The next may have a bound that they look
/// up in a tensor, or be that of vectors which start at a bound.
size_t TileLoops::count_together(const std::vector<Expr>& variables, const std::vector<Bound>& bounds) const {
  size_t count = 1;
  for (; count < variables.size(); ++count) {
    const auto must_wait = [&](const Bound& bound) {
      return !is_quasi_affine(bound.constraint, {variables[count - 1]}) ||
             (variables[count] == lane_ && is_exact_for_lanes(bound));
    };
    if (std::ranges::any_of(bounds, must_wait)) break;
  }
  return count;
}

void TileLoops::over_terms(std::vector<Expr> variables, std::vector<Bound> bounds, std::vector<Expr> certain,
                           const std::function<void(const std::vector<Expr>&)>& body) {
  if (variables.empty()) return body(certain);
  for (Bound& bound : bounds)
    bound.constraint = substitute(bound.constraint, place_.variables, place_.values);
  const auto end = variables.begin() + static_cast<int64_t>(count_together(variables, bounds));
  const std::vector<Expr> own(variables.begin(), end);
  variables.erase(variables.begin(), end);
  std::vector<Expr> hidden = variables;
  if (tile_.row) hidden.push_back(tile_.row);
  if (!nest_.reduces_lanes() || tile_.along.size() > 1) hidden = joined(std::move(hidden), tile_.along);

  polyhedral::LoopNest loops;
  std::vector<Expr> exact;
  polyhedral::Allowance allowance(joined(own, hidden));  // The statement tests a bound that is left out.
  for (const Bound& bound : bounds) {
    const std::vector<Expr> used = used_by(bound.constraint, own);
    if (used.empty()) continue;
    const bool is_exact = own.front() == lane_ && is_exact_for_lanes(bound);
    const bool is_certain =
        is_exact || (used_by(bound.constraint, hidden).empty() && std::ranges::count(used, lane_) == 0);
    // A short loop with constant bounds gets unrolled.
    if ((!is_certain && points_of(used) <= kShortReduction) || !allowance.admits(bound.constraint)) continue;
    (is_exact ? exact : loops.constraints).push_back(bound.constraint);
    if (is_certain) certain.push_back(bound.conjunct);
  }
  std::ranges::copy_if(hidden, std::back_inserter(loops.hidden), [&](const Expr& variable) {
    return std::ranges::any_of(loops.constraints, [&](const Expr& one) { return dsl::uses(one, variable); });
  });
  for (const auto& [variable, span] : place_.spans) {
    if (std::ranges::count(loops.hidden, variable) > 0)
      loops.constraints = joined(std::move(loops.constraints), polyhedral::constraints_of(variable, span));
  }
  const Action inner = [&] { over_terms(variables, bounds, certain, body); };
  if (exact.empty()) {
    for (const Expr& variable : own) loops.levels.push_back(level_of(variable));
    return write(std::move(loops), inner);
  }
  const polyhedral::Projection live = polyhedral::project(lane_, {lane_}, exact);
  loops.levels = {level_of_lanes(intersection(live.span, span_of(lane_)))};
  emitter_.when(live.condition, [&] { write(std::move(loops), inner); });
}

// What isl answers.

void TileLoops::write(polyhedral::LoopNest loops, const Action& body) {
  const std::vector<Level> levels = loops.levels;
  for (const Level& level : levels)
    loops.constraints = joined(std::move(loops.constraints), constraints_of(level));
  const auto statement = [&](const std::vector<Tile>& tiles) {
    const Place outer = place_;
    for (size_t k = 0; k < levels.size(); ++k) {
      const Expr& variable = levels[k].variable;
      if (variable == lane_) {
        enter_vectors(levels[k], tiles[k]);
      } else if (variable == tile_.row) {
        enter_rows(levels[k], tiles[k]);
      } else {
        place_.variables.push_back(variable);
        place_.values.push_back(emitter_.declare(tiles[k].number, range_of(variable)));
      }
    }
    body();
    place_ = outer;
  };
  generator_.write(std::move(loops),
                   {[&](const auto& loop, const auto& inner) { write_loop(levels[loop.level], loop, inner); },
                    std::bind_front(&Emitter::when, &emitter_), statement});
}

void TileLoops::write_loop(const Level& level, const polyhedral::LoopWriter::Loop& loop,
                           const std::function<void(const Expr&)>& body) {
  const int64_t most = dsl::ceil_quotient(extent_of(level.variable).most(), level.step);
  std::optional<kernel::BlockedSums> sums;
  if (!totals_.empty()) {
    const auto trips = [&](const Expr& variable) {
      return points_of({variable}) / static_cast<double>(variable == lane_ ? tile_.step() : 1);
    };
    double inner_trips = 1;
    for (auto inner = terms_.rbegin(); *inner != level.variable; ++inner) inner_trips *= trips(*inner);
    sums.emplace(emitter_, totals_, trips(level.variable), inner_trips);
  }
  emitter_.loop(compute(Op::min, {loop.count, integer(most)}), 0, [&](const Expr& turn) {
    const Expr number = plus(loop.first, times(turn, loop.stride));
    if (sums) sums->start_trip(number);
    body(number);
  });
  if (sums) sums->finish();
}

/// Past the end of its span, a row repeats the last. One that is transposed is left out instead.
void TileLoops::enter_rows(const Level& level, const Tile& tile) {
  const Extent extent = extent_of(tile_.row);
  const Span span = span_of(tile_.row);
  const bool is_whole = tile_.transposes ? tile.partial_width == 0 : is_multiple(span, tile_.rows);
  const Expr first = emitter_.declare(plus(level.origin, times(tile.number, tile_.rows)),
                                      {0, extent - (is_whole ? tile_.rows : 1)});
  place_.rows.clear();
  for (int64_t r = 0; r < tile_.rows; ++r) {
    const Expr row = plus(first, r);
    place_.rows.push_back(
        tile_.transposes || is_whole || r == 0
            ? Position{row, in_range(row, extent)}
            : valid(emitter_.declare(compute(Op::min, {row, plus(span.end, -1)}), {0, extent - 1})));
  }
  place_.spans.push_back({tile_.row, {first, plus(first, tile_.rows)}});
}

/// In a partial tile, the lanes past the end are not valid. Those that a narrower one would have are.
void TileLoops::enter_vectors(const Level& level, const Tile& tile) {
  const Extent extent = extent_of(lane_);
  const Extent whole_tiles = floor_quotient(extent, level.step);
  const bool is_whole = tile.partial_width == 0;
  Expr first;
  if (is_whole && level.origin == integer(0)) {
    first = times(emitter_.declare(tile.number, {0, whole_tiles - 1}), level.step);
  } else if (Span{level.origin, level.end} == whole_span(lane_)) {
    first = integer(whole_tiles * level.step);
  } else {
    first = emitter_.declare(plus(level.origin, times(tile.number, level.step)),
                             {0, extent - (is_whole ? level.step : 1)});
  }
  const int64_t width = is_whole ? level.step : tile.partial_width;
  const int64_t sure = is_whole                               ? width
                       : width > level.partial_widths.front() ? level.partial_widths.front()
                                                              : 0;
  place_.vectors.clear();
  for (int64_t start = 0; start < width; start += tile_.lanes) {
    const Expr index = plus(plus(first, start), emitter_.thread());
    place_.vectors.push_back(start < sure ? valid(index)
                                          : Position{index, at_most(index, plus(level.end, -1))});
  }
  place_.spans.push_back({lane_, {first, plus(first, width)}});
}

}  // namespace tc::schedule::cpu
