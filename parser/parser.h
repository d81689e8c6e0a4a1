#pragma once

#include <memory>
#include <string>

namespace tc::dsl {
struct Module;  // dsl/syntax.h
}

namespace tc::parser {

/// The definitions in `text`. `file` names it in messages. Throws `ProgramError`.
[[nodiscard]] std::shared_ptr<const dsl::Module> parse(std::string text, std::string file);

}  // namespace tc::parser
