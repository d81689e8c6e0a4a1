#pragma once

#include <functional>

#include "runtime/cuda/driver.h"
#include "runtime/executable.h"

namespace tc::runtime {

/// The median device time of what `call` queues, replayed from a graph. Needs the context to be current.
[[nodiscard]] double time_in_graph_us(const std::function<void(CUstream)>& call, const TimingEffort& effort);

}  // namespace tc::runtime
