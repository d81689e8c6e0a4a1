#pragma once

#include <memory>

namespace tc::dsl {
struct Module;  // dsl/syntax.h
}

namespace tc::kernels_library {

/// The definitions of all `.tc` files in this folder, parsed on first use.
[[nodiscard]] const std::shared_ptr<const dsl::Module>& module();

}  // namespace tc::kernels_library
