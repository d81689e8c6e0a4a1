#pragma once

#include "polyhedral/dataflow/flow.h"

namespace tc::polyhedral {

/// Drops the stages that only copy a whole tensor, and those that no output or check needs. The stage that
/// defines a temporary takes over the output that copies it, where that narrows no value that is read.
[[nodiscard]] Flow prune(Flow flow);

}  // namespace tc::polyhedral
