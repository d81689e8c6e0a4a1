#pragma once

#include "schedule/cpu/tasks.h"

namespace tc::schedule::cpu {

/// The kernel of `tasks`. Gives their local tensors the strides of a tile.
[[nodiscard]] Part write_tasks(Context& context, const Tasks& tasks);

}  // namespace tc::schedule::cpu
