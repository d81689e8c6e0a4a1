#pragma once

#include "polyhedral/mapping/mappings.h"

namespace tc::polyhedral {

/// Takes any `Recurrence` stage: as a scan, else as chains, else as a wavefront.
[[nodiscard]] Parts map_recurrence(Context& context, const Stage& stage);

}  // namespace tc::polyhedral
