#pragma once

#include "polyhedral/mapping/mappings.h"

namespace tc::polyhedral {

/// Takes any `Scatter` stage. In strict mode its result does not depend on the order of the points.
[[nodiscard]] Parts map_scatter(Context& context, const Stage& stage);

}  // namespace tc::polyhedral
