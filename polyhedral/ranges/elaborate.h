#pragma once

#include <string_view>

#include "dsl/graph.h"

namespace tc::dsl {
struct Module;  // dsl/syntax.h
}

namespace tc::polyhedral {

/// Inlines the calls of `definition`, settles its types, shapes and ranges for `signature`, and proves its
/// affine accesses in range. Throws `ProgramError` or `ArgumentError`. Thread-safe.
[[nodiscard]] dsl::Graph elaborate(const dsl::Module& module, std::string_view definition,
                                   const dsl::Signature& signature);

}  // namespace tc::polyhedral
