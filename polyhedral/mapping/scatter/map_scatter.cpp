#include "polyhedral/mapping/scatter/map_scatter.h"

#include <algorithm>

#include "polyhedral/fusion/readers.h"
#include "polyhedral/mapping/scatter/atomics.h"
#include "polyhedral/mapping/scatter/repeatable.h"

namespace tc::polyhedral {

std::vector<Group> join_checks(const Context& context, std::vector<Group> singles) {
  const auto joins = [&](const Stage& scatter, const Stage& check) {
    return !context.target.is_strict && std::holds_alternative<Scatter>(scatter.form) &&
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

Parts map_scatter(Context& context, const Stage& stage, const std::vector<Stage>& checks) {
  const std::vector<Stage> stages =
      context.target.is_strict ? make_repeatable(context, stage) : std::vector{stage};
  Parts parts;
  for (const Stage& one : stages) {
    const auto* scatter = std::get_if<Scatter>(&one.form);
    const Stage whole =
        scatter == nullptr
            ? one
            : Stage{one.tensor, element_variables(context.flow.tensors[one.tensor].shape), scatter->initial};
    std::ranges::move(map_stage(context, whole), std::back_inserter(parts));
    if (scatter == nullptr) continue;
    context.enter_phase(one.tensor, "scatter");
    parts.push_back(map_atomics(context, one, checks));
  }
  return parts;
}

}  // namespace tc::polyhedral
