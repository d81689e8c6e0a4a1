#pragma once

#include <vector>

#include "schedule/assembly/account.h"
#include "schedule/groups/group.h"
#include "transform/memory/memory.h"

namespace tc::schedule {

/// Adds to `plan` the steps that run `parts`, which are those of one of the sections of `sequence`, in an
/// order in which they can run. Throws `DeviceError` if their temporaries exceed the device's memory.
/// `account` may be null.
void assemble(Context& context, std::vector<Part> parts, const Sequence& sequence, Plan& plan,
              Account* account);

}  // namespace tc::schedule
