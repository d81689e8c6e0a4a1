#include "dsl/diagnostics.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "dsl/text.h"
#include "dsl/utf8.h"

namespace tc::dsl {
namespace {

/// `text` with one printable character for each of its own, so that a terminal shows it as it is.
std::string printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const std::optional<Character> next = first_character(text);
    const size_t bytes = next ? next->bytes : 1;
    if (!next) {
      shown += '?';
    } else if (next->code < U' ' || (next->code >= 0x7F && next->code < 0xA0)) {
      shown += ' ';
    } else {
      shown += text.substr(0, bytes);
    }
    text.remove_prefix(bytes);
  }
  return shown;
}

size_t width_of(std::string_view text) {
  return text.size() - static_cast<size_t>(std::ranges::count_if(text, is_continuation_byte));
}

char lower_case(char letter) {
  return letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
}

/// The edits that turn `a` into `b`, case aside. Swapping two neighbours is one edit.
size_t edit_distance(std::string_view a, std::string_view b) {
  const auto match = [&](size_t i, size_t j) { return lower_case(a[i - 1]) == lower_case(b[j - 1]); };
  std::vector<size_t> before_last;
  std::vector<size_t> last(b.size() + 1);
  std::iota(last.begin(), last.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    std::vector<size_t> row(b.size() + 1, i);
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({last[j] + 1, row[j - 1] + 1, last[j - 1] + (match(i, j) ? 0 : 1)});
      if (i > 1 && j > 1 && match(i, j - 1) && match(i - 1, j))
        row[j] = std::min(row[j], before_last[j - 2] + 1);
    }
    before_last = std::exchange(last, std::move(row));
  }
  return last.back();
}

}  // namespace

std::string mark(const Span& span, std::string_view label, std::string_view message) {
  constexpr size_t kMargin = 100;  // Bytes shown on each side of the place, in a long line.
  const std::string_view text = span.source->text();
  const size_t line_start = span.source->line_start(span.begin);
  const size_t line_end = std::min(text.find_first_of("\r\n", span.begin), text.size());
  const size_t first = span.begin - std::min(span.begin - line_start, kMargin);
  const size_t last = std::min(line_end, span.begin + kMargin);
  const size_t marked_end = std::clamp(span.end, span.begin, last);

  const std::string before =
      (first > line_start ? "..." : "") + printable(text.substr(first, span.begin - first));
  const std::string marked = printable(text.substr(span.begin, marked_end - span.begin));
  const std::string after =
      printable(text.substr(marked_end, last - marked_end)) + (last < line_end ? "..." : "");
  return fmt::format("{}: {}: {}\n  {}{}{}\n  {}^{}", span.place(), label, message, before, marked, after,
                     std::string(width_of(before), ' '),
                     std::string(std::max<size_t>(width_of(marked), 1) - 1, '~'));
}

void fail(const Span& span, std::string_view message, std::string_view help) {
  throw ProgramError(mark(span, "error", message) + (help.empty() ? "" : fmt::format("\nhelp: {}", help)));
}

void fail_in_call(const ProgramError& error, const Span& call) {
  constexpr int kMostLines = 20;  // Room for a handful of calls.
  const std::string_view message = error.what();
  if (std::ranges::count(message, '\n') > kMostLines) throw error;
  throw ProgramError(fmt::format("{}\n{}", message, mark(call, "note", "in this call")));
}

std::string quote(const Span& span) {
  constexpr size_t kLongest = 80;
  std::string text = printable(span.text().substr(0, kLongest));
  text.erase(std::unique(text.begin(), text.end(), [](char a, char b) { return a == ' ' && b == ' '; }),
             text.end());
  return fmt::format("`{}{}`", text, span.text().size() > kLongest ? "..." : "");
}

std::string suggest(std::string_view name, const std::vector<std::string_view>& candidates,
                    std::string_view otherwise) {
  constexpr size_t kLongest = 64;
  std::string suggestion(otherwise);
  size_t too_far = (name.size() + 1) / 3 + 1;
  for (const std::string_view candidate : candidates) {
    if (candidate == name || std::max(name.size(), candidate.size()) > kLongest) continue;
    if (const size_t distance = edit_distance(name, candidate); distance < too_far) {
      too_far = distance;
      suggestion = fmt::format("did you mean `{}`?", candidate);
    }
  }
  return suggestion;
}

std::string count_of(size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace tc::dsl
