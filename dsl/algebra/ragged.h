#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "dsl/algebra/terms.h"

// A *ragged* reduction runs from 0 to an end that comes from data. Its variable has a range that is long
// enough for any end, and its body is masked by `Op::is_before`. That is all that it means, but a loop should
// stop at the end.
namespace tc::algebra {

/// `op` of `term` for the values of `variable`, whose range starts at 0, that are below `end`. Heuristics
/// take the end to be `typical`.
[[nodiscard]] Expr reduce_ragged(Op op, const Expr& variable, const Expr& end, int64_t typical,
                                 const Expr& term);

/// The typical end of a reduction by `op` of `body`, if it is ragged.
[[nodiscard]] std::optional<int64_t> typical_end(Op op, const Expr& body);
[[nodiscard]] bool has_ragged_reduction(const Expr& expr);

/// A value of `variable` from which on `body` is the identity of `op`, whatever the `others` are. It uses
/// none of them. Null if the body is not that of a ragged reduction.
[[nodiscard]] Expr end_of(Op op, const Expr& body, const Expr& variable, const std::vector<Expr>& others);

}  // namespace tc::algebra
