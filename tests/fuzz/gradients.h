#pragma once

#include <optional>
#include <string>

#include "tests/fuzz/trial.h"

namespace tc::fuzz {

/// Takes `sample` in `double`, on data without ties. On the interpreter, its first and second derivatives in
/// both modes must match finite differences. Then its gradient is tried like any other program.
[[nodiscard]] std::optional<std::string> fault_in_gradients(const Sample& sample, const Bench& bench);

}  // namespace tc::fuzz
