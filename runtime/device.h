#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "plan/plan.h"
#include "plan/target.h"
#include "runtime/compilers/compiler.h"
#include "runtime/executable.h"

namespace tc::runtime {

/// Memory on a device, aligned to 256 bytes and freed with its last owner.
using Buffer = std::shared_ptr<void>;

/// An image of compiled kernels, loaded on a device.
class Module {
 public:
  virtual ~Module() = default;
};

/// Where plans run. A device lasts as long as the process, and all its functions are thread-safe. They throw
/// `DeviceError`; after one for lack of memory the device still works. On the host, streams are ignored and
/// all work is done when a function returns.
class Device {
 public:
  struct Properties {
    std::string name;   ///< `cpu`, `emulator` or `cuda:0`.
    std::string model;  ///< `cpu-512` or `NVIDIA H100 80GB HBM3`.
    int ordinal = -1;   ///< CUDA's; -1 on the host.
    plan::Target target;
    Toolchain toolchain;
  };

  virtual ~Device() = default;

  [[nodiscard]] const Properties& properties() const { return properties_; }
  [[nodiscard]] bool is_cuda() const { return properties_.ordinal >= 0; }

  /// Memory for use on any stream. Freeing it waits for the device.
  [[nodiscard]] virtual Buffer allocate(int64_t bytes) = 0;
  /// Memory that is taken and given back in the order of `stream`, which must outlive it. Nothing waits.
  [[nodiscard]] virtual Buffer allocate_on(Stream stream, int64_t bytes) = 0;
  /// Either end may be on the host. Waits for `stream`.
  virtual void copy_bytes(void* to, const void* from, int64_t bytes, Stream stream) = 0;
  /// Both ends are on the device. Nothing waits, so it can be captured in a CUDA graph.
  virtual void queue_copy(void* to, const void* from, int64_t bytes, Stream stream) = 0;
  /// Waits for `stream`. Throws `ArgumentError`, once, if any call on this device has met a bad subscript.
  virtual void synchronize(Stream stream) = 0;

  /// Compiles the kernels of `plan`, or finds them in the per-user cache, and loads them.
  [[nodiscard]] std::unique_ptr<Executable> load(plan::Plan plan);

  /// The two halves of `load`, for a caller who shares kernels between plans. `modules` holds for each of the
  /// plan's kernels the module that contains it.
  [[nodiscard]] virtual std::shared_ptr<Module> load_module(const std::string& image) = 0;
  [[nodiscard]] virtual std::unique_ptr<Executable> link(plan::Plan plan,
                                                         std::vector<std::shared_ptr<Module>> modules) = 0;

 protected:
  explicit Device(Properties properties) : properties_(std::move(properties)) {}

 private:
  Properties properties_;
};

/// Ways to expose faults in kernels that would be silent on the host. The emulator always reports a barrier
/// or shuffle that not all its threads reach, and its shared memory always starts out poisoned.
struct HostChecks {
  /// Takes blocks, threads and tasks from last to first, and does asynchronous work as late as it may.
  bool runs_backwards = false;
  /// Builds kernels with UBSan, which also traps a misaligned vector, and with AddressSanitizer if the
  /// process has its run time (link with `-fsanitize=address`, or preload it). A finding ends the process.
  bool sanitizes = false;
};

/// Runs a GPU's kernels on the host.
[[nodiscard]] Device& emulator_device(HostChecks checks);
/// With the checks that the environment's `TC_CPU_CHECKS` names: `reverse`, `sanitize` or `reverse,sanitize`.
[[nodiscard]] Device& emulator_device();
/// Runs kernels that are made for the host's processor, on vectors of at most so many bytes.
[[nodiscard]] Device& cpu_device(HostChecks checks, int most_vector_bytes = 64);
/// With the environment's checks, and vectors of at most its `TC_CPU_VECTOR_BITS`.
[[nodiscard]] Device& cpu_device();
/// Throws `DeviceError`, which says whether the driver or that card is missing.
[[nodiscard]] Device& cuda_device(int ordinal);
/// The cpu cores that this process may run on.
[[nodiscard]] int usable_cores();
/// Zero without a driver or a GPU. Throws `DeviceError` if a driver is there but cannot be used.
[[nodiscard]] int cuda_device_count();
/// The GPU that `cuda` or `cuda:N` names.
[[nodiscard]] std::optional<int> cuda_ordinal(std::string_view name);
/// `cpu`, `emulator`, `cuda` or `cuda:N`. Throws `ArgumentError` for any other name.
[[nodiscard]] Device& device_named(std::string_view name);

}  // namespace tc::runtime
