#pragma once

#include <bit>
#include <optional>
#include <string_view>

#include "dsl/source.h"

namespace tc::dsl {

struct Character {
  char32_t code = 0;
  size_t bytes = 1;
};

/// Absent if `text`, which is not empty, does not start with well-formed UTF-8.
[[nodiscard]] inline std::optional<Character> first_character(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  const auto bytes = static_cast<size_t>(std::countl_one(lead));
  if (bytes == 0) return Character{lead, 1};
  if (bytes == 1 || bytes > 4 || bytes > text.size()) return std::nullopt;
  char32_t code = lead & (0x7FU >> bytes);
  for (const char byte : text.substr(1, bytes - 1)) {
    if (!is_continuation_byte(byte)) return std::nullopt;
    code = code << 6 | (byte & 0x3FU);
  }
  const char32_t least = bytes == 2 ? 0x80 : bytes == 3 ? 0x800 : 0x10000;
  if (code < least || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000)) return std::nullopt;
  return Character{code, bytes};
}

}  // namespace tc::dsl
