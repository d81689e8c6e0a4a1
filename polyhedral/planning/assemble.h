#pragma once

#include <vector>

#include "polyhedral/codegen/part.h"
#include "polyhedral/context.h"

namespace tc::polyhedral {

/// The plan that runs `parts`, which are in an order in which they can run.
[[nodiscard]] Plan assemble(Context& context, std::vector<Part> parts);

}  // namespace tc::polyhedral
