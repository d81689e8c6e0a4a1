#pragma once

#include <optional>

#include "schedule/gpu/sweeps/sweep.h"

namespace tc::schedule::sweeps {

/// `value` with the temporaries inlined that nothing else reads, and that are maps of anything but a product.
[[nodiscard]] Expr with_own_sources(const Flow& flow, const Expr& value);

/// `sweep` with its threads computing the left factors that would otherwise be stored first, if it has such.
[[nodiscard]] std::optional<Sweep> with_prologue(const Flow& flow, Sweep sweep);

}  // namespace tc::schedule::sweeps
