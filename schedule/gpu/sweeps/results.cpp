#include "schedule/gpu/sweeps/results.h"

#include <utility>

#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "transform/numerics/rare_cases.h"

namespace tc::schedule::sweeps {

/// A few values at a time, so that few wait in registers. Those that may need a fallback share its code.
void Results::write(Emitter& emitter, const Store& result, const Points& points, const Span& span,
                    const std::vector<Tuple>& totals) const {
  constexpr size_t kBatch = 16;
  Expr offset = substitute(result.offset, {split}, {points.tile.split});
  const Span own = uses_any(offset, span.variables) ? span : Span{{}, kQuadLanes};
  Span room = own;
  if (padded.contains(result.array) && own.variables.size() == 1 &&
      slope_of(offset, own.variables.front()) == 1) {
    const Expr& column = own.variables.front();
    offset = plus(substitute(offset, {column}, {own.first}), points.place);
    room.variables = {emitter.placeholder(dsl::round_up(extent_of(column), kTileVector))};
  }
  const std::vector<Expr> exists = points.has_columns(room);
  const bool is_guarded = !innermost({result.value}, has_rare_case).empty();
  std::vector<Store> batch;
  for (int64_t r = 0; r < points.row_count(); ++r) {
    const Expr value = totals.empty() ? result.value : with_members(result.value, totals[r], {});
    const TileValues placed = points.along_row({value, offset}, r, own);
    for (size_t q = 0; q < exists.size(); ++q) {
      batch.push_back({result.array, placed[1][q], placed[0][q], all_of({points.has_row(r), exists[q]})});
      if (batch.size() == kBatch && !is_guarded) emitter.store(std::exchange(batch, {}));
    }
  }
  emitter.store(std::move(batch));
}

void store_step(const TileWalk& walk, const Results& results, const std::vector<Store>& stores, Points points,
                const Scores& scores, const Expr& step) {
  Span span;
  for (size_t k = 0; k < walk.sweep.scores.size(); ++k) {
    if (!walk.sweep.scores[k].is_lead)
      span = points.bind_to_store(walk.sweep.scores[k].symbol, scores[k], points.span_of(step));
  }
  for (Store result : stores) {
    result.value = scores.with_units({result.value}).front();
    results.write(walk.emitter, result, points, span, {});
  }
}

}  // namespace tc::schedule::sweeps
