#include "runtime/compilers/nvrtc.h"

#include <cuda.h>
#include <fmt/core.h>
#include <nvrtc.h>

#include <algorithm>
#include <filesystem>
#include <optional>
#include <vector>

#include "dsl/fork.h"
#include "dsl/text.h"
#include "runtime/system/shared_library.h"
#include "tc/error.h"

namespace tc::runtime {
namespace {

namespace fs = std::filesystem;

constexpr int kMajorVersion = CUDA_VERSION / 1000;

std::string advice() {
  return fmt::format(
      "compiling for a GPU needs NVRTC {}: install the CUDA toolkit or NVIDIA's nvidia-cuda-nvrtc package, "
      "and set CUDA_HOME to its folder",
      kMajorVersion);
}

struct LibraryFile {
  fs::path path;
  /// Tells one release from another, patches too. Loading the library to ask would take from 4 ms to 160 ms.
  std::string identity;
};

LibraryFile find_nvrtc() {
  const fs::path path = find_toolkit_library(fmt::format("libnvrtc.so.{}", kMajorVersion), advice());
  std::error_code ignored;
  return {path, fmt::format("{} {} {}", fs::canonical(path, ignored).string(), fs::file_size(path, ignored),
                            fs::last_write_time(path, ignored).time_since_epoch().count())};
}

const LibraryFile& nvrtc_file() {
  const dsl::ForkDelay delay;
  static const auto* const file = new LibraryFile(find_nvrtc());
  return *file;
}

struct Nvrtc {
  SharedLibrary library{nvrtc_file().path, advice()};
  TC_IMPORT(nvrtcCompileProgram);
  TC_IMPORT(nvrtcCreateProgram);
  TC_IMPORT(nvrtcDestroyProgram);
  TC_IMPORT(nvrtcGetCUBIN);
  TC_IMPORT(nvrtcGetCUBINSize);
  TC_IMPORT(nvrtcGetErrorString);
  TC_IMPORT(nvrtcGetNumSupportedArchs);
  TC_IMPORT(nvrtcGetPTX);
  TC_IMPORT(nvrtcGetPTXSize);
  TC_IMPORT(nvrtcGetProgramLog);
  TC_IMPORT(nvrtcGetProgramLogSize);
  TC_IMPORT(nvrtcGetSupportedArchs);
  TC_IMPORT(nvrtcVersion);
  std::pair<int, int> version = ask_version();
  std::optional<SharedLibrary> builtins = open_builtins();

  [[nodiscard]] std::pair<int, int> ask_version() const {
    std::pair<int, int> numbers;
    nvrtcVersion(&numbers.first, &numbers.second);
    return numbers;
  }

  /// NVRTC 13.0 opens this by its name alone, which finds it in its own folder only if it is loaded already.
  [[nodiscard]] std::optional<SharedLibrary> open_builtins() const {
    const fs::path path = nvrtc_file().path.parent_path() /
                          fmt::format("libnvrtc-builtins.so.{}.{}", version.first, version.second);
    if (std::error_code ignored; !fs::exists(path, ignored)) return std::nullopt;
    return SharedLibrary(path, advice());
  }
};

const Nvrtc& nvrtc() {
  static const auto* const functions = new Nvrtc;  // Never unloaded: other threads may be compiling at exit.
  return *functions;
}

void check(nvrtcResult result) {
  if (result != NVRTC_SUCCESS)
    throw DeviceError(fmt::format("NVRTC failed: {}", nvrtc().nvrtcGetErrorString(result)));
}

void check_architecture(int architecture) {
  int count = 0;
  check(nvrtc().nvrtcGetNumSupportedArchs(&count));
  std::vector<int> known(count);
  check(nvrtc().nvrtcGetSupportedArchs(known.data()));
  if (std::ranges::find(known, architecture) != known.end()) return;
  throw DeviceError(fmt::format("this NVRTC cannot compile for sm_{}; it knows sm_{}", architecture,
                                dsl::join(known, ", sm_")));
}

/// From 12.9 on NVRTC keeps a cache of its own, for which it starts the driver.
bool has_own_cache() { return nvrtc().version >= std::pair(12, 9); }

std::vector<std::string> flags_for(const Toolchain& toolchain) {
  const bool is_ptx = toolchain.format == Toolchain::Format::ptx;
  // Only "sm_90a" has the products of warpgroups.
  const char* const variant = toolchain.architecture == 90 ? "a" : "";
  // The kernels' text places every fused multiply-add, so that a value is the same wherever it is computed.
  return {fmt::format("-arch={}_{}{}", is_ptx ? "compute" : "sm", toolchain.architecture, variant),
          "-std=c++17", "-fmad=false", "-minimal", "-w"};
}

template <class GetSize, class Get>
std::string fetch(nvrtcProgram program, GetSize get_size, Get get) {
  size_t size = 0;
  check(get_size(program, &size));
  std::string bytes(size, '\0');
  check(get(program, bytes.data()));
  return bytes;
}

std::string without_terminator(std::string text) {
  if (text.ends_with('\0')) text.pop_back();
  return text;
}

}  // namespace

std::string describe_nvrtc(const Toolchain& toolchain) {
  return fmt::format("nvrtc {} {}\n", nvrtc_file().identity, dsl::join(flags_for(toolchain), " "));
}

std::string run_nvrtc(const std::string& source, const Toolchain& toolchain, std::string* log) {
  const dsl::ForkDelay delay;  // NVRTC has locks of its own.
  const Nvrtc& api = nvrtc();
  check_architecture(toolchain.architecture);
  const std::vector<std::string> flags = flags_for(toolchain);
  std::vector<const char*> options(flags.size());
  std::ranges::transform(flags, options.begin(), &std::string::c_str);
  if (has_own_cache()) options.push_back("-no-cache");

  nvrtcProgram program = nullptr;
  check(api.nvrtcCreateProgram(&program, source.c_str(), "kernels.cu", 0, nullptr, nullptr));
  const std::unique_ptr<nvrtcProgram, decltype(api.nvrtcDestroyProgram)> owner(&program,
                                                                               api.nvrtcDestroyProgram);
  const nvrtcResult result =
      api.nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());
  const std::string remarks =
      without_terminator(fetch(program, api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog));
  if (result == NVRTC_ERROR_COMPILATION)
    throw InternalError("NVRTC rejected a generated kernel:\n" + remarks);
  if (log != nullptr) *log = remarks;
  check(result);
  if (toolchain.format == Toolchain::Format::cubin)
    return fetch(program, api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN);
  return without_terminator(fetch(program, api.nvrtcGetPTXSize, api.nvrtcGetPTX));
}

}  // namespace tc::runtime
