#pragma once

#include <span>

#include "dsl/graph.h"
#include "polyhedral/dataflow/flow.h"

namespace tc::polyhedral {

/// Turns statements that update tensors into stages that define them, for the requested outputs alone.
[[nodiscard]] Flow build_flow(const dsl::Graph& graph, std::span<const dsl::Request> requests);

}  // namespace tc::polyhedral
