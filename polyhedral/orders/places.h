#pragma once

#include <vector>

#include "dsl/graph.h"

namespace tc::polyhedral {

/// Statements with plain reductions that do what `statement` does, whose reduction is `argmin` or `argmax`
/// and whose value has a type of its own. `passes` are the indices that stand for loops. They keep its
/// indices' ids.
[[nodiscard]] std::vector<dsl::Statement> find_places(dsl::Graph& graph, const dsl::Statement& statement,
                                                      const std::vector<dsl::Expr>& passes);

}  // namespace tc::polyhedral
