#include "schedule/gpu/sweeps/winners.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "dsl/algebra/floating.h"
#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "dsl/assumptions.h"
#include "schedule/gpu/sweeps/sparse_sums.h"
#include "schedule/gpu/sweeps/sweep_layout.h"
#include "transform/analysis/readers.h"
#include "transform/analysis/traffic.h"
#include "transform/numerics/rare_cases.h"
#include "transform/products/product.h"

namespace tc::schedule {
namespace {

/// The values of the knob `winners`: which sums are divided.
enum class Reach : uint8_t { none, gathers, scatters_too };

/// A stage that counts the terms of each row that equal the row's extreme.
struct Contest {
  TensorId ties = kNoTensor;
  TensorId best = kNoTensor;
  Variables rows;
  Expr column;
  Expr wins;
};

std::optional<Contest> as_contest(const Flow& flow, const Stage& stage) {
  const Expr& count = stage.value;
  if (!is_map(stage) || count->kind != Kind::reduce || count->op != Op::add || count->operands.size() != 2 ||
      count->type != Type::int32 || flow.tensors[stage.tensor].type != Type::int32 ||
      !is_apply(count->operands[1], Op::cast))
    return std::nullopt;
  const Expr& column = count->operands[0];
  const Expr& wins = count->operands[1]->operands[0];
  if (!is_apply(wins, Op::equal) || range_of(column).min != 0) return std::nullopt;
  const Expr& best = wins->operands[1];
  const Stage* const source = best->kind == Kind::read ? stage_of(flow, best->id) : nullptr;
  if (source == nullptr || !is_elementwise(flow, stage, best)) return std::nullopt;
  for (const Op op : {Op::min, Op::max, Op::minimum, Op::maximum}) {
    if (name_bound_variables(reduce_over(op, {column}, wins->operands[0])) == source->value)
      return Contest{stage.tensor, best->id, stage.indices, column, wins};
  }
  return std::nullopt;
}

class Divider {
 public:
  Divider(Context& context, const std::set<TensorId>& streamed, Contest contest, Reach reach)
      : flow_(context.flow),
        contest_(std::move(contest)),
        reach_(reach),
        lone_(context, contest_.ties, contest_.ties) {
    const auto is_test = [&](const Expr& node) {
      return is_apply(node, Op::equal) && node->operands[1]->kind == Kind::read &&
             node->operands[1]->id == contest_.best;
    };
    change_sparse_sums(flow_, streamed, is_test, [&](const SparseSum& sum) { return divided(sum); });
  }

  [[nodiscard]] bool has_divided() const { return winners_ != kNoTensor; }
  /// For the gathers and scatters.
  [[nodiscard]] double us() const { return lone_.us(); }

 private:
  /// The variable whose winning the sum's test asks about, or null.
  [[nodiscard]] Expr column_of(const SparseSum& sum) const {
    const Expr& best = sum.test->operands[1];
    for (const Expr& column : unused_by(best, dsl::collect({sum.test}, Kind::variable))) {
      if (range_of(column) == range_of(contest_.column) &&
          sum.test == substitute(contest_.wins, joined(contest_.rows, Variables{contest_.column}),
                                 joined(best->operands, Variables{column})))
        return column;
    }
    return nullptr;
  }

  Expr divided(const SparseSum& sum) {
    // A divided sum reads the ties, so one that comes before them stays whole.
    if (stage_of(flow_, sum.tensor) <= stage_of(flow_, contest_.ties)) return nullptr;
    const Expr column = column_of(sum);
    if (!column || !(sum.sums_over(column) || reach_ == Reach::scatters_too)) return nullptr;
    const Expr& best = sum.test->operands[1];
    const Expr term =
        replace({sum.term}, {sum.test, sum.test->operands[0]}, {dsl::make_boolean(true), best}).front();
    if (lone_.needs_all_pairs(term, column, best)) return nullptr;
    const Expr lone = lone_.total(sum, term, column, place_in(best->operands));
    const Expr tied = replace({sum.term}, {sum.test}, {all_of({is_tied(sum, column), sum.test})}).front();
    return compute(Op::add, {reduce_over(Op::add, sum.summed, tied), lone});
  }

  [[nodiscard]] Expr ties_are(Op op, const std::vector<Expr>& row) const {
    return compute(op, {read_of(flow_, contest_.ties, row), cast(Type::int32, integer(1))});
  }

