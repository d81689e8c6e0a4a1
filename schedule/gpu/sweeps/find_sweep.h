#pragma once

#include "schedule/gpu/sweeps/sweep.h"

namespace tc::schedule::sweeps {

/// `stage` has inlined all that is to stay on chip.
[[nodiscard]] OrDeclined<Sweep> find_sweep(const Flow& flow, const Stage& stage);
/// The same, for a sweep that stores a function of its scores, even if that takes more leads.
[[nodiscard]] std::optional<Sweep> find_storing_sweep(const Flow& flow, const Stage& stage);

}  // namespace tc::schedule::sweeps
