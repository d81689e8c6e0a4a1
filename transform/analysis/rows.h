#pragma once

#include "transform/context.h"

namespace tc::transform {

/// Whether the device would stand mostly idle if no reduction of `stage` were split over blocks. None can be
/// in a kernel that goes on to use its result for the same row.
[[nodiscard]] bool has_too_few_rows(const Context& context, const Stage& stage);

/// The variable along which a long `reduction` reads short runs, if those of neighbouring
/// results lie between them, as in a group norm with its channels last. Else null.
[[nodiscard]] Expr interleaved_variable(const Flow& flow, const Expr& reduction);

}  // namespace tc::transform
