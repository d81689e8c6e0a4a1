#include "schedule/gpu/sweeps/one_hot.h"

#include <fmt/core.h>

#include <map>
#include <optional>

#include "dsl/algebra/ragged.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "schedule/gpu/sweeps/sparse_sums.h"
#include "transform/analysis/readers.h"

namespace tc::schedule {
namespace {

/// With fewer columns it is not even offered to the tuner.
constexpr int64_t kLeastColumns = 8;
/// A scattered term costs about as much as so many on the tensor cores.
constexpr int64_t kLeastColumnsToPay = 256;

struct HotColumn {
  Expr column;
  Expr place;
};

std::optional<HotColumn> as_hot_column(const Expr& test) {
  if (!is_apply(test, Op::equal) || !is_whole(test->operands[0]->type)) return std::nullopt;
  for (const size_t side : {0, 1}) {
    const Expr column = cast(Type::int64, test->operands[side]);
    const Expr& place = test->operands[1 - side];
    if (column->kind == Kind::variable && range_of(column).min == 0 && !dsl::uses(place, column) &&
        !dsl::collect({place}, Kind::read).empty())
      return HotColumn{column, cast(Type::int64, place)};
  }
  return std::nullopt;
}

}  // namespace

void take_hot_terms(Context& context, const std::set<TensorId>& streamed) {
  std::map<TensorId, LoneTerms> takers;  // Per stage that has such sums.
  std::set<TensorId> changed;
  const auto is_test = [](const Expr& node) { return as_hot_column(node).has_value(); };
  change_sparse_sums(context.flow, streamed, is_test, [&](const SparseSum& sum) -> Expr {
    const auto [column, place] = *as_hot_column(sum.test);
    const int64_t columns = extent_of(column).typical();
    const Expr term = replace({sum.term}, {sum.test}, {dsl::make_boolean(true)}).front();
    LoneTerms& taker = takers.try_emplace(sum.tensor, context, sum.tensor).first->second;
    const bool is_sparse = sum.sums_over(column) || !used_by(place, sum.summed).empty();
    if (!is_sparse || columns < kLeastColumns || taker.needs_all_pairs(term, column, place) ||
        has_ragged_reduction(stage_of(context.flow, sum.tensor)->value) ||
        !context.pick_flag(sum.tensor, "one_hot", columns >= kLeastColumnsToPay))
      return nullptr;
    changed.insert(sum.tensor);
    return taker.total(sum, term, column, place);
  });
  for (const TensorId tensor : changed)
    context.notes.push_back(fmt::format("{} takes only the terms that data picks", context.name_of(tensor)));
  if (!changed.empty()) drop_unread_stages(context.flow);
}

}  // namespace tc::schedule
