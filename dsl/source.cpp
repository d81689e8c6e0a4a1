#include "dsl/source.h"

#include <algorithm>

#include "dsl/text.h"

namespace tc::dsl {

Source::Source(std::string text, std::string file)
    : text_(std::move(text)), file_(std::move(file)), line_starts_{0} {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text_.starts_with(kByteOrderMark)) text_.erase(0, kByteOrderMark.size());
  for (size_t offset = 0; offset < text_.size(); ++offset) {
    const char byte = text_[offset];
    if (byte == '\n' || (byte == '\r' && text_[offset + 1] != '\n')) line_starts_.push_back(offset + 1);
    if (is_continuation_byte(byte)) continuations_.push_back(offset);
  }
}

size_t Source::line_start(size_t offset) const {
  return *(std::ranges::upper_bound(line_starts_, offset) - 1);
}

std::string Source::place_of(size_t offset) const {
  const auto line = std::ranges::upper_bound(line_starts_, offset) - line_starts_.begin();
  const size_t start = line_start(offset);
  const auto skipped =
      std::ranges::lower_bound(continuations_, offset) - std::ranges::lower_bound(continuations_, start);
  return fmt::format("{}:{}:{}", file_, line, offset - start - static_cast<size_t>(skipped) + 1);
}

}  // namespace tc::dsl
