#pragma once

#include <string>

#include "runtime/compilers/compiler.h"

namespace tc::runtime {

/// All but the source that an image depends on. Finds NVRTC's file, but does not load it.
[[nodiscard]] std::string describe_nvrtc(const Toolchain& toolchain);
/// `log` gets what the compiler has remarked on.
[[nodiscard]] std::string run_nvrtc(const std::string& source, const Toolchain& toolchain,
                                    std::string* log = nullptr);

}  // namespace tc::runtime
