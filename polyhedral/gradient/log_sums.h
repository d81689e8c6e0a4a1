#pragma once

#include "polyhedral/gradient/versions.h"

namespace tc::polyhedral {

/// Turns `exp(x - (top + log(sum)))` into `exp(x - top) / sum`, where `x` is one of the terms of the
/// maximum `top`, and that power one of those of `sum`, which so neither overflows nor underflows. The
/// gradients by the power and by the sum then share one exponential, as a softmax's do. The parts of the
/// exponent may have tensors of their own.
[[nodiscard]] Expr without_log_sums(const Writer& writer, const Versions& versions, const Expr& value);

}  // namespace tc::polyhedral
