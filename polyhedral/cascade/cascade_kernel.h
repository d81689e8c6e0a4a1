#pragma once

#include "polyhedral/cascade/blocking.h"
#include "polyhedral/codegen/part.h"

namespace tc::polyhedral::cascade {

/// `written` is as for `map_cascade`. Leaves `description` and `scopes` to the caller.
[[nodiscard]] Part write_cascade(const Flow& flow, const Cascade& cascade, const Blocking& blocking,
                                 const Stage* written);

}  // namespace tc::polyhedral::cascade
