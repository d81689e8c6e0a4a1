#pragma once

#include "kernel/ir.h"

namespace tc::kernel {

/// Moves floating arithmetic that is the same in all trips of a loop, with the loads that feed it, before the
/// loop. The host's compiler would not move a root, a maximum or a function that branches. Nothing runs that
/// did not run before: a loop that may have no trip gets a test.
[[nodiscard]] ir::Function hoist_loop_invariants(ir::Function function, int lanes);

}  // namespace tc::kernel
