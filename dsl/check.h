#pragma once

#include "dsl/syntax.h"

namespace tc::dsl {

/// Makes the checks that need no call, on every definition of `module`. Throws `ProgramError`.
void check(const Module& module);

}  // namespace tc::dsl
