#pragma once

#include <vector>

#include "polyhedral/context.h"

namespace tc::polyhedral {

/// Stages that become one kernel, or one mapping's kernels.
using Group = std::vector<Stage>;

/// Joins groups of one `Map` stage that have one shape, read the same elements of a large tensor and do not
/// depend on each other, so that one kernel loads and computes once what they have in common. Keeps the order
/// valid.
[[nodiscard]] std::vector<Group> join_siblings(Context& context, const std::vector<Stage>& stages);

}  // namespace tc::polyhedral
