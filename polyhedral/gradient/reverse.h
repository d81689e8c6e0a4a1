#pragma once

#include <vector>

#include "polyhedral/gradient/versions.h"

namespace tc::polyhedral {

/// The gradient by a result.
struct Seed {
  TensorId tensor = 0;
  Expr value;             ///< Of the tensor's type, in terms of its `element_variables`.
  bool has_gaps = false;  ///< See polyhedral/gradient/gaps.h.
};

/// What the gradients of `reverse` are for. Those that are only transposed need no test of their values.
enum class Use : uint8_t { as_values, as_linear_map };

/// Writes the statements that carry `seeds` back through `versions`, and gives a new tensor with the gradient
/// by each of `inputs`, which no version writes. They are statements like any other, which can be
/// differentiated in turn. Some of them may not be needed.
[[nodiscard]] std::vector<TensorId> reverse(Writer& writer, const Versions& versions,
                                            const std::vector<Seed>& seeds,
                                            const std::vector<TensorId>& inputs, Use use = Use::as_values);

}  // namespace tc::polyhedral