  /// In a form that a sweep's tables can bound: it depends on the sweep's columns, and on its rows only
  /// through one side of a comparison.
  Expr is_tied(const SparseSum& sum, const Expr& column) {
    const auto seldom = [](const Expr& usual) {
      return compute(Op::logical_not, {make_apply(Op::likely, {usual})});
    };
    const Expr is_decided = ties_are(Op::less_equal, sum.test->operands[1]->operands);
    if (!sum.sums_over(column)) return seldom(is_decided);
    const Variables summed = used_by(is_decided, sum.summed);
    if (summed.empty()) {
      const Expr end = unless_rare(is_decided, integer(0), integer(extent_of(column)));
      return compute(Op::less, {column, end});
    }
    Variables others = dsl::collect({is_decided}, Kind::variable);
    for (const Expr& variable : summed) std::erase(others, variable);
    const Expr are_all_decided = lone_.store("decided", summed, reduce_over(Op::min, others, is_decided));
    return all_of({seldom(are_all_decided), compute(Op::logical_not, {is_decided})});
  }

  /// Of a row's lone winner, or else -1. It is stored so that no masked sweep takes in the search for it.
  Expr place_in(const std::vector<Expr>& row) {
    if (!has_divided()) {
      const Expr place = masked(Op::add, cast(Type::uint32, contest_.column), contest_.wins);
      const Expr total = lone_.store("places", contest_.rows, reduce_over(Op::add, {contest_.column}, place));
      const Expr winner = select(ties_are(Op::equal, contest_.rows), cast(Type::int32, total),
                                 cast(Type::int32, integer(-1)));
      winners_ = lone_.store("winner", contest_.rows, winner)->id;
      flow_.tensors[winners_].must_be_stored = true;
    }
    return cast(Type::int64, read_of(flow_, winners_, row));
  }

  Flow& flow_;
  Contest contest_;
  Reach reach_;
  LoneTerms lone_;
  TensorId winners_ = kNoTensor;
};

/// The time of all sweeps, and the tensors that they keep on chip.
struct Outcome {
  double us = 0;
  std::set<TensorId> on_chip;
};

std::optional<Outcome> try_out(Context context, const std::set<TensorId>& streamed, const Contest& contest,
                               Reach reach) {
  const dsl::Attempt only_measured;
  Outcome outcome;
  for (const Stage& stage : context.flow.stages) outcome.on_chip.insert(stage.tensor);
  if (reach != Reach::none) {
    const Divider divider(context, streamed, contest, reach);
    if (!divider.has_divided()) return std::nullopt;
    outcome.us = divider.us();
    drop_unread_stages(context.flow);
  }
  const Sweeps all = form_sweeps(context, streamed);
  for (const auto& entry : all) outcome.us += best_layout(entry.second, context.target)->estimate_us;
  for (const Stage& stage : context.flow.stages) outcome.on_chip.erase(stage.tensor);
  const Stage* const ties = stage_of(context.flow, contest.ties);
  return ties != nullptr && !is_map(*ties) ? std::optional(outcome) : std::nullopt;
}

/// Times compare only where the sweeps still do all the work on pairs, and so store none that they did not.
Reach choose_reach(Context& context, const std::set<TensorId>& streamed, const Contest& contest) {
  // Where most rows have ties, dividing only adds work.
  constexpr double kLeastGain = 1.1;
  const std::optional<Outcome> whole = try_out(context, streamed, contest, Reach::none);
  if (!whole) return Reach::none;
  const double pairs = points_of(contest.rows) * points_of({contest.column});
  std::map<int64_t, double> times{{static_cast<int64_t>(Reach::none), whole->us}};
  for (const Reach reach : {Reach::gathers, Reach::scatters_too}) {
    const std::optional<Outcome> divided = try_out(context, streamed, contest, reach);
    const auto is_as_good = [&](TensorId tensor) {
      return divided->on_chip.contains(tensor) ||
             static_cast<double>(count_of_elements(context.flow.tensors[tensor].shape).typical()) < pairs;
    };
    if (divided && std::ranges::all_of(whole->on_chip, is_as_good))
      times[static_cast<int64_t>(reach)] = kLeastGain * divided->us;
  }
  std::vector<int64_t> candidates;
  for (const auto& entry : times) candidates.push_back(entry.first);
  const auto fastest = std::ranges::min_element(times, {}, [](const auto& entry) { return entry.second; });
  return static_cast<Reach>(context.pick(contest.ties, "winners", fastest->first, candidates));
}

}  // namespace

Sweeps form_sweeps_around_winners(Context& context, const std::set<TensorId>& streamed) {
  for (const Stage& stage : std::vector(context.flow.stages)) {
    const std::optional<Contest> contest = as_contest(context.flow, stage);
    const Reach reach = contest ? choose_reach(context, streamed, *contest) : Reach::none;
    if (reach == Reach::none) continue;
    std::ignore = Divider(context, streamed, *contest, reach);
    drop_unread_stages(context.flow);
    context.notes.push_back(
        fmt::format("rows with one winner in {} take only its term", context.name_of(contest->ties)));
  }
  return form_sweeps(context, streamed);
}

}  // namespace tc::schedule
