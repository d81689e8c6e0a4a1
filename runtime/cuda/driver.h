#pragma once

#include <cuda.h>

#include <memory>

#include "runtime/shared_library.h"

// The first forms of these two, which every driver has whatever the header's version.
#undef cuEventElapsedTime
#undef cuStreamGetCaptureInfo

namespace tc::runtime {

struct Driver {
  SharedLibrary library;
  TC_IMPORT(cuCtxGetCurrent);
  TC_IMPORT(cuCtxGetStreamPriorityRange);
  TC_IMPORT(cuCtxSetCurrent);
  TC_IMPORT(cuCtxSynchronize);
  TC_IMPORT(cuDeviceGet);
  TC_IMPORT(cuDeviceGetAttribute);
  TC_IMPORT(cuDeviceGetCount);
  TC_IMPORT(cuDeviceGetName);
  TC_IMPORT(cuDevicePrimaryCtxRetain);
  TC_IMPORT(cuDeviceTotalMem);
  TC_IMPORT(cuDriverGetVersion);
  TC_IMPORT(cuEventCreate);
  TC_IMPORT(cuEventDestroy);
  TC_IMPORT(cuEventRecord);
  TC_IMPORT(cuEventSynchronize);
  TC_IMPORT(cuFuncSetAttribute);
  TC_IMPORT(cuGetErrorName);
  TC_IMPORT(cuGetErrorString);
  TC_IMPORT(cuGraphDestroy);
  TC_IMPORT(cuGraphExecDestroy);
  TC_IMPORT(cuGraphInstantiateWithFlags);
  TC_IMPORT(cuGraphLaunch);
  TC_IMPORT(cuInit);
  TC_IMPORT(cuLaunchKernelEx);
  TC_IMPORT(cuMemAlloc);
  TC_IMPORT(cuMemAllocFromPoolAsync);
  TC_IMPORT(cuMemFree);
  TC_IMPORT(cuMemFreeAsync);
  TC_IMPORT(cuMemFreeHost);
  TC_IMPORT(cuMemHostAlloc);
  TC_IMPORT(cuMemHostGetDevicePointer);
  TC_IMPORT(cuMemPoolCreate);
  TC_IMPORT(cuMemPoolSetAttribute);
  TC_IMPORT(cuMemPoolTrimTo);
  TC_IMPORT(cuMemcpyAsync);
  TC_IMPORT(cuModuleGetFunction);
  TC_IMPORT(cuModuleLoadData);
  TC_IMPORT(cuModuleUnload);
  TC_IMPORT(cuStreamBeginCapture);
  TC_IMPORT(cuStreamCreate);
  TC_IMPORT(cuStreamCreateWithPriority);
  TC_IMPORT(cuStreamDestroy);
  TC_IMPORT(cuStreamEndCapture);
  TC_IMPORT(cuStreamSynchronize);
  TC_IMPORT(cuStreamWaitEvent);
  TC_IMPORT(cuThreadExchangeStreamCaptureMode);

  using ElapsedTime = CUresult (*)(float*, CUevent, CUevent);
  using GetCaptureInfo = CUresult (*)(CUstream, CUstreamCaptureStatus*, cuuint64_t*);
  ElapsedTime cuEventElapsedTime = library.function<ElapsedTime>("cuEventElapsedTime");
  GetCaptureInfo cuStreamGetCaptureInfo = library.function<GetCaptureInfo>("cuStreamGetCaptureInfo");
};

/// Loads and starts the driver on first use. Throws `DeviceError` if it is missing or finds no GPU.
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
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, CUresult (*)(Handle)>;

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
