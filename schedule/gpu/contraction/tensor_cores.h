#pragma once

#include <vector>

#include "plan/target.h"
#include "schedule/gpu/contraction/contraction.h"

namespace tc::schedule::contraction {

/// The best few ways to see `plain` as products of matrices on tensor cores, if it is one sum of
/// products of two floating factors. 16-bit factors are summed in `float`, as they are elsewhere. `float`
/// ones are cut into limbs.
[[nodiscard]] OrDeclined<std::vector<Contraction>> on_tensor_cores(const Flow& flow, const Contraction& plain,
                                                                   const Target& target);

}  // namespace tc::schedule::contraction
