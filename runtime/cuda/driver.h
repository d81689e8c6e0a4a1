#pragma once

#include <cuda.h>

#include <memory>

#include "runtime/system/shared_library.h"
#include "tc/error.h"

// The first forms of these two, which every driver has whatever the header's version.
#undef cuEventElapsedTime
#undef cuStreamGetCaptureInfo

namespace tc::runtime {

/// This process was forked from one that had started the driver. It then has neither the driver's threads nor
/// its mapped memory, and the driver's locks may be held for good.
inline bool is_driver_inherited = false;

/// One of the driver's functions. It fails without entering a driver that is inherited.
template <class Pointer>
class DriverFunction;

template <class... Parameters>
class DriverFunction<CUresult (*)(Parameters...)> {
 public:
  DriverFunction(CUresult (*address)(Parameters...)) : address_(address) {}

  CUresult operator()(Parameters... arguments) const {
    return is_driver_inherited ? CUDA_ERROR_NOT_INITIALIZED : address_(arguments...);
  }

 private:
  CUresult (*address_)(Parameters...);
};

// NOLINTBEGIN(bugprone-macro-parentheses): it declares that name.
#define TC_DRIVER_IMPORT(name) \
  DriverFunction<decltype(&::name)> name = library.function<decltype(&::name)>(TC_SYMBOL_NAME(name))
// NOLINTEND(bugprone-macro-parentheses)

struct Driver {
  SharedLibrary library;
  TC_DRIVER_IMPORT(cuCtxGetCurrent);
  TC_DRIVER_IMPORT(cuCtxGetStreamPriorityRange);
  TC_DRIVER_IMPORT(cuCtxSetCurrent);
  TC_DRIVER_IMPORT(cuCtxSynchronize);
  TC_DRIVER_IMPORT(cuDeviceGet);
  TC_DRIVER_IMPORT(cuDeviceGetAttribute);
  TC_DRIVER_IMPORT(cuDeviceGetCount);
  TC_DRIVER_IMPORT(cuDeviceGetName);
  TC_DRIVER_IMPORT(cuDevicePrimaryCtxRetain);
  TC_DRIVER_IMPORT(cuDeviceTotalMem);
  TC_DRIVER_IMPORT(cuEventCreate);
  TC_DRIVER_IMPORT(cuEventDestroy);
  TC_DRIVER_IMPORT(cuEventRecord);
  TC_DRIVER_IMPORT(cuEventSynchronize);
  TC_DRIVER_IMPORT(cuFuncSetAttribute);
  TC_DRIVER_IMPORT(cuGraphDestroy);
  TC_DRIVER_IMPORT(cuGraphExecDestroy);
  TC_DRIVER_IMPORT(cuGraphInstantiateWithFlags);
  TC_DRIVER_IMPORT(cuGraphLaunch);
  TC_DRIVER_IMPORT(cuLaunchKernelEx);
  TC_DRIVER_IMPORT(cuMemAlloc);
  TC_DRIVER_IMPORT(cuMemAllocFromPoolAsync);
  TC_DRIVER_IMPORT(cuMemFree);
  TC_DRIVER_IMPORT(cuMemFreeAsync);
  TC_DRIVER_IMPORT(cuMemFreeHost);
  TC_DRIVER_IMPORT(cuMemHostAlloc);
  TC_DRIVER_IMPORT(cuMemHostGetDevicePointer);
  TC_DRIVER_IMPORT(cuMemPoolCreate);
  TC_DRIVER_IMPORT(cuMemPoolSetAttribute);
  TC_DRIVER_IMPORT(cuMemPoolTrimTo);
  TC_DRIVER_IMPORT(cuMemcpyAsync);
  TC_DRIVER_IMPORT(cuModuleGetFunction);
  TC_DRIVER_IMPORT(cuModuleLoadData);
  TC_DRIVER_IMPORT(cuModuleUnload);
  TC_DRIVER_IMPORT(cuStreamBeginCapture);
  TC_DRIVER_IMPORT(cuStreamCreate);
  TC_DRIVER_IMPORT(cuStreamCreateWithPriority);
  TC_DRIVER_IMPORT(cuStreamDestroy);
  TC_DRIVER_IMPORT(cuStreamEndCapture);
  TC_DRIVER_IMPORT(cuStreamSynchronize);
  TC_DRIVER_IMPORT(cuStreamWaitEvent);
  TC_DRIVER_IMPORT(cuTensorMapEncodeTiled);
  TC_DRIVER_IMPORT(cuThreadExchangeStreamCaptureMode);

  using ElapsedTime = CUresult (*)(float*, CUevent, CUevent);
  using GetCaptureInfo = CUresult (*)(CUstream, CUstreamCaptureStatus*, cuuint64_t*);
  DriverFunction<ElapsedTime> cuEventElapsedTime = library.function<ElapsedTime>("cuEventElapsedTime");
  DriverFunction<GetCaptureInfo> cuStreamGetCaptureInfo =
      library.function<GetCaptureInfo>("cuStreamGetCaptureInfo");
};

/// The machine has no driver or no GPU, so the host is all there is.
class NoGpu : public DeviceError {
 public:
  using DeviceError::DeviceError;
};

/// Loads and starts the driver on first use. Throws `NoGpu`, or `DeviceError` for a driver that is unfit.
[[nodiscard]] const Driver& driver();

[[noreturn]] void throw_cuda_error(CUresult result, const char* action);

/// `action` goes after "cannot", as in "launch a kernel".
inline void check(CUresult result, const char* action) {
  if (result != CUDA_SUCCESS) throw_cuda_error(result, action);
}

/// Makes a context current for the length of a scope. A thread that had none keeps it.
class ContextScope {
 public:
  explicit ContextScope(CUcontext context) noexcept;
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope();

 private:
  CUcontext to_restore_ = nullptr;
};

/// A `ContextScope` in which loading and allocating spoil no graph capture that is under way.
class SetupScope {
 public:
  explicit SetupScope(CUcontext context) noexcept : context_(context) {
    driver().cuThreadExchangeStreamCaptureMode(&mode_);
  }
  ~SetupScope() { driver().cuThreadExchangeStreamCaptureMode(&mode_); }

 private:
  ContextScope context_;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

/// One of the driver's objects, such as an `Owned<CUevent>`.
template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, DriverFunction<CUresult (*)(Handle)>>;

[[nodiscard]] Owned<CUevent> make_event(unsigned flags);
/// The number of the capture that `stream` is part of, or zero.
[[nodiscard]] cuuint64_t capture_of(CUstream stream);

[[nodiscard]] inline CUdeviceptr to_device_pointer(const void* address) {
  return reinterpret_cast<CUdeviceptr>(address);
}
[[nodiscard]] inline void* to_address(CUdeviceptr pointer) {
  return reinterpret_cast<void*>(pointer);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace tc::runtime
