#pragma once

#include <vector>

#include "schedule/cpu/tasks.h"

namespace tc::schedule::cpu {

/// Joins `nests`, which are in an order in which they can run, wherever one kernel is estimated to be faster
/// than several, under the loops that isl's scheduler finds for them. Those that pass most data come first,
/// since each may cost the band an axis. Gives the kernels in an order in which they can run.
[[nodiscard]] std::vector<Tasks> fuse_nests(Context& context, const std::vector<Nest>& nests);

}  // namespace tc::schedule::cpu
