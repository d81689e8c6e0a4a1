#pragma once

#include "polyhedral/mapping/mappings.h"
#include "polyhedral/mapping/recurrence/timeline.h"

namespace tc::polyhedral {

/// Takes a recurrence over a table whose elements need only near neighbours towards one corner, as an edit
/// distance or a summed-area table does. A block takes one table and each thread a strip of its rows, a tile
/// at a time and one tile behind the thread above. Only a tile's last rows pass through shared memory.
[[nodiscard]] Parts map_staircase(Context& context, const Timeline& timeline);

}  // namespace tc::polyhedral
