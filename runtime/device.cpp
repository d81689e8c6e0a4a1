#include "runtime/device.h"

#include <fmt/core.h>
#include <sched.h>

#include <algorithm>
#include <charconv>
#include <map>

#include "dsl/bounds.h"
#include "runtime/system/parallel.h"
#include "tc/error.h"

namespace tc::runtime {
namespace {

using plan::Kernel;

/// Kernels that are compiled together.
struct Batch {
  std::vector<Kernel> kernels;
  int64_t text_bytes = 0;
};

/// Each batch pays for the compiler's start and the prelude. So there are no more of them than can run at
/// once, nor than it takes to be done with the largest kernel. NVRTC parses under one lock for the whole
/// process, where its start costs as much as 50 KB of text.
std::vector<Batch> batches_of(std::vector<Kernel> kernels, const Toolchain& toolchain) {
  constexpr int64_t kMostBatches = 8;
  if (kernels.empty()) return {};
  std::ranges::stable_sort(kernels, std::greater(), [](const Kernel& kernel) { return kernel.text.size(); });
  const int64_t least_bytes = toolchain.is_for_host() ? 4'000 : 48'000;
  const int64_t room_bytes = std::max(least_bytes, std::ssize(kernels.front().text));
  int64_t all_bytes = 0;
  for (const Kernel& kernel : kernels) all_bytes += std::ssize(kernel.text);
  const int64_t needed = std::max<int64_t>(dsl::ceil_quotient(all_bytes, room_bytes), 1);
  std::vector<Batch> batches(std::min<int64_t>({needed, kMostBatches, usable_cores()}));
  for (Kernel& kernel : kernels) {
    Batch& lightest = *std::ranges::min_element(batches, {}, &Batch::text_bytes);
    lightest.text_bytes += std::ssize(kernel.text);
    lightest.kernels.push_back(std::move(kernel));
  }
  return batches;
}

}  // namespace

int usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

std::unique_ptr<Executable> Device::load(plan::Plan plan) {
  const Toolchain& toolchain = properties_.toolchain;
  const std::vector<Batch> batches = batches_of(plan.kernels, toolchain);
  std::vector<std::string> images(batches.size());
  run_in_parallel(batches.size(),
                  [&](size_t i) { images[i] = compile_cached(batches[i].kernels, toolchain); });
  std::map<std::string, std::shared_ptr<Module>> module_of;
  for (size_t i = 0; i < batches.size(); ++i) {
    const std::shared_ptr<Module> module = load_module(images[i]);
    for (const Kernel& kernel : batches[i].kernels) module_of[kernel.name] = module;
  }
  std::vector<std::shared_ptr<Module>> modules;
  modules.reserve(plan.kernels.size());
  for (const Kernel& kernel : plan.kernels) modules.push_back(module_of[kernel.name]);
  return link(std::move(plan), std::move(modules));
}

std::optional<int> cuda_ordinal(std::string_view name) {
  constexpr std::string_view kPrefix = "cuda:";
  if (name == "cuda") return 0;
  if (!name.starts_with(kPrefix)) return std::nullopt;
  int ordinal = -1;
  const char* const last = name.data() + name.size();
  if (std::from_chars(name.data() + kPrefix.size(), last, ordinal).ptr == last && ordinal >= 0)
    return ordinal;
  return std::nullopt;
}

Device& device_named(std::string_view name) {
  if (name == "cpu") return cpu_device();
  if (name == "emulator") return emulator_device();
  if (const auto ordinal = cuda_ordinal(name)) return cuda_device(*ordinal);
  throw ArgumentError(fmt::format("there is no device '{}'; write cpu, or cuda:N for a GPU", name));
}

}  // namespace tc::runtime
