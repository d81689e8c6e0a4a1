#pragma once

#include <functional>
#include <vector>

#include "kernel/emitter.h"
#include "schedule/groups/terms.h"

// A *mark* is a bit that says that a key may be among the least of its row.
namespace tc::schedule {

inline constexpr int64_t kMarks = 32;  ///< The bits of a word.

/// A `uint32`.
[[nodiscard]] Expr word(const Expr& number);
[[nodiscard]] Expr word(int64_t number);

/// Calls `body` with the place of each set bit of the registers `marks`, which have `count` in all and end as
/// 0. The threads of a warp take their own bits at the same time.
void for_each_mark(Emitter& emitter, const std::vector<Expr>& marks, int64_t count,
                   const std::function<void(const Expr&)>& body);

}  // namespace tc::schedule
