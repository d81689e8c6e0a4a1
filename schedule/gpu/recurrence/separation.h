#pragma once

#include <optional>
#include <vector>

#include "schedule/groups/terms.h"

namespace tc::schedule {

/// A value as a sum of terms in which rows and columns meet only by a product or a squared difference. With
/// the squares multiplied out, it is a dot product of a row's numbers and a column's.
struct Separation {
  struct Term {
    double weight = 1;  ///< From 2^-16 to 2^16 in size, as is each partial product on the way to it.
    Expr row;           ///< Does not depend on the column. Null in a term of the column alone.
    Expr column;        ///< Does not depend on the row. Null in a term of the row alone.
    /// The term is the weight times `(row - column)^2`, and otherwise times `row * column`.
    bool is_square = false;
  };
  std::vector<Term> terms;
  int depth = 0;  ///< The most operations that lie between a term and the value.

  /// How many terms have both a row and a column.
  [[nodiscard]] int64_t products() const;
};

/// Takes `weight * value` apart, if it is such a sum in `float`. `value` holds no reduction.
[[nodiscard]] std::optional<Separation> separate(const Expr& value, double weight,
                                                 const std::vector<Expr>& rows, const Expr& column);

}  // namespace tc::schedule
