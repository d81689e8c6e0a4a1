#pragma once

#include <optional>
#include <string>

#include "tc/tensor.h"
#include "tests/fuzz/sample.h"

namespace tc::fuzz {

/// The random data that `operand` lies in, on the host.
[[nodiscard]] Tensor buffer_for(const Operand& operand, Type type, uint64_t seed);
[[nodiscard]] Tensor view_of(const Operand& operand, const Tensor& buffer);

/// The first element in which two buffers differ by more than `tolerance`. That also finds a stray store
/// into the gaps of a view.
[[nodiscard]] std::optional<std::string> difference(const Tensor& actual, const Tensor& expected,
                                                    double tolerance);

}  // namespace tc::fuzz
