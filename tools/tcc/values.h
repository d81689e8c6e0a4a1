#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tc/tc.h"

namespace tc::tcc {

/// The number that all of `text` spells, if a `T` holds it.
template <class T>
[[nodiscard]] std::optional<T> parse_as(std::string_view text) {
  T value{};
  const char* end = text.data() + text.size();
  const std::from_chars_result result = std::from_chars(text.data(), end, value);
  return result.ec == std::errc{} && result.ptr == end ? std::optional(value) : std::nullopt;
}

[[nodiscard]] std::vector<std::string> split(const std::string& text, char separator);

/// From `3`, `-1e-8`, `inf` or `true`.
[[nodiscard]] std::optional<Argument> parse_number(std::string_view text);

struct RandomData {
  std::optional<Type> type;
  Shape shape;
};

/// From `8x32` or `double:8x32`. Throws `ArgumentError` for an unknown type or an extent that overflows.
[[nodiscard]] std::optional<RandomData> parse_shape(const std::string& text);

}  // namespace tc::tcc
