#pragma once

#include "polyhedral/codegen/part.h"
#include "polyhedral/mapping/contraction/tiling.h"

namespace tc::polyhedral::contraction {

/// The kernel that stores `stage.value`, which holds the contraction's reductions. Where the tiling splits
/// them across blocks, the stage's tensor has a further, first dimension for the split.
[[nodiscard]] Part write_tiled_kernel(const Flow& flow, const Stage& stage, const Contraction& contraction,
                                      const Tiling& tiling);

}  // namespace tc::polyhedral::contraction
