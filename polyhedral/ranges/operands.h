#pragma once

#include <vector>

#include "dsl/graph.h"

namespace tc::polyhedral {

/// Casts the computed operands of matrix products to their statement's `narrow_type`, as the language's
/// numerics ask: to `bfloat16` always, and to `half` if `statements` prove that the operand cannot overflow.
void round_operands(const dsl::Graph& graph, std::vector<dsl::Statement>& statements);

}  // namespace tc::polyhedral
