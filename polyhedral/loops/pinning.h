#pragma once

#include <vector>

#include "dsl/graph.h"
#include "dsl/source.h"

namespace tc::polyhedral {

/// The variable of a loop. A statement's ranges are inferred and proven with it as an index.
struct Pass {
  dsl::Expr index;
  dsl::Expr value;  ///< In the pass that is running.
};

/// The statements that do what `statement` does at the points of the running passes. They read the loops'
/// counters in place of those indices. Its `times` say only whether it is a recurrence within a pass.
///
/// A subscript with a counter is not affine. So where such subscripts pick a row of the target, the statement
/// works on a tensor of its own, which is then stored in that row. Throws `ProgramError` at `span` for the
/// few statements that cannot be written so.
[[nodiscard]] std::vector<dsl::Statement> pin(dsl::Graph& graph, dsl::Statement statement,
                                              const std::vector<Pass>& passes, const dsl::Span& span);

}  // namespace tc::polyhedral
