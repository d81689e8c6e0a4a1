// Any file is either refused, or gives a tensor that survives being written and read again.
#include <sys/mman.h>

#include <fstream>
#include <sstream>

#include "tc/error.h"
#include "tc/npy.h"

namespace tc {
namespace {

std::string read_and_write(const std::string& bytes) {
  static const std::string path = "/proc/self/fd/" + std::to_string(memfd_create("input", 0));
  std::ofstream(path, std::ios::binary) << bytes;
  std::ostringstream written;
  write_npy(written, load_npy(path));
  return written.str();
}

}  // namespace
}  // namespace tc

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  std::string written;
  try {
    written = tc::read_and_write({data, size});
  } catch (const tc::ArgumentError&) {
    return 0;
  }
  if (tc::read_and_write(written) != written) std::abort();
  return 0;
}
