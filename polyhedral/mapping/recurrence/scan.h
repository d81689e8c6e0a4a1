#pragma once

#include "polyhedral/mapping/mappings.h"
#include "polyhedral/mapping/recurrence/chain.h"

namespace tc::polyhedral {

/// Cuts the lanes of an associative chain into runs that threads take at once. Each thread sums up its run,
/// learns from the others what state enters it, and then repeats it with the chain's own arithmetic.
/// Declines any other chain, and one whose lanes alone keep the device busy.
[[nodiscard]] Parts map_scan(Context& context, const Chain& chain);

}  // namespace tc::polyhedral
