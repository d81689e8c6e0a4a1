#pragma once

#include "schedule/gpu/sweeps/sweep.h"

namespace tc::schedule::sweeps {

/// `host` with the members and the output of `guest` added, if both reduce the same scores over the same
/// columns and one kernel can hold them. `guest` has no mix.
[[nodiscard]] std::optional<Sweep> with_guest(const Sweep& host, Sweep guest, const Target& target);

}  // namespace tc::schedule::sweeps
