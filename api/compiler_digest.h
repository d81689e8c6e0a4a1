#pragma once

#include <string_view>

namespace tc::api {

/// Changes with any code that bears on a plan.
[[nodiscard]] std::string_view compiler_digest();

}  // namespace tc::api
