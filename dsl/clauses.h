#pragma once

#include <vector>

#include "dsl/syntax.h"

namespace tc::dsl {

/// The clauses that name a range or a value, each after those that it uses.
struct ClauseOrder {
  std::vector<const syntax::Clause*> used;
  std::vector<const syntax::Clause*> unused;  ///< Values that nothing in the statement depends on.
};

/// Throws `ProgramError` for a name given twice, and for clauses in a circle.
[[nodiscard]] ClauseOrder order_clauses(const syntax::Statement& statement);

}  // namespace tc::dsl
