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

/// Describes the word or character with which `text`, not empty, starts. `previous` is the token before it,
/// and `expected` what the grammar wanted.
[[nodiscard]] Found describe_found(std::string_view text, std::string_view previous,
                                   std::string_view expected);

/// For a word of another language, or a misspelt `where`, that stands between statements. May be empty.
[[nodiscard]] std::string help_for_stray_word(std::string_view word);

}  // namespace tc::parser
