#pragma once

#include <vector>

#include "polyhedral/mapping/contraction/contraction.h"
#include "polyhedral/target.h"

namespace tc::polyhedral::contraction {

/// The best few ways to see `plain` as products of matrices on tensor cores; none unless it is one sum of
/// products of two floating factors. No type is lowered: 16-bit factors are summed in `float`, as they are
/// elsewhere, and `float` ones in `double`.
[[nodiscard]] std::vector<Contraction> on_tensor_cores(const Flow& flow, const Contraction& plain,
                                                       const Target& target);

}  // namespace tc::polyhedral::contraction
