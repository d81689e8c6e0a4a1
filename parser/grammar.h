#pragma once

#include <vector>

#include "dsl/syntax.h"

namespace tc::parser {

/// Throws `ProgramError` at the first place where `source` leaves the grammar.
[[nodiscard]] std::vector<dsl::syntax::Definition> parse_definitions(const dsl::Source& source);

}  // namespace tc::parser
