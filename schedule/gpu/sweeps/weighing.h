#pragma once

#include "schedule/gpu/sweeps/cone.h"

namespace tc::schedule::sweeps {

/// Picks whether `cone` becomes a sweep, and whether that has a prologue. Gives why not, or nothing.
[[nodiscard]] std::optional<Declined> weigh(Context& context, Cone& cone);

}  // namespace tc::schedule::sweeps
