#include "kernels_library/library.h"

#include "parser/parser.h"

namespace tc::kernels_library {

const std::shared_ptr<const dsl::Module>& module() {
  static const std::shared_ptr<const dsl::Module> parsed = parser::parse(std::vector<parser::File>{
#include "files.inc"
  });
  return parsed;
}

}  // namespace tc::kernels_library
