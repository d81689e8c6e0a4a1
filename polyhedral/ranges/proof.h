#pragma once

#include "polyhedral/ranges/draft.h"

namespace tc::polyhedral {

/// The statement that `draft` stands for, once its ranges and all shapes are settled: each `pad` has become
/// a select, and each access is proven in range or marked as checked. Its `times` are left empty.
/// Throws `ProgramError` for an affine access out of range, and for a target that `=` writes twice.
[[nodiscard]] dsl::Statement prove_statement(const Draft& draft, Elaboration& elaboration);

}  // namespace tc::polyhedral
