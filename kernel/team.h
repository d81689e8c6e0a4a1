#pragma once

#include <vector>

#include "kernel/emitter.h"

namespace tc::kernel {

/// The threads of a block that differ only in `thread / stride % size`. Both are powers of two, or the team
/// is some whole warps side by side. The block is a whole number of warps and of teams.
struct Team {
  int64_t size = 1;
  int64_t stride = 1;
};

/// Gives every thread the reduction of each value, by its `ops` entry, over the thread's team, in a fixed
/// order. All threads of the block must come here, and in a loop a barrier must come between the visits.
[[nodiscard]] std::vector<Expr> reduce_across(Emitter& emitter, Team team, const std::vector<Op>& ops,
                                              std::vector<Expr> values);

/// The shared memory that `reduce_across` takes in a block of `threads`, for `copies` of each of `values`.
[[nodiscard]] int64_t shared_bytes_to_reduce(Team team, int64_t threads, const std::vector<Expr>& values,
                                             int64_t copies);

}  // namespace tc::kernel
