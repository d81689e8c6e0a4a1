#pragma once

#include "schedule/gpu/sweeps/sweep.h"

namespace tc::schedule::sweeps {

/// `host` with the members and the outputs of `guest` added, if both have the same scores and the same axes,
/// and one kernel can hold them. A mix of `guest` must be that of `host`.
[[nodiscard]] std::optional<Sweep> with_guest(const Sweep& host, Sweep guest, const Target& target);

}  // namespace tc::schedule::sweeps
