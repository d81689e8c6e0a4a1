#include "runtime/shared_library.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include <cstdlib>
#include <vector>

#include "dsl/text.h"
#include "tc/error.h"

namespace tc::runtime {

SharedLibrary::SharedLibrary(std::span<const std::string> paths, const std::string& advice) {
  std::string reason;
  for (const std::string& path : paths) {
    if (void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) {
      handle_.reset(handle, dlclose);
      return;
    }
    if (reason.empty()) reason = dlerror();
  }
  throw DeviceError(fmt::format("{} ({})", advice, reason));
}

void* SharedLibrary::symbol(const char* name) const {
  void* address = dlsym(handle_.get(), name);
  if (address == nullptr) throw DeviceError(fmt::format("a library is too old: {}", dlerror()));
  return address;
}

SharedLibrary open_toolkit_library(const std::string& file, const std::string& advice) {
  std::vector<std::string> paths = {file};
  for (const char* root :
       std::initializer_list<const char*>{TC_CUDA_ROOT, std::getenv("CUDA_HOME"), "/usr/local/cuda"}) {
    if (root == nullptr) continue;
    for (const char* folder : {"lib64", "lib"}) paths.push_back(fmt::format("{}/{}/{}", root, folder, file));
  }
  return {paths, advice};
}

std::string library_search_path() {
  Dl_info ignored;
  void* self = nullptr;
  dladdr1(reinterpret_cast<void*>(&library_search_path), &ignored, &self, RTLD_DL_LINKMAP);
  Dl_serinfo size{};
  if (self == nullptr || dlinfo(self, RTLD_DI_SERINFOSIZE, &size) != 0) return "";
  std::vector<Dl_serinfo> storage(size.dls_size / sizeof size + 1, size);
  dlinfo(self, RTLD_DI_SERINFO, storage.data());
  const std::span<const Dl_serpath> folders(&storage.front().dls_serpath[0], size.dls_cnt);
  return dsl::join(folders, ":", [](const Dl_serpath& folder) { return folder.dls_name; });
}

}  // namespace tc::runtime
