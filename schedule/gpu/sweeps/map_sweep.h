#pragma once

#include "schedule/gpu/sweeps/sweep.h"

namespace tc::schedule {

/// One kernel for the `Swept` stages of its outputs, and more if blocks split its sums.
[[nodiscard]] Parts map_sweep(Context& context, sweeps::Sweep sweep);

}  // namespace tc::schedule
