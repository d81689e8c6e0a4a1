#include "polyhedral/lower.h"

#include <algorithm>

#include "polyhedral/algebra/rewrite.h"
#include "polyhedral/algebra/short_math.h"
#include "polyhedral/context.h"
#include "polyhedral/cost/traffic.h"
#include "polyhedral/fusion/hoisting.h"
#include "polyhedral/fusion/inlining.h"
#include "polyhedral/fusion/siblings.h"
#include "polyhedral/mapping/mappings.h"
#include "polyhedral/planning/assemble.h"

namespace tc::polyhedral {
namespace {

void lay_out(Flow& flow, std::span<const Layout> layouts) {
  for (Tensor& tensor : flow.tensors) {
    const Layout layout = tensor.slot ? layouts[*tensor.slot] : Layout{};
    tensor.strides = layout.strides.empty() ? dsl::row_major_strides(tensor.shape) : layout.strides;
    tensor.alignment_bytes = layout.is_by_value ? 1 : layout.alignment_bytes;
    tensor.is_by_value = layout.is_by_value;
  }
}

void change_all(Flow& flow, const std::function<Expr(const Expr&)>& change) {
  for (Stage& stage : flow.stages) change_expressions(stage, change);
}

bool is_short(const Group& group) {
  double instructions = 0;
  for (const Stage& stage : group) {
    instructions +=
        static_cast<double>(count_of(stage.indices)) * (4 + instruction_estimate(expressions_of(stage)));
  }
  return instructions < 4 * kLaunchMicroseconds * kInstructionsPerMicrosecond;
}

Parts map_groups(Context& context, const std::vector<Group>& groups) {
  Parts parts;
  for (const Group& group : groups) {
    for (Part& part : group.size() > 1 ? map_direct(context, group) : map_stage(context, group.front())) {
      part.is_short = is_short(group);
      parts.push_back(std::move(part));
    }
  }
  return parts;
}

}  // namespace

Plan lower(Flow flow, std::span<const Layout> layouts, const Target& target, const Options& options) {
  lay_out(flow, layouts);
  change_all(flow, name_bound_variables);
  Context context(std::move(flow), target, options);
  inline_elementwise(context);
  inline_temporaries(context, {});
  hoist_invariants(context);
  if (!target.is_strict) change_all(context.flow, shorten_math);
  return assemble(context, map_groups(context, join_siblings(context, context.flow.stages)));
}

}  // namespace tc::polyhedral
