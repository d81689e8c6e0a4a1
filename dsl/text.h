#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

namespace tc::dsl {

/// The items' texts, as `text_of` gives them, with `separator` between.
template <class Items, class TextOf>
[[nodiscard]] std::string join(const Items& items, std::string_view separator, TextOf text_of) {
  std::string text;
  std::string_view before;
  for (const auto& item : items) {
    text.append(before).append(text_of(item));
    before = separator;
  }
  return text;
}

template <class Items>
[[nodiscard]] std::string join(const Items& items, std::string_view separator) {
  return join(items, separator, [](const auto& item) { return fmt::format("{}", item); });
}

}  // namespace tc::dsl
