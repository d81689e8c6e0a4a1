#pragma once

#include <functional>
#include <vector>

#include "polyhedral/ir.h"

namespace tc::polyhedral {

/// Gives the replacement of a node, or null to leave it.
using Rule = std::function<Expr(const Expr&)>;

/// Applies `rule` once to each distinct node, after its operands, and keeps the normal form.
[[nodiscard]] Expr rewrite(const Expr& expr, const Rule& rule);
/// Replaces the outermost nodes for which `rule` has a replacement, and keeps the normal form.
[[nodiscard]] Expr replace(const Expr& expr, const Rule& rule);

/// Replaces all `variables` at once by their `values`. Reductions rename what they bind where they must.
[[nodiscard]] Expr substitute(const Expr& expr, const std::vector<Expr>& variables,
                              const std::vector<Expr>& values);

/// An id above that of every variable in `roots`, free or bound.
[[nodiscard]] int unused_variable_id(const std::vector<Expr>& roots);

/// The variables that a `reduce` node binds.
[[nodiscard]] std::vector<Expr> bound_variables(const Expr& reduction);
/// The sizes of the variables' ranges.
[[nodiscard]] Shape extents_of(const std::vector<Expr>& variables);

}  // namespace tc::polyhedral
