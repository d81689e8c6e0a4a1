#pragma once

#include <memory>
#include <string>
#include <vector>

namespace tc::dsl {
struct Module;  // dsl/syntax.h
}

namespace tc::parser {

struct File {
  std::string text;
  std::string name;  ///< For messages.
};

/// The definitions in `text`, whose calls fall back on `library`. `file` names it in messages.
/// Throws `ProgramError`. Names are not looked up yet: see `dsl::check`.
[[nodiscard]] std::shared_ptr<const dsl::Module> parse(std::string text, std::string file,
                                                       std::shared_ptr<const dsl::Module> library = nullptr);

/// One module with the definitions of all `files`.
[[nodiscard]] std::shared_ptr<const dsl::Module> parse(std::vector<File> files,
                                                       std::shared_ptr<const dsl::Module> library = nullptr);

}  // namespace tc::parser
