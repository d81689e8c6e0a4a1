#pragma once

#include <optional>
#include <vector>

#include "dsl/graph.h"

namespace tc::polyhedral {

/// The `times` of a statement whose other fields are settled: empty if it reads no element that another of
/// its own points writes, and absent if its points depend on each other in a circle.
[[nodiscard]] std::optional<std::vector<dsl::Expr>> order_recurrence(const dsl::Statement& statement);

}  // namespace tc::polyhedral
