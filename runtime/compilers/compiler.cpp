#include "runtime/compilers/compiler.h"

#include <fmt/core.h>

#include <array>
#include <mutex>

#include "dsl/fork.h"
#include "dsl/text.h"
#include "plan/prelude/prelude.h"
#include "runtime/compilers/host_compiler.h"
#include "runtime/compilers/kernel_cache.h"
#include "runtime/compilers/nvrtc.h"

namespace tc::runtime {
namespace {

std::string compile_source(const std::string& source, const Toolchain& toolchain) {
  return toolchain.is_for_host() ? run_host_compiler(source, toolchain) : run_nvrtc(source, toolchain);
}

/// Equal kernels of different programs, such as the layers of a model, often come at the same time. The later
/// threads then wait, and find them in the cache. Few other keys share a lock.
dsl::TaskLock& lock_for(const std::string& key) {
  static std::array<dsl::TaskLock, 4096> locks;
  return locks[std::hash<std::string>()(key) % locks.size()];
}

}  // namespace

std::string cuda_source(std::span<const plan::Kernel> kernels) {
  return fmt::format("{}\n{}\n", plan::device_prelude(),
                     dsl::join(kernels, "\n", [](const plan::Kernel& kernel) { return kernel.text; }));
}

std::string source_for(std::span<const plan::Kernel> kernels, const Toolchain& toolchain) {
  if (!toolchain.is_for_host()) return cuda_source(kernels);
  return toolchain.vector_bytes > 0 ? cpu_source(cuda_source({}), kernels)
                                    : emulator_source(cuda_source(kernels), kernels);
}

std::string compile(std::span<const plan::Kernel> kernels, const Toolchain& toolchain) {
  return compile_source(source_for(kernels, toolchain), toolchain);
}

std::string compile_cached(std::span<const plan::Kernel> kernels, const Toolchain& toolchain) {
  const std::string source = source_for(kernels, toolchain);
  const std::optional<KernelCache> cache = KernelCache::of_user();
  const std::string key = digest_of(
      (toolchain.is_for_host() ? describe_host_compiler(toolchain) : describe_nvrtc(toolchain)) + source);
  if (!cache) return compile_source(source, toolchain);
  const std::lock_guard lock(lock_for(key));
  if (std::optional<std::string> image = cache->find(key)) return *std::move(image);
  std::string image = compile_source(source, toolchain);
  cache->store(key, image);
  return image;
}

}  // namespace tc::runtime
