#pragma once

#include "schedule/groups/siblings.h"

namespace tc::schedule {

/// Moves an output that nothing reads into a larger group that computes all its reductions anyway, as a
/// normalisation does its mean, or nearly all of their terms, as a weighted sum of a few coordinates does its
/// weights. A reduction along short rows may also join the elementwise stages that load those rows, even if
/// it is read. Such a rider's `indices` become the group's that stand for them.
[[nodiscard]] std::vector<Group> join_riders(Context& context, std::vector<Group> groups);

}  // namespace tc::schedule
