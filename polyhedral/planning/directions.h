#pragma once

#include <vector>

#include "polyhedral/codegen/part.h"
#include "polyhedral/context.h"

namespace tc::polyhedral {

/// Has a part that goes over a large tensor again start where the part before it ended, which is still in the
/// cache.
void alternate_directions(Context& context, std::vector<Part>& parts);

}  // namespace tc::polyhedral
