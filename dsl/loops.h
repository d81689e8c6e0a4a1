#pragma once

#include <span>
#include <vector>

#include "dsl/graph.h"

// The loops of a graph, which are runs of statements.
namespace tc::dsl {

/// The number of the pass that is running, with its bounds.
[[nodiscard]] Expr pass_of(const Loop& loop);

/// How many of `statements`, from the first, share its loop at `depth`. It must have one.
[[nodiscard]] size_t loop_length(std::span<const Statement> statements, size_t depth = 0);

/// The position of the first statement of the outermost loop around the one at `position`, or else
/// `position`.
[[nodiscard]] size_t start_of_loop(std::span<const Statement> statements, size_t position);

/// Puts `loops` around `statements`, and around the loops that they have.
void put_in_loops(std::span<Statement> statements, const std::vector<Loop>& loops);

/// Lets `statements`, which count on the tensors that they write starting as zeros, run more than once.
void reset_each_pass(const Graph& graph, std::vector<Statement>& statements);

}  // namespace tc::dsl
