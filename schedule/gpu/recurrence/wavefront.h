#pragma once

#include "schedule/groups/group.h"
#include "schedule/stages/timeline.h"

namespace tc::schedule {

/// Takes any recurrence. Lanes that read each other form a group, which works through the times in step: as
/// one block behind barriers, or, where a time has more work than that, as a relay of blocks.
[[nodiscard]] Parts map_wavefront(Context& context, const Timeline& timeline);

}  // namespace tc::schedule
