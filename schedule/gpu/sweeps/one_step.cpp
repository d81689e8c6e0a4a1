#include "schedule/gpu/sweeps/one_step.h"

#include <functional>

#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "schedule/gpu/sweeps/early_loads.h"
#include "schedule/gpu/sweeps/quick_functions.h"
#include "schedule/gpu/sweeps/staged.h"
#include "transform/products/product.h"

namespace tc::schedule::sweeps {
namespace {

/// Works out the scores of a tile that has one step, and then does `work`.
void with_scores(const Group& group, const Tile& tile,
                 const std::function<void(const Points&, const Scores&, const Staged&)>& work) {
  const Sweep& sweep = group.walk.sweep;
  Points points(group.walk, tile, group.number);
  Multiplier multiplier(group, points);
  multiplier.compute_scores(tile.first_step, [&] { load_ahead(group.walk, points, tile.first_step); });
  const Span span = points.span_of(tile.first_step);
  for (size_t score = 0; score < sweep.scores.size(); ++score) {
    if (!sweep.scores[score].is_lead && (sweep.reduces() || !group.walk.layout.is_split()))
      multiplier.scores().guard(score, span);
  }
  const Staged staged(group, points, tile.first_step);
  work(points, multiplier.scores(), staged);
  staged.release();
}

}  // namespace

void store_scores(const Group& group, const Results& results, const Tile& tile) {
  with_scores(group, tile, [&](const Points& points, const Scores& scores, const Staged& staged) {
    std::vector<Store> stores = results.stores;
    for (Store& result : stores) result.value = staged.in({result.value}).front();
    store_step(group.walk, results, stores, points, scores, tile.first_step);
  });
}

void sum_over_batch(const Group& group, const Results& results, const Tile& owned) {
  const TileWalk& walk = group.walk;
  const RegisterTile sums(walk.emitter, walk.layout.strips, walk.layout.columns);
  const Expr symbol = dsl::make_symbol("sum", Type::float32);
  const Expr term = walk.sweep.terms().front();
  const ModerateRows moderate = ModerateRows::of(walk.sweep, term);
  // Products this short would not hide the loads for their rows, so those are one summand ahead.
  std::vector<Expr> reads = early_reads({term});
  std::erase_if(reads, [&](const Expr& read) {
    return uses_any(read, walk.sweep.columns) || !uses_any(read, walk.sweep.summed) ||
           !dsl::is_floating(read->type);
  });
  const auto reads_at = [&](const Expr& turn) {
    const Tile tile = walk.with_summand(owned, turn);
    const Points points(walk, tile, group.number);
    std::vector<Expr> all;
    for (int64_t r = 0; r < points.row_count(); ++r) all = joined(all, points.in_own_row(reads, r));
    return all;
  };
  Points points(walk, owned, group.number);
  const Span own_span = points.span_of(owned.first_step);
  // What all summands share, such as a bias, stays in registers.
  const std::vector<Expr> shared = early_parts(points, {term}, own_span, walk.sweep.summed);
  std::vector<Expr> names;
  std::vector<TileValues> held;
  for (const Expr& part : shared) {
    names.push_back(dsl::make_symbol("shared" + std::to_string(names.size()), part->type));
    for (std::vector<Expr>& row : held.emplace_back(points.everywhere(part, own_span)))
      row = walk.emitter.hold(row);
  }
  const std::vector<Expr> ahead = walk.emitter.make_registers(reads_at(integer(0)));
  walk.for_each_summand(owned, [&](const Expr& turn) {
    const std::vector<Expr> arrived = walk.emitter.hold(ahead);
    walk.emitter.assign(ahead, reads_at(plus(turn, 1)));
    const auto in_row = [&](const Expr& value, int64_t r) {
      const auto first = arrived.begin() + r * std::ssize(reads);
      return replace({value}, reads, {first, first + std::ssize(reads)});
    };
    const Tile tile = walk.with_summand(owned, turn);
    with_scores(group, tile, [&](Points own, const Scores& /*scores*/, const Staged& staged) {
      own.bind(symbol, sums);
      for (size_t k = 0; k < names.size(); ++k) own.bind(names[k], held[k]);
      const auto add = [&](const Expr& value) {
        const Expr total =
            in_short_forms(compute(Op::add, {symbol, staged.in(replace({value}, shared, names)).front()}));
        TileValues totals;
        for (int64_t r = 0; r < own.row_count(); ++r)
          totals.push_back(own.along_row(in_row(total, r), r, own_span).front());
        sums.set(totals);
      };
      std::vector<Expr> conditions;
      for (int64_t r = 0; r < own.row_count(); ++r)
        conditions.push_back(own.in_own_row(in_row(moderate.is_moderate, r), r).front());
      walk.emitter.when(
          all_of(conditions), [&] { add(moderate.usual_term); }, [&] { add(term); });
    });
  });
  const Span span = points.bind_to_store(symbol, sums, own_span);
  const std::vector<Tuple> totals(points.row_count(), Tuple{symbol});
  for (const Store& result : results.stores) results.write(walk.emitter, result, points, span, totals);
}

}  // namespace tc::schedule::sweeps
