#pragma once

#include "schedule/groups/group.h"

// A *selection* is a recurrence along its last index in which each step takes the least of a row's keys above
// the step before. One pass over the keys, with the least so far in registers, gives all its steps.
namespace tc::schedule {

/// Inlines into each selection the temporaries that only it reads, once per key.
void feed_selections(Context& context);

[[nodiscard]] Mapped map_selection(Context& context, const Stage& stage);

}  // namespace tc::schedule
