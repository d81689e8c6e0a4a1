#include <dlfcn.h>
#include <fmt/core.h>

#include <array>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "dsl/fork.h"
#include "plan/hardware.h"
#include "runtime/call.h"
#include "runtime/compilers/kernel_cache.h"
#include "runtime/device.h"
#include "runtime/emulator/grid.h"
#include "runtime/emulator/libraries.h"
#include "runtime/system/files.h"
#include "runtime/system/shared_library.h"
#include "tc/error.h"

namespace tc::runtime {
namespace {

using plan::Plan;

class HostAllocator final : public Allocator {
 public:
  void* allocate(int64_t bytes, Stream /*stream*/) override {
    constexpr size_t kAlignmentBytes = 256;
    void* block = nullptr;
    if (posix_memalign(&block, kAlignmentBytes, bytes) == 0) return block;
    throw OutOfMemoryError(fmt::format("out of memory on the cpu: cannot allocate {} bytes", bytes));
  }

  void release(void* block, Stream /*stream*/) noexcept override { std::free(block); }
};

/// Refuses what the driver would.
void encode_map(const plan::TensorMap& map, void* first, EncodedMap& encoded) {
  HostTensorMap host{static_cast<const uint16_t*>(first), {}};
  bool is_legal = reinterpret_cast<uintptr_t>(first) % plan::kVectorBytes == 0;
  for (size_t d = 0; d < plan::TensorMap::kMostDimensions; ++d) {
    const auto [extent, stride, box] =
        d < map.dimensions.size() ? map.dimensions[d] : plan::TensorMap::Dimension{1, 0};
    is_legal = is_legal && std::in_range<int>(extent) && box <= plan::TensorMap::kMostBoxExtent &&
               (d == 0 || (stride >= 0 && stride * sizeof(uint16_t) % plan::kVectorBytes == 0));
    host.dimensions[d] = {stride, static_cast<int>(extent), static_cast<int>(box)};
  }
  if (!is_legal) throw InternalError("the copy engine cannot take a tensor's map");
  std::memcpy(&encoded, &host, sizeof host);
}

struct EmulatorModule final : Module {
  explicit EmulatorModule(SharedLibrary opened) : library(std::move(opened)) {}
  SharedLibrary library;
};

class EmulatorExecutable final : public Executable {
 public:
  EmulatorExecutable(Plan to_run, std::vector<std::shared_ptr<Module>> modules, EmulatorChecks checks)
      : Executable(std::move(to_run)), modules_(std::move(modules)), checks_(checks) {
    for (size_t i = 0; i < modules_.size(); ++i) {
      const std::string name = plan().kernels[i].name + "_entry";
      entries_.push_back(
          static_cast<EmulatorModule&>(*modules_[i]).library.function<KernelEntry>(name.c_str()));
    }
  }

  void run(Slots slots, Stream stream, Allocator* allocator) const override {
    HostAllocator own;
    const Scratch scratch(allocator != nullptr ? *allocator : own, plan(), stream);
    if (checks_.sanitizes && scratch.get() != nullptr) std::memset(scratch.get(), -1, plan().temporary_bytes);
    Fault fault;
    for_each_pass(plan(), {slots, scratch.get(), &fault}, [&](const Frame& frame, int first, int end) {
      for (const plan::Step& step : std::span(plan().steps).subspan(first, end - first)) {
        std::visit([&](const auto& action) { carry_out(action, step, frame); }, step.action);
        if (const auto message = take_fault(fault, plan().fault_messages)) throw ArgumentError(*message);
      }
    });
  }

  [[nodiscard]] double time_us(Slots slots, const TimingEffort& effort) const override {
    const auto mean_us = [&](int repeats) {
      const auto start = std::chrono::steady_clock::now();
      for (int i = 0; i < repeats; ++i) run(slots, nullptr, nullptr);
      return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() /
             repeats;
    };
    const double first_us = mean_us(1);
    if (first_us > effort.give_up_us + kColdCallUs) return first_us;
    return median_sample_us(effort, [&] { return mean_us(repeats_per_sample(first_us, effort)); });
  }

 private:
  void carry_out(const plan::Launch& launch, const plan::Step& step, const Frame& frame) const {
    ParameterStorage storage;
    run_grid(plan().kernels[launch.kernel], entries_[launch.kernel], launch.blocks,
             frame.parameters_of(step, storage, encode_map), checks_.reverses_threads);
  }

  void carry_out(const auto& call, const plan::Step& step, const Frame& frame) const {
    imitate(call, step, frame);
  }

  std::vector<std::shared_ptr<Module>> modules_;
  std::vector<KernelEntry> entries_;
  EmulatorChecks checks_;
};

Device::Properties properties_for(EmulatorChecks checks) {
  const bool has_address_sanitizer = dlsym(RTLD_DEFAULT, "__asan_init") != nullptr;
  return {.name = "emulator",
          .model = "cpu",  // Tuning caches hold this name.
          .toolchain = {.format = Toolchain::Format::host_library,
                        .checks_behaviour = checks.sanitizes,
                        .checks_addresses = checks.sanitizes && has_address_sanitizer}};
}

class EmulatorDevice final : public Device {
 public:
  explicit EmulatorDevice(EmulatorChecks checks) : Device(properties_for(checks)), checks_(checks) {}

  Buffer allocate(int64_t bytes) override { return {HostAllocator().allocate(bytes, nullptr), std::free}; }
  Buffer allocate_on(Stream /*stream*/, int64_t bytes) override { return allocate(bytes); }

  void copy_bytes(void* to, const void* from, int64_t bytes, Stream /*stream*/) override {
    if (bytes > 0) std::memcpy(to, from, bytes);
  }

  void queue_copy(void* to, const void* from, int64_t bytes, Stream stream) override {
    copy_bytes(to, from, bytes, stream);
  }

  void synchronize(Stream /*stream*/) override {}

  std::shared_ptr<Module> load_module(const std::string& image) override {
    const TemporaryFolder folder;
    // The loader takes two libraries of one path for the same.
    const std::string path = folder.add(digest_of(image) + ".so", image);
    return std::make_shared<EmulatorModule>(
        SharedLibrary(path, "cannot load a compiled kernel; TMPDIR must name a folder that allows programs"));
  }

  std::unique_ptr<Executable> link(Plan plan, std::vector<std::shared_ptr<Module>> modules) override {
    check_limits(plan, properties().target);
    return std::make_unique<EmulatorExecutable>(std::move(plan), std::move(modules), checks_);
  }

 private:
  EmulatorChecks checks_;
};

}  // namespace

Device& emulator_device(EmulatorChecks checks) {
  const dsl::ForkDelay delay;
  static auto* const devices = new std::array{EmulatorDevice({false, false}), EmulatorDevice({false, true}),
                                              EmulatorDevice({true, false}), EmulatorDevice({true, true})};
  return (*devices)[(checks.reverses_threads ? 2 : 0) + (checks.sanitizes ? 1 : 0)];
}

Device& emulator_device() {
  const dsl::ForkDelay delay;
  static Device& device = []() -> Device& {
    const char* const variable = std::getenv("TC_CPU_CHECKS");
    const std::string_view names = variable != nullptr ? variable : "";
    return emulator_device({.reverses_threads = names.find("reverse") != std::string_view::npos,
                            .sanitizes = names.find("sanitize") != std::string_view::npos});
  }();
  return device;
}

Device& cpu_device() { return emulator_device(); }

}  // namespace tc::runtime
