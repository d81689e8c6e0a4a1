#pragma once

#include "dsl/scope.h"

namespace tc::dsl {

/// Resolves, types and checks a statement that is not a call, and records its write in `scope`.
[[nodiscard]] typed::Step type_assignment(const syntax::Statement& statement, Scope& scope);

}  // namespace tc::dsl
