#include "api/compiler_digest.h"

namespace tc::api {

std::string_view compiler_digest() {
  return
#include "compiler_digest.inc"
      ;
}

}  // namespace tc::api
