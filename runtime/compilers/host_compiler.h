#pragma once

#include <span>
#include <string>

#include "runtime/compilers/compiler.h"

namespace tc::runtime {

/// `cuda_source` as plain C++, in which each of `kernels` has a `KernelEntry` called `NAME_entry`.
[[nodiscard]] std::string emulator_source(const std::string& cuda_source,
                                          std::span<const plan::Kernel> kernels);
/// `kernels` of the `cpu` device, after the `prelude` of a GPU's and the vectors that they compute with.
[[nodiscard]] std::string cpu_source(const std::string& prelude, std::span<const plan::Kernel> kernels);
/// All but the source that an image depends on.
[[nodiscard]] std::string describe_host_compiler(const Toolchain& toolchain);
/// A shared library, built by `$TC_HOST_COMPILER` or else `c++`.
[[nodiscard]] std::string run_host_compiler(const std::string& source, const Toolchain& toolchain);

}  // namespace tc::runtime
