#include <fmt/core.h>

#include <algorithm>

#include "api/definition.h"
#include "kernels_library/library.h"
#include "tools/tcc/commands.h"
#include "tools/tcc/values.h"

namespace tc::tcc {

void list_library() {
  const std::vector<dsl::syntax::Definition>& definitions = kernels_library::module()->definitions;
  size_t width = 0;
  for (const auto& definition : definitions) width = std::max(width, definition.name.text.size());
  for (const auto& definition : definitions) {
    const std::string& comment = definition.comment;
    fmt::print("{:{}}  {}\n", definition.name.text, width, comment.substr(0, comment.find('\n')));
  }
}

void show_library(const std::string& name) {
  const Function function = library()[name];
  const dsl::syntax::Definition& definition = function.definition().syntax();
  for (const std::string& line : split(definition.comment, '\n')) fmt::print("# {}\n", line);
  fmt::print("{}\n", definition.span.text());
}

}  // namespace tc::tcc
