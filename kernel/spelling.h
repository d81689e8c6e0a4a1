#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "kernel/terms.h"

namespace tc::kernel {

[[nodiscard]] std::string_view cuda_type(Type type);

/// The text of a constant, or of an `apply` or `linear` node whose operands have these texts.
[[nodiscard]] std::string spell(const Expr& expr, std::vector<std::string> operands);

/// As the row of `op` has it, with no casts.
[[nodiscard]] std::string spell_row(Op op, const std::vector<std::string>& operands);

/// `text`, a value of type `from`, as a `to`.
[[nodiscard]] std::string spell_cast(const std::string& text, Type from, Type to);

}  // namespace tc::kernel
