#pragma once

#include <vector>

#include "schedule/gpu/direct/direct_layout.h"

namespace tc::schedule {

[[nodiscard]] Part write_direct_kernel(const Flow& flow, const std::vector<Stage>& stages,
                                       const DirectLayout& layout);
/// The same for the host of `sums`. Each team stores its share of the k-th of them in the k-th of `pieces`.
[[nodiscard]] Part write_direct_kernel(const Flow& flow, const std::vector<Stage>& stages,
                                       const DirectLayout& layout, const ColumnSums& sums,
                                       const std::vector<TensorId>& pieces);

/// Removes from `reductions` those that hold none of the others, and returns them.
[[nodiscard]] std::vector<Expr> take_independent(std::vector<Expr>& reductions);

}  // namespace tc::schedule
