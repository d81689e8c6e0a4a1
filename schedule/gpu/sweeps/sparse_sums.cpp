#include "schedule/gpu/sweeps/sparse_sums.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <optional>

#include "dsl/algebra/floating.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "plan/cost.h"
#include "schedule/gpu/sweeps/masks.h"
#include "transform/analysis/readers.h"
#include "transform/analysis/traffic.h"
#include "transform/numerics/one_value.h"

namespace tc::schedule {
namespace {

// What one term costs, as traffic through the second cache.
constexpr double kGatheredBytes = 5;
constexpr double kScatteredBytes = 24;
constexpr double kSmallLaunches = 4;  ///< With those for the tables of a mask.

Variables all_but(Variables variables, const Expr& one) {
  std::erase(variables, one);
  return variables;
}

bool vanishes_without(const Expr& term, const Expr& test) {
  return sweeps::is_surely_zero(rewrite(term, [&](const Expr& node) -> Expr {
    if (node == test) return dsl::make_boolean(false);
    return is_apply(node, Op::unless_gap) ? node->operands[1] : nullptr;
  }));
}

class SparseSumFinder {
 public:
  explicit SparseSumFinder(const std::function<bool(const Expr&)>& is_test) : is_test_(is_test) {}

  void note_formula(Stage stage) {
    stage.value = with_formulas(stage.value);
    if (!innermost({stage.value}, is_test_).empty()) formulas_.emplace(stage.tensor, stage);
  }

  [[nodiscard]] std::optional<SparseSum> as_sparse_sum(const Stage& stage, const Expr& reduction) const {
    if (reduction->op != Op::add || !dsl::is_floating(reduction->type) || has_tuples(reduction))
      return std::nullopt;
    const Variables summed = bound_variables(reduction);
    const Expr term = with_formulas(reduction->operands.back());
    const std::vector<Expr> tests = innermost({term}, is_test_);
    const auto starts_at_0 = [](const Expr& variable) { return range_of(variable).min == 0; };
    if (tests.size() != 1 || !dsl::collect({term}, Kind::reduce).empty() ||
        !std::ranges::all_of(summed, starts_at_0) || !vanishes_without(term, tests.front()))
      return std::nullopt;
    return SparseSum{stage.tensor, used_by(reduction, stage.indices), summed, term, tests.front()};
  }

 private:
  [[nodiscard]] Expr with_formulas(const Expr& value) const {
    return replace(value, [&](const Expr& node) -> Expr {
      if (node->kind != Kind::read || !formulas_.contains(node->id)) return nullptr;
      const Stage& formula = formulas_.at(node->id);
      return substitute(unfused(formula.value), formula.indices, node->operands);
    });
  }

  const std::function<bool(const Expr&)>& is_test_;
  std::map<TensorId, Stage> formulas_;  ///< The temporaries without reductions that hold a test.
};

}  // namespace

void change_sparse_sums(Flow& flow, const std::set<TensorId>& streamed,
                        const std::function<bool(const Expr&)>& is_test,
                        const std::function<Expr(const SparseSum&)>& change) {
  SparseSumFinder finder(is_test);
  for (const Stage& stage : std::vector(flow.stages)) {
    if (!is_map(stage) || streamed.contains(stage.tensor)) continue;
    const std::vector<Expr> reductions = free_reductions({stage.value});
    if (reductions.empty() && !flow.tensors[stage.tensor].slot) finder.note_formula(stage);
    Expr value = stage.value;
    for (const Expr& reduction : reductions) {
      const std::optional<SparseSum> sum = finder.as_sparse_sum(stage, reduction);
      if (const Expr changed = sum ? change(*sum) : nullptr)
        value = replace({value}, {reduction}, {changed}).front();
    }
    if (value != stage.value) stage_of(flow, stage.tensor)->value = name_bound_variables(value);
  }
}

bool LoneTerms::needs_all_pairs(const Expr& term, const Expr& column, const Expr& place) const {
  const Variables rows = dsl::collect({place}, Kind::variable);
  return std::ranges::any_of(dsl::collect({term}, Kind::read), [&](const Expr& read) {
    return stage_of(flow_, read->id) != nullptr && dsl::uses(read, column) && unused_by(read, rows).empty();
  });
}

Expr LoneTerms::total(const SparseSum& sum, const Expr& term, const Expr& column, const Expr& place) {
  return sum.sums_over(column) ? gathered(sum, term, column, place) : scattered(sum, term, column, place);
}

Expr LoneTerms::gathered(const SparseSum& sum, const Expr& term, const Expr& column, const Expr& place) {
  const Variables summed = all_but(sum.summed, column);
  const Expr lone = masked(Op::add, substitute(term, {column}, {place}), in_range(place, extent_of(column)));
  count(joined(sum.kept, summed), kGatheredBytes);
  return summed.empty() ? lone : store("lone", sum.kept, reduce_over(Op::add, summed, lone));
}

Expr LoneTerms::scattered(const SparseSum& sum, const Expr& term, const Expr& column, const Expr& place) {
  const Variables points = joined(sum.summed, all_but(sum.kept, column));
  const Variables own = element_variables(extents_of(points));
  const Expr counts = in_range(place, extent_of(column));
  const std::vector<Expr> parts =
      substitute(substitute(joined(std::vector{term, counts}, sum.kept), {column}, {place}), points, own);
  const TensorId tensor = context_.derive_temporary(parent_, role("lone"), term->type, extents_of(sum.kept));
  insert({tensor, own, parts[0],
          Scatter{real(term->type, 0), {parts.begin() + 2, parts.end()}, parts[1], Op::add}});
  count(points, kScatteredBytes);
  us_ += launches_us(context_.target, 1) + memory_us(context_.target, 4 * bytes_of(flow_.tensors[tensor]));
  return read_of(flow_, tensor, sum.kept);
}

void LoneTerms::count(const Variables& points, double bytes_each) {
  const Target& target = context_.target;
  const double bytes = bytes_each * points_of(points) / static_cast<double>(target.multiprocessors);
  us_ += launches_us(target, kSmallLaunches) + cycles_us(target, transfer_cycles(target, bytes));
}

std::string LoneTerms::role(const char* name) { return fmt::format("{}{}", name, tables_++); }

Expr LoneTerms::store(const char* name, const Variables& variables, const Expr& value) {
  const Stage table = tabulate(context_, parent_, role(name), variables, value);
  insert(table);
  return read_of(flow_, table.tensor, variables);
}

/// As early as it can be, so that it parts no sweeps that could share a kernel.
void LoneTerms::insert(Stage stage) {
  change_expressions(stage, name_bound_variables);
  std::set<TensorId> sources = tensors_read(stage);
  if (earliest_ != kNoTensor) sources.insert(earliest_);
  const auto last = std::find_if(flow_.stages.rbegin(), flow_.stages.rend(),
                                 [&](const Stage& other) { return sources.contains(other.tensor); });
  flow_.stages.insert(last.base(), std::move(stage));
}

}  // namespace tc::schedule
