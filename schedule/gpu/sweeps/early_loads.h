#pragma once

#include "schedule/gpu/sweeps/points.h"

namespace tc::schedule::sweeps {

/// The reads under `roots` whose subscripts are known before any product is.
[[nodiscard]] std::vector<Expr> early_reads(const std::vector<Expr>& roots);

/// What the terms read from global memory arrives while the products run, if there is room for it.
void load_ahead(const TileWalk& walk, const Points& points, const Expr& step);

/// The largest parts of `roots` that read along `span`, and need no score, no total and none of `changing`.
/// None if a thread would have too many values of them.
[[nodiscard]] std::vector<Expr> early_parts(const Points& points, const std::vector<Expr>& roots,
                                            const Span& span, const Variables& changing);

}  // namespace tc::schedule::sweeps
