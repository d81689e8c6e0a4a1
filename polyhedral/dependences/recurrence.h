#pragma once

#include <optional>
#include <vector>

#include "dsl/graph.h"

namespace tc::polyhedral {

/// The `times` of a statement whose other fields are settled: empty if it reads no element that another of
/// its own points writes, and absent if its points depend on each other in a circle.
[[nodiscard]] std::optional<std::vector<dsl::Expr>> order_recurrence(const dsl::Statement& statement);

/// The same times for the element of the target at `subscripts`. They are affine, or selects between such.
[[nodiscard]] std::optional<std::vector<dsl::Expr>> times_of_element(
    const dsl::Statement& statement, const std::vector<dsl::Expr>& subscripts);

}  // namespace tc::polyhedral
