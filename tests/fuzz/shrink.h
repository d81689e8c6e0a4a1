#pragma once

#include <functional>

#include "tests/fuzz/dice.h"

namespace tc::fuzz {

/// Simpler rolls that still fail, as far as `attempts` calls of `fails` find them.
[[nodiscard]] Rolls shrink(Rolls rolls, const std::function<bool(const Rolls&)>& fails, int attempts);

}  // namespace tc::fuzz
