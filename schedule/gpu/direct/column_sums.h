#pragma once

#include <map>
#include <vector>

#include "schedule/groups/group.h"

// A *column sum* adds up over the rows of a larger stage what that stage loads or computes anyway, as the
// gradient of a norm's gain does beside that of its input. The larger stage's threads keep running sums of
// their own columns while they go from row to row, and store those as pieces.
namespace tc::schedule {

struct ColumnSum {
  struct Term {
    Expr value;                    ///< In terms of the host's indices.
    std::vector<Expr> subscripts;  ///< Of the element of `stage` that it adds to, in terms of those below.
  };

  Stage stage;
  Expr reduction;
  /// The host's indices that are not summed over. The heads tell its rows apart, as in a norm of each head,
  /// or one whose gain differs for each item of a batch.
  std::vector<Expr> heads;
  std::vector<Expr> columns;
  std::vector<Term> terms;  ///< Several where the stage has a few elements for each column, as a filter has.
};

using ColumnSums = std::vector<ColumnSum>;

/// Takes such sums out of `groups`, and gives them by the first tensor of their host.
[[nodiscard]] std::map<TensorId, ColumnSums> take_column_sums(Context& context, std::vector<Group>& groups);

}  // namespace tc::schedule
