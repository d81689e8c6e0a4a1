#pragma once

#include <vector>

#include "polyhedral/codegen/part.h"
#include "polyhedral/context.h"

namespace tc::polyhedral {

/// Parts that together compute some stages, in an order in which they can run. Empty where a mapping
/// declines.
using Parts = std::vector<Part>;

/// Maps `stage` by the first mapping that takes it. A mapping calls this for the stages that it derives.
[[nodiscard]] Parts map_stage(Context& context, const Stage& stage);

/// Takes any `Map` stages of one shape that do not read each other. Threads load straight from global memory.
[[nodiscard]] Parts map_direct(Context& context, const std::vector<Stage>& stages);

[[nodiscard]] Parts map_check(Context& context, const Stage& stage);

}  // namespace tc::polyhedral
