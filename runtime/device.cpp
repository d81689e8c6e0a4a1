#include "runtime/device.h"

#include <fmt/core.h>
#include <sched.h>

#include <algorithm>
#include <charconv>
#include <map>

#include "runtime/system/parallel.h"
#include "tc/error.h"

namespace tc::runtime {
namespace {

using plan::Kernel;

/// Kernels that are compiled together.
struct Batch {
  std::vector<Kernel> kernels;
  size_t text_bytes = 0;
};

/// Each batch pays for the compiler's start and the prelude, so there are no more of them than can run at
/// once, and small kernels share one. NVRTC scales to 8 threads.
std::vector<Batch> batches_of(std::vector<Kernel> kernels) {
  constexpr size_t kMostBatches = 8;
  constexpr size_t kLeastTextBytes = 4000;
  const size_t most = std::min<size_t>(kMostBatches, usable_cores());
  std::ranges::stable_sort(kernels, std::greater(), [](const Kernel& kernel) { return kernel.text.size(); });
  std::vector<Batch> batches;
  for (Kernel& kernel : kernels) {
    auto lightest = std::ranges::min_element(batches, {}, &Batch::text_bytes);
    if (batches.empty() || (batches.size() < most && lightest->text_bytes >= kLeastTextBytes)) {
      lightest = batches.emplace(batches.end());
    }
    lightest->text_bytes += kernel.text.size();
    lightest->kernels.push_back(std::move(kernel));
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
  const std::vector<Batch> batches = batches_of(plan.kernels);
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

Device& device_named(std::string_view name) {
  if (name == "cpu") return cpu_device();
  if (name == "emulator") return emulator_device();
  if (name == "cuda") return cuda_device(0);
  constexpr std::string_view kPrefix = "cuda:";
  if (name.starts_with(kPrefix)) {
    int ordinal = -1;
    const char* const last = name.data() + name.size();
    if (std::from_chars(name.data() + kPrefix.size(), last, ordinal).ptr == last && ordinal >= 0) {
      return cuda_device(ordinal);
    }
  }
  throw ArgumentError(fmt::format("there is no device '{}'; write cpu, or cuda:N for a GPU", name));
}

}  // namespace tc::runtime
