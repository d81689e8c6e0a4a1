#pragma once

#include "polyhedral/scheduling/loop_generator.h"
#include "schedule/cpu/shares.h"

namespace tc::schedule::cpu {

/// A part with a block for each task, and a thread for each lane.
[[nodiscard]] Part write_nest(const Flow& flow, const Nest& nest, const Share& share,
                              polyhedral::LoopGenerator& generator);

}  // namespace tc::schedule::cpu
