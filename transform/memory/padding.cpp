#include "transform/memory/padding.h"

namespace tc::transform {
namespace {

/// Of 16-bit elements, rows then start at the start of a line.
Extents padded_strides(Extents shape) {
  constexpr int64_t kUnit = 64;
  shape.back() = dsl::round_up(shape.back(), kUnit);
  return dense_strides(shape);
}

}  // namespace

void pad_rows(Tensor& temporary) { temporary.strides = padded_strides(temporary.shape); }

bool has_padded_rows(const Tensor& tensor) {
  return !tensor.slot && !tensor.home && tensor.shape.size() > 1 &&
         tensor.strides != dense_strides(tensor.shape) && tensor.strides == padded_strides(tensor.shape);
}

}  // namespace tc::transform
