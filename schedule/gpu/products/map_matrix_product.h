#pragma once

#include <set>

#include "schedule/groups/group.h"
#include "transform/products/product.h"

namespace tc::schedule {

/// Hands `product` to cuBLASLt, with generated kernels for what comes before and after it.
[[nodiscard]] Mapped map_matrix_product(Context& context, const Stage& stage, const Product& product);

/// The deep products of 8-bit factors. Only the library has tensor cores for them, so no sweep should take
/// them.
[[nodiscard]] std::set<TensorId> eight_bit_products(const Context& context);

}  // namespace tc::schedule
