#pragma once

#include "transform/terms.h"

// A temporary whose rows are not whole vectors may have room after each for the rest of one. Nothing reads
// that room, and its stage may store anything there.
namespace tc::transform {

/// Its rows then start at multiples of 64 elements.
void pad_rows(Tensor& temporary);
[[nodiscard]] bool has_padded_rows(const Tensor& tensor);

}  // namespace tc::transform
