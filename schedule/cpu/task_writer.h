#pragma once

#include "polyhedral/scheduling/loop_generator.h"
#include "schedule/cpu/tasks.h"

namespace tc::schedule::cpu {

/// The kernel of `tasks`. Gives their local tensors the strides of a tile.
[[nodiscard]] Part write_tasks(Context& context, const Tasks& tasks, polyhedral::LoopGenerator& generator);

}  // namespace tc::schedule::cpu
