#pragma once

#include <span>

#include "polyhedral/loops/phases.h"
#include "schedule/lower.h"

namespace tc::schedule {

/// Lowers each phase by itself, and joins their plans in one, whose chunk loops include the program's loops.
[[nodiscard]] Plan lower(const polyhedral::Phases& phases, std::span<const Layout> layouts,
                         const Target& target, const Options& options, Trace* trace = nullptr);

}  // namespace tc::schedule
