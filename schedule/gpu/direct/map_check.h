#pragma once

#include "schedule/groups/group.h"

namespace tc::schedule {

/// Takes any `Check` stage. Its kernel reports a subscript that is out of range.
[[nodiscard]] Parts map_check(Context& context, const Stage& stage);

}  // namespace tc::schedule
