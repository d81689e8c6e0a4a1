#pragma once

#include <vector>

#include "polyhedral/codegen/part.h"
#include "polyhedral/dataflow/flow.h"

namespace tc::polyhedral {

/// One kernel whose blocks run `parts`, one run of blocks after another. Its parameters are each part's
/// parameters in turn, and then the fault record if any part reports.
[[nodiscard]] Kernel write_kernel(const Flow& flow, const std::vector<Part>& parts);

}  // namespace tc::polyhedral
