#pragma once

#include "polyhedral/mapping/mappings.h"
#include "polyhedral/products/product.h"

namespace tc::polyhedral::products {

/// Hands `product` to cuBLASLt, with generated kernels for what comes before and after it.
[[nodiscard]] Parts map_matrix_product(Context& context, const Stage& stage, const Product& product);

}  // namespace tc::polyhedral::products
