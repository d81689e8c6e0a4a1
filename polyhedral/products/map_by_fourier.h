#pragma once

#include "polyhedral/mapping/mappings.h"
#include "polyhedral/products/product.h"

namespace tc::polyhedral::products {

/// Takes a convolution with a large window through cuFFT: pads, transforms, multiplies, and transforms back.
[[nodiscard]] Parts map_by_fourier(Context& context, const Stage& stage, const Product& product);

}  // namespace tc::polyhedral::products
