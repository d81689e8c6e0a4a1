#pragma once

#include <string>
#include <vector>

#include "dsl/algebra/tuples.h"
#include "schedule/groups/group.h"

// Blocks share a reduction by each storing the result of a piece of it. A later launch merges those, in a
// fixed order.
namespace tc::schedule {

struct Pieces {
  /// Per member of the reduction, a new temporary: the piece, and then the stage's subscripts.
  std::vector<TensorId> tensors;
  Tuple totals;  ///< Stand for the members.
};

/// Makes room for `count` pieces of a free reduction of `stage`. The caller stores them.
[[nodiscard]] Pieces make_pieces(Context& context, const Stage& stage, const std::string& role,
                                 const std::vector<Member>& members, const Extent& count);

struct SplitReduction {
  std::vector<Stage> stages;  ///< They store the pieces.
  Tuple totals;
};

/// Cuts `reduction` into about `count` pieces along one of its variables.
[[nodiscard]] SplitReduction split_reduction(Context& context, const Stage& stage, const std::string& role,
                                             const Expr& reduction, int64_t count);
/// Gives each value of its `variable` a piece.
[[nodiscard]] SplitReduction split_along(Context& context, const Stage& stage, const std::string& role,
                                         const Expr& reduction, const Expr& variable);

}  // namespace tc::schedule
