#pragma once

#include <vector>

#include "schedule/groups/group.h"
#include "transform/analysis/readers.h"

namespace tc::schedule {

/// Joins groups of one `Map` stage that have one shape, read the same elements of a large tensor and depend
/// on each other at most element for element, so that one kernel loads and computes once what they have in
/// common. Keeps the order valid.
[[nodiscard]] std::vector<Group> join_siblings(Context& context, std::vector<Group> singles,
                                               bool (*may_join)(const Stage&) = is_map);

/// Has `reader` compute what it reads of `sibling`, a stage of the same kernel, with the bits that it stores.
void take_from(Stage& reader, Stage sibling);

}  // namespace tc::schedule
