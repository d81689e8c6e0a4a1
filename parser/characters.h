#pragma once

#include <string>
#include <string_view>

namespace tc::parser {

/// What stands where the grammar expected something else.
struct Found {
  size_t bytes = 1;
  std::string description;
  std::string help;
};

/// Describes the word or character with which `text`, not empty, starts.
[[nodiscard]] Found describe_found(std::string_view text);

}  // namespace tc::parser
