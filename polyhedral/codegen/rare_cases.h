#pragma once

#include "polyhedral/ir.h"

namespace tc::polyhedral {

/// `select(condition, usual, rare)`, where the emitter may branch around `rare` since it is hardly ever
/// chosen.
[[nodiscard]] Expr unless_rare(const Expr& condition, const Expr& usual, const Expr& rare);
/// Whether `unless_rare` made this very node.
[[nodiscard]] bool has_rare_case(const Expr& expr);

}  // namespace tc::polyhedral
