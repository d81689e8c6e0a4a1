#pragma once

#include "schedule/groups/group.h"
#include "schedule/stages/timeline.h"

namespace tc::schedule {

/// Takes a recurrence over a table whose elements need only near neighbours towards one corner, as an edit
/// distance or a summed-area table does. A block takes one table and each thread a strip of its rows, a tile
/// at a time and one tile behind the thread above. Only a tile's last rows pass through shared memory.
[[nodiscard]] Mapped map_staircase(Context& context, const Timeline& timeline);

}  // namespace tc::schedule
