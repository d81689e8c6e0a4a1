#pragma once

#include "dsl/scope.h"

namespace tc::dsl {

/// Resolves, types and checks a statement that is not a call, and records its write in `scope`.
[[nodiscard]] typed::Step type_assignment(const syntax::Statement& statement, Scope& scope);

/// Throws the `ProgramError` for an index that is not reduced, and whose bounds come from a tensor.
[[noreturn]] void refuse_ragged(const syntax::Name& index);

}  // namespace tc::dsl
