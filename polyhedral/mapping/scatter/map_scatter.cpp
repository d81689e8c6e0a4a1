#include "polyhedral/mapping/scatter/map_scatter.h"

#include <algorithm>

#include "polyhedral/mapping/scatter/atomics.h"
#include "polyhedral/mapping/scatter/repeatable.h"

namespace tc::polyhedral {

Parts map_scatter(Context& context, const Stage& stage) {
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
    parts.push_back(map_atomics(context, one));
  }
  return parts;
}

}  // namespace tc::polyhedral
