#include "parser/characters.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

#include "dsl/diagnostics.h"
#include "dsl/utf8.h"

namespace tc::parser {
namespace {

/// A character that comes with text pasted from a paper or a web page.
struct Lookalike {
  char32_t code;
  std::string_view name;
  std::string_view help;
};

constexpr std::string_view kSpace = "type a plain space";
constexpr std::string_view kDelete = "delete it";
constexpr std::string_view kMinus = "type `-`";
constexpr std::string_view kTimes = "type `*`";

constexpr auto kLookalikes = std::to_array<Lookalike>({
    {0x00A0, "a non-breaking space", kSpace},
    {0x00AC, "a not sign", "type `!`"},
    {0x00AD, "a soft hyphen", kDelete},
    {0x00B2, "a superscript two", "type `** 2`"},
    {0x00B7, "a middle dot", kTimes},
    {0x00D7, "a multiplication sign", kTimes},
    {0x00F7, "a division sign", "type `/`"},
    {0x03C0, "the Greek letter pi", "type `pi`"},
    {0x2002, "an en space", kSpace},
    {0x2003, "an em space", kSpace},
    {0x2009, "a thin space", kSpace},
    {0x200B, "a zero-width space", kDelete},
    {0x2010, "a Unicode hyphen", kMinus},
    {0x2011, "a non-breaking hyphen", kMinus},
    {0x2013, "an en dash", kMinus},
    {0x2014, "an em dash", kMinus},
    {0x2026, "an ellipsis", "type `...`"},
    {0x202F, "a narrow non-breaking space", kSpace},
    {0x2192, "an arrow", "type `->`"},
    {0x2208, "an element-of sign", "type `in`"},
    {0x2211, "a summation sign", "sum with `+=!`"},
    {0x2212, "a Unicode minus sign", kMinus},
    {0x2217, "an asterisk operator", kTimes},
    {0x221A, "a square root sign", "type `sqrt(x)`"},
    {0x221E, "an infinity sign", "type `INFINITY`"},
    {0x2260, "a not-equal sign", "type `!=`"},
    {0x2264, "a less-or-equal sign", "type `<=`"},
    {0x2265, "a greater-or-equal sign", "type `>=`"},
    {0x22C5, "a dot operator", kTimes},
    {0x3000, "an ideographic space", kSpace},
    {0xFEFF, "a byte-order mark", kDelete},
    {0xFF08, "a full-width parenthesis", "type `(`"},
    {0xFF09, "a full-width parenthesis", "type `)`"},
    {0xFF0C, "a full-width comma", "type `,`"},
});

/// A habit from another language.
struct Habit {
  std::string_view text;
  std::string_view help;
  std::string_view previous = {};  ///< The token that must come before, if any.
  std::string_view expected = {};  ///< How what the grammar wanted must start.
};

constexpr std::string_view kNot = "the operator for \"not\" is `!`";
constexpr std::string_view kSlice =
    "there are no slices: use an index, and give its range, as in `X(i,j) where j in 1:3`";
constexpr std::string_view kExtent = "the extent of a dimension is written `X.1`, or by the name of its size";
constexpr std::string_view kCondition =
    "a `where` gives ranges and names, not conditions: write `where j in 0:i+1`, or choose in the value, as "
    "in `j <= i ? X(i,j) : 0`";
constexpr std::string_view kText = "there are no strings; infinity is `INFINITY`";

constexpr auto kSymbols = std::to_array<Habit>({
    {"", kNot, "not"},
    {"", kCondition, {}, "`in` or `=`"},
    {"", kCondition, {}, "a clause"},
    {"where", "choose with `condition ? a : b`", {}, "a value"},
    {":", kSlice, {}, "`,` or `)`"},
    {":", kSlice, "("},
    {":", kSlice, ","},
    {":", "statements stand in braces, as in `for t in 0:N { ... }`", {}, "`{`"},
    {"@", "a matrix product is a sum over an index: `O(i,j) +=! A(i,k) * B(k,j)`"},
    {".shape", kExtent},
    {".size", kExtent},
    {".T", "to transpose, exchange the subscripts: `X(j,i)`"},
    {".", "there are no methods or modules: call a function by its name alone, as in `exp(X(i))`"},
    {"'", kText},
    {"\"", kText},
    {"[", "subscripts go in round brackets, as in `X(i,j)`"},

    {"*", "a comment starts with `#` or `//`", "/"},
    {"/*", "a comment starts with `#` or `//`"},

    {"&&=", "reduce `bool` with `min=!`"},
    {"||=", "reduce `bool` with `max=!`"},

    {"-=", "add the negative, with `+=`"},
    {"/=", "multiply by the reciprocal, with `*=`"},
});

constexpr auto kWords = std::to_array<Habit>({
    {"and", "the operator for \"and\" is `&&`"},
    {"or", "the operator for \"or\" is `||`"},
    {"not", kNot},
    {"if", "choose with `condition ? a : b`"},
    {"for",
     "indices need no loop: give a range with `where i in 0:N`. To repeat statements, write `for t in 0:N { "
     "... }`"},
    {"return", "a definition gives the outputs that its header lists"},
});

std::string help_for(std::string_view text, size_t word_bytes, std::string_view previous,
                     std::string_view expected) {
  if (const auto* word = std::ranges::find(kWords, text.substr(0, word_bytes), &Habit::text);
      word != kWords.end())
    return std::string(word->help);
  const auto* habit = std::ranges::find_if(kSymbols, [&](const Habit& one) {
    return text.starts_with(one.text) && (one.previous.empty() || one.previous == previous) &&
           expected.starts_with(one.expected);
  });
  return std::string(habit == kSymbols.end() ? "" : habit->help);
}

bool is_word_character(char letter) {
  return (letter >= '0' && letter <= '9') || (letter >= 'a' && letter <= 'z') ||
         (letter >= 'A' && letter <= 'Z') || letter == '_';
}

}  // namespace

std::string help_for_stray_word(std::string_view word) {
  const auto* habit = std::ranges::find(kWords, word, &Habit::text);
  return habit == kWords.end() ? dsl::suggest(word, {"where"}) : std::string(habit->help);
}

Found describe_found(std::string_view text, std::string_view previous, std::string_view expected) {
  constexpr size_t kLongestWord = 40;
  const std::optional<dsl::Character> character = dsl::first_character(text);
  if (!character) {
    return {1, fmt::format("the byte 0x{:02X}, which is not UTF-8", static_cast<unsigned char>(text.front())),
            "save the program as UTF-8 text"};
  }
  const auto code = static_cast<uint32_t>(character->code);
  if (code > U' ' && code < 0x7F) {
    const auto letters =
        static_cast<size_t>(std::ranges::find_if_not(text, is_word_character) - text.begin());
    const size_t bytes = std::clamp<size_t>(letters, 1, kLongestWord);
    return {bytes, fmt::format("`{}`", text.substr(0, bytes)), help_for(text, bytes, previous, expected)};
  }
  const auto* lookalike = std::ranges::find(kLookalikes, character->code, &Lookalike::code);
  if (lookalike != kLookalikes.end()) {
    return {character->bytes, fmt::format("{} (U+{:04X})", lookalike->name, code),
            std::string(lookalike->help)};
  }
  if (code < 0xA0)
    return {character->bytes, fmt::format("the control character U+{:04X}", code), std::string(kDelete)};
  return {character->bytes,
          fmt::format("the character `{}` (U+{:04X})", text.substr(0, character->bytes), code),
          "outside comments, a program is ASCII"};
}

}  // namespace tc::parser
