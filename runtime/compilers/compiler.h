#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "plan/plan.h"

namespace tc::runtime {

/// What kernels are compiled to. None of the formats needs a GPU.
struct Toolchain {
  enum class Format : uint8_t { cubin, ptx, host_library };
  Format format = Format::cubin;
  int architecture = 90;          ///< As in `sm_90`.
  bool checks_behaviour = false;  ///< For the host: UBSan.
  bool checks_addresses = false;  ///< For the host: AddressSanitizer.
  int vector_bytes = 0;  ///< For the `cpu` device, the width of its instructions. 0 for a GPU's kernels.

  [[nodiscard]] bool is_for_host() const { return format == Format::host_library; }
};

/// The prelude and the kernels, as one CUDA file.
[[nodiscard]] std::string cuda_source(std::span<const plan::Kernel> kernels);

/// The whole text that the compiler is given.
[[nodiscard]] std::string source_for(std::span<const plan::Kernel> kernels, const Toolchain& toolchain);

/// One image that holds all of `kernels`. Thread-safe. Throws `DeviceError` if the compiler is missing or
/// does not know the architecture, and `InternalError` if it rejects the text.
[[nodiscard]] std::string compile(std::span<const plan::Kernel> kernels, const Toolchain& toolchain);

/// As `compile`, through the per-user cache.
[[nodiscard]] std::string compile_cached(std::span<const plan::Kernel> kernels, const Toolchain& toolchain);

}  // namespace tc::runtime
