#pragma once

#include "dsl/type.h"

namespace tc::api {

/// Whether two views share a byte. Exact, except that it says yes where irregular strides defeat the search.
[[nodiscard]] bool may_overlap(const dsl::TensorView& left, const dsl::TensorView& right);

/// Whether two elements of `view` may be one. Says no for all that slicing and transposing make.
[[nodiscard]] bool may_overlap_itself(const dsl::TensorView& view);

}  // namespace tc::api
