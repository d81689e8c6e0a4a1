#include "tools/tcc/values.h"

#include <sstream>

#include "dsl/diagnostics.h"
#include "dsl/syntax.h"
#include "dsl/text.h"

namespace tc::tcc {

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

std::optional<Argument> parse_number(std::string_view text) {
  if (text == "true" || text == "false") return Argument(text == "true");
  if (text.starts_with('+')) text.remove_prefix(1);
  if (const auto whole = parse_as<int64_t>(text); whole && text != "-0") return Argument(*whole);
  if (const auto large = parse_as<uint64_t>(text)) return Argument(*large);
  if (const auto real = parse_as<double>(text)) return Argument(*real);
  return std::nullopt;
}

std::optional<RandomData> parse_shape(const std::string& text) {
  const size_t colon = text.find(':');
  const std::string extents = colon == std::string::npos ? text : text.substr(colon + 1);
  if (text.empty() || extents.find_first_not_of("0123456789x") != std::string::npos ||
      extents.ends_with('x')) {
    return std::nullopt;
  }
  RandomData data;
  for (const std::string& digits : split(extents, 'x')) {
    if (digits.empty()) return std::nullopt;
    const std::optional<int64_t> extent = parse_as<int64_t>(digits);
    if (!extent) throw ArgumentError(fmt::format("the extent {} is too large", digits));
    data.shape.push_back(*extent);
  }
  if (colon == std::string::npos) return data;
  const std::string spelling = text.substr(0, colon);
  data.type = dsl::type_named(spelling);
  if (data.type) return data;
  const std::vector<std::string_view> known = dsl::type_spellings();
  throw ArgumentError(fmt::format("unknown type `{}`; {}", spelling,
                                  dsl::suggest(spelling, known, "the types are " + dsl::join(known, ", "))));
}

}  // namespace tc::tcc
