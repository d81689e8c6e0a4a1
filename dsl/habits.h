#pragma once

#include <string_view>

namespace tc::dsl {

/// The help for a name that other languages have, or for a built-in that is easily misused. Else `otherwise`.
[[nodiscard]] std::string_view help_for_name(std::string_view name, std::string_view otherwise = {});

}  // namespace tc::dsl
