#include "runtime/cuda/driver.h"

#include <fmt/core.h>

#include <array>

#include "tc/error.h"

namespace tc::runtime {
namespace {

std::string describe(const Driver& api, CUresult result) {
  const char* name = nullptr;
  const char* text = nullptr;
  api.cuGetErrorName(result, &name);
  api.cuGetErrorString(result, &text);
  if (name == nullptr || text == nullptr) return fmt::format("CUDA error {}", static_cast<int>(result));
  return fmt::format("{} ({})", text, name);
}

const Driver* start_driver() {
  const std::array<std::string, 1> names = {"libcuda.so.1"};
  std::unique_ptr<Driver> api(
      new Driver{SharedLibrary(names, "there is no CUDA driver: install NVIDIA's, or use the cpu device")});
  if (const CUresult result = api->cuInit(0); result != CUDA_SUCCESS) {
    throw DeviceError("cannot start the CUDA driver: " + describe(*api, result));
  }
  int version = 0;
  api->cuDriverGetVersion(&version);
  if (version / 1000 < CUDA_VERSION / 1000) {
    throw DeviceError(
        fmt::format("the CUDA driver supports CUDA {}, but this build needs CUDA {}: update the driver",
                    version / 1000, CUDA_VERSION / 1000));
  }
  return api.release();
}

}  // namespace

const Driver& driver() {
  static const Driver* const api = start_driver();  // Never unloaded: static objects free memory through it.
  return *api;
}

void throw_cuda_error(CUresult result, const char* action) {
  throw DeviceError(fmt::format("cannot {}: {}", action, describe(driver(), result)));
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
