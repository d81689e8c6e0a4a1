#pragma once

#include <set>

#include "schedule/groups/group.h"

// The back end of the `cpu` device. Stages become loop nests (nest.h), each with a register tile; nests that
// feed each other are fused into tasks (tasks.h), which the pool's threads take.
namespace tc::schedule::cpu {

/// The tensors that inlining should leave alone: a task keeps them in the cache for less than it would cost
/// to compute them again, or across the lanes of their readers.
[[nodiscard]] std::set<TensorId> better_kept(const Flow& flow);

/// The tensors whose reductions run over so little that a second pass finds it in the cache, unless an
/// option asks for one pass.
[[nodiscard]] std::set<TensorId> with_cached_rows(const Context& context);

[[nodiscard]] Parts map_for_cpu(Context& context);

}  // namespace tc::schedule::cpu
