#pragma once

#include <vector>

#include "transform/terms.h"

// A short reduction may read its terms through a window that *slides* along an index, as in `A(n+w,d)`. A
// thread that takes several neighbouring values of that index then computes each term once for all its
// windows.
namespace tc::transform {

/// So many neighbours go to one thread where the terms are costly.
inline constexpr int64_t kSlidingTile = 8;

/// The index of `stage` along which `read` slides, or null. The stage has no other reductions than such
/// windows, and the index is long and not its last, which the threads of a warp take.
[[nodiscard]] Expr sliding_index(const Stage& stage, const Expr& read);
/// The same for some read of a window whose terms are costly, if all `stages` have only windows.
[[nodiscard]] Expr costly_sliding_index(const std::vector<Stage>& stages);

}  // namespace tc::transform
