#pragma once

#include <vector>

#include "schedule/gpu/direct/column_sums.h"

namespace tc::schedule {

/// Takes any `Map` stages of one shape that do not read each other. Threads load straight from global memory.
[[nodiscard]] Parts map_direct(Context& context, const std::vector<Stage>& stages);
/// The same for the host of `sums`, and those.
[[nodiscard]] Parts map_with_column_sums(Context& context, const std::vector<Stage>& stages,
                                         const ColumnSums& sums);

/// Whether the arithmetic of `stages` takes no longer than a few launches.
[[nodiscard]] bool has_little_work(const Target& target, const std::vector<Stage>& stages);

}  // namespace tc::schedule
