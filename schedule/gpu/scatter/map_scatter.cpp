#include "schedule/gpu/scatter/map_scatter.h"

#include <algorithm>

#include "schedule/gpu/scatter/atomics.h"
#include "schedule/gpu/scatter/map_slices.h"
#include "schedule/gpu/scatter/repeatable.h"
#include "schedule/stages/in_place.h"
#include "transform/analysis/readers.h"

namespace tc::schedule {
namespace {

/// Gives the tensor of the scatter `stage` its initial values, unless its memory holds them already.
Parts map_initial(Context& context, const Stage& stage) {
  const Tensor& tensor = context.flow.tensors[stage.tensor];
  if (tensor.home) return {};
  return map_stage(context,
                   {stage.tensor, element_variables(tensor.shape), std::get<Scatter>(stage.form).initial});
}

/// For a scatter that is no slice.
Declined why_points_may_meet(const Stage& stage) {
  const bool is_by_data = !dsl::collect(std::get<Scatter>(stage.form).subscripts, Kind::read).empty();
  return Declined(std::string(is_by_data ? "its subscripts come from data, so " : "") +
                  "two points may write one element");
}

}  // namespace

std::vector<Group> join_checks(const Context& context, std::vector<Group> singles) {
  const auto joins = [&](const Stage& scatter, const Stage& check) {
    return !context.target.is_strict && std::holds_alternative<Scatter>(scatter.form) && !is_slice(scatter) &&
           std::holds_alternative<Check>(check.form) && check.indices == scatter.indices &&
           reads_of(check, scatter.tensor).empty();
  };
  std::vector<Group> groups;
  for (Group& single : singles) {
    if (!groups.empty() && joins(groups.back().stages.front(), single.stages.front())) {
      groups.back().stages.push_back(single.stages.front());
    } else {
      groups.push_back(std::move(single));
    }
  }
  return groups;
}

Parts map_scatter(Context& context, const Stage& stage, const std::vector<Stage>& joined) {
  if (!is_slice(stage)) note_declined(context, stage.tensor, "a slice", why_points_may_meet(stage));
  const bool is_as_written = is_slice(stage) || !context.target.is_strict;
  Parts parts;
  for (const Stage& one : is_as_written ? std::vector{stage} : make_repeatable(context, stage)) {
    std::ranges::move(is_map(one) ? map_stage(context, one) : map_initial(context, one),
                      std::back_inserter(parts));
    if (is_map(one)) continue;
    context.enter_phase(one.tensor, "scatter");
    parts.push_back(is_slice(one) ? map_slices(context, one, joined) : map_atomics(context, one, joined));
  }
  return parts;
}

}  // namespace tc::schedule
