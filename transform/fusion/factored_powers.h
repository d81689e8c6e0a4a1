#pragma once

#include <set>

#include "transform/context.h"

namespace tc::transform {

/// Takes the root, the inverse root or the inverse of a product from tables of its two factors' own, where
/// each factor depends on few of a large stage's indices. That trades a root and a division for three
/// products.
///
/// Legal only for factors that are zero or of moderate size, and not negative under a root: nothing then
/// overflows or underflows either way, and the error stays within that of a root and a division of 2 ulp. The
/// tables hold NaN for any other factor, and such elements are computed as they were written.
///
/// By default it serves only the `streamed` stages, and `double` on a GPU: all else waits for memory, not for
/// arithmetic.
void factor_powers(Context& context, const std::set<TensorId>& streamed);

}  // namespace tc::transform
