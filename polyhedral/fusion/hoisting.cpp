#include "polyhedral/fusion/hoisting.h"

#include <fmt/core.h>

#include <algorithm>

#include "polyhedral/algebra/rewrite.h"
#include "polyhedral/algebra/simplify.h"
#include "polyhedral/cost/traffic.h"
#include "polyhedral/fusion/readers.h"

namespace tc::polyhedral {
namespace {

/// Below this many elements the extra launch costs more than it saves.
constexpr int64_t kLargeStage = int64_t{1} << 21;
constexpr int64_t kLeastRepeats = 64;

std::vector<Expr> indices_used(const Stage& stage, const Expr& expr) {
  std::vector<Expr> used;
  std::ranges::copy_if(stage.indices, std::back_inserter(used),
                       [&](const Expr& index) { return dsl::uses(expr, index); });
  return used;
}

bool is_costly(const Flow& flow, const Expr& expr, const Expr& fastest) {
  constexpr double kLongComputation = 16;
  constexpr int64_t kSectorBytes = 32;
  if (!dsl::uses(expr, fastest) || !dsl::collect({expr}, Kind::reduce).empty()) return false;
  return instruction_estimate({expr}) >= kLongComputation ||
         std::ranges::any_of(reads_by_size(flow, {expr}), [&](const Access& read) {
           return stride_along(read, fastest) * read.element_bytes >= kSectorBytes;
         });
}

void hoist_from(Context& context, Stage& stage, std::vector<Stage>& before) {
  const Expr fastest =
      in_memory_order(access_of(context.flow, stage.tensor, stage.indices), stage.indices).back();
  int count = 0;
  stage.value = replace(stage.value, [&](const Expr& expr) -> Expr {
    const std::vector<Expr> used = indices_used(stage, expr);
    if (used.size() != expr->variables.size() || count_of(used) > count_of(stage.indices) / kLeastRepeats)
      return nullptr;
    if (!dsl::is_floating(expr->type) || expr->type != dsl::held_type(expr->type) ||
        !is_costly(context.flow, expr, fastest))
      return nullptr;
    const std::string role = fmt::format("table{}", count++);
    if (!context.pick_flag(stage.tensor, role, true)) return expr;
    const TensorId table = context.derive_temporary(stage.tensor, role, expr->type, extents_of(used));
    const std::vector<Expr> indices = element_variables(extents_of(used));
    before.push_back({table, indices, substitute(expr, used, indices)});
    context.notes.push_back(fmt::format("{} holds a part of {} that depends on few of its indices",
                                        context.name_of(table), context.name_of(stage.tensor)));
    return read_of(context.flow, table, used);
  });
}

}  // namespace

void hoist_invariants(Context& context) {
  std::vector<Stage> stages;
  for (Stage stage : context.flow.stages) {
    if (is_map(stage) && count_of(stage.indices) >= kLargeStage) hoist_from(context, stage, stages);
    stages.push_back(std::move(stage));
  }
  context.flow.stages = std::move(stages);
}

}  // namespace tc::polyhedral
