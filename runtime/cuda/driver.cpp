#include "runtime/cuda/driver.h"

#include <fmt/core.h>
#include <pthread.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <tuple>

namespace tc::runtime {
namespace {

constexpr const char* kForkAdvice =
    "a process that was forked after its parent had started CUDA cannot use a GPU: start it anew, as "
    "multiprocessing's `spawn` does, or use the cpu device";

/// What even an old driver has.
struct Starter {
  SharedLibrary library{"libcuda.so.1", "there is no CUDA driver: install NVIDIA's, or use the cpu device"};
  TC_IMPORT(cuDriverGetVersion);
  TC_IMPORT(cuGetErrorName);
  TC_IMPORT(cuGetErrorString);
  TC_IMPORT(cuInit);
};

const Starter& starter() try {
  static const auto* const api = new Starter;  // Never unloaded: even an unfit driver may start threads.
  return *api;
} catch (const DeviceError& error) {
  throw NoGpu(error.what());
}

std::string describe(CUresult result) {
  const char* name = nullptr;
  const char* text = nullptr;
  starter().cuGetErrorName(result, &name);
  starter().cuGetErrorString(result, &text);
  if (name == nullptr || text == nullptr) return fmt::format("CUDA error {}", static_cast<int>(result));
  return fmt::format("{} ({})", text, name);
}

void check_version() {
  constexpr int kNeeded = CUDA_VERSION / 1000;
  int version = 0;
  if (starter().cuDriverGetVersion(&version) != CUDA_SUCCESS || version / 1000 >= kNeeded) return;
  throw DeviceError(fmt::format(
      "the CUDA driver is too old: it supports CUDA {}.{}, but this build needs CUDA {}{}; update "
      "the driver, or use the cpu device",
      version / 1000, version % 1000 / 10, kNeeded, kNeeded == 13 ? " (driver 580 or later)" : ""));
}

/// At exit the driver tears down memory that a child has not inherited, and crashes. So a child ends before
/// the parent's exit handlers run, as with `_exit`, but with its output flushed.
void disown_driver() {
  is_driver_inherited = true;
  on_exit(
      [](int status, void* /*unused*/) {
        std::ignore = std::fflush(nullptr);
        _exit(status);
      },
      nullptr);
}

const Driver* start_driver() {
  const CUresult result = starter().cuInit(0);
  const auto failure = [&] { return "cannot start the CUDA driver: " + describe(result); };
  if (result == CUDA_ERROR_NO_DEVICE || result == CUDA_ERROR_STUB_LIBRARY) throw NoGpu(failure());
  check_version();
  // What the driver answers where the parent started it through another library.
  if (result == CUDA_ERROR_NOT_INITIALIZED) throw DeviceError(fmt::format("{}; {}", failure(), kForkAdvice));
  if (result != CUDA_SUCCESS) throw DeviceError(failure() + "; repair it, or use the cpu device");
  const auto* const api = new Driver{starter().library};
  pthread_atfork(nullptr, nullptr, disown_driver);
  return api;
}

}  // namespace

const Driver& driver() {
  static const Driver* const api = start_driver();  // Never unloaded: static objects free memory through it.
  return *api;
}

void throw_cuda_error(CUresult result, const char* action) {
  throw DeviceError(
      fmt::format("cannot {}: {}", action, is_driver_inherited ? kForkAdvice : describe(result)));
}

ContextScope::ContextScope(CUcontext context) noexcept {
  CUcontext current = nullptr;
  driver().cuCtxGetCurrent(&current);
  if (current == context) return;
  driver().cuCtxSetCurrent(context);
  to_restore_ = current;
}

ContextScope::~ContextScope() {
  if (to_restore_ != nullptr) driver().cuCtxSetCurrent(to_restore_);
}

Owned<CUevent> make_event(unsigned flags) {
  CUevent event = nullptr;
  check(driver().cuEventCreate(&event, flags), "create an event");
  return {event, driver().cuEventDestroy};
}

cuuint64_t capture_of(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  cuuint64_t id = 0;
  check(driver().cuStreamGetCaptureInfo(stream, &status, &id), "use the stream");
  return status == CU_STREAM_CAPTURE_STATUS_NONE ? 0 : id + 1;
}

}  // namespace tc::runtime
