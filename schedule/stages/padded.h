#pragma once

#include "schedule/groups/group.h"
#include "transform/products/product.h"

namespace tc::schedule {

/// Moves the conditions on a whole term into its two factors, as zeros. They are then tested once per element
/// of a factor and not once per term, and the sum is a plain contraction.
[[nodiscard]] OrDeclined<Stage> pad_factors(Context& context, const Stage& stage, const Product& product);

}  // namespace tc::schedule
