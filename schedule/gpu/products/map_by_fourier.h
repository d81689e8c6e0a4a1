#pragma once

#include "schedule/groups/group.h"
#include "transform/products/product.h"

namespace tc::schedule {

/// Takes a convolution with a large window through cuFFT: pads, transforms, multiplies, and transforms back.
[[nodiscard]] Mapped map_by_fourier(Context& context, const Stage& stage, const Product& product);

/// About how long that takes. Infinite where it declines at once.
[[nodiscard]] double fourier_us(const Product& product, const Target& target);

}  // namespace tc::schedule
