#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tc::dsl {

/// A program's text, without its byte-order mark.
class Source {
 public:
  Source(std::string text, std::string file);

  [[nodiscard]] const std::string& text() const { return text_; }
  /// `FILE:LINE:COLUMN` of the byte at `offset`. Columns count characters.
  [[nodiscard]] std::string place_of(size_t offset) const;
  /// The offset of the first byte of the line that holds `offset`.
  [[nodiscard]] size_t line_start(size_t offset) const;

 private:
  std::string text_;
  std::string file_;
  std::vector<size_t> line_starts_;
  std::vector<size_t> continuations_;  ///< Offsets of the bytes that start no character.
};

/// The bytes from `begin` up to `end` of a source that a `Module` keeps alive.
struct Span {
  const Source* source = nullptr;
  size_t begin = 0;
  size_t end = 0;

  [[nodiscard]] std::string_view text() const {
    return std::string_view(source->text()).substr(begin, end - begin);
  }
  [[nodiscard]] std::string place() const { return source->place_of(begin); }
};

[[nodiscard]] constexpr bool is_continuation_byte(char byte) { return (byte & 0xC0) == 0x80; }

}  // namespace tc::dsl
