#pragma once

#include <vector>

#include "schedule/cpu/nest.h"

namespace tc::schedule::cpu {

/// The nests that compute `groups`, in order, each with its register tile. A long reduction gets a nest of
/// its own unless little surrounds it, and so do its pieces and its operands' tables.
[[nodiscard]] std::vector<Nest> nests_of(Context& context, const std::vector<Group>& groups);

}  // namespace tc::schedule::cpu
