// A stand-in for libcuda.so.1, with one GPU whose memory is the host's and whose kernels do nothing.
// The environment chooses its driver's version, what starting it gives, and whether it has memory pools.

#include <cuda.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <set>

#include "runtime/call.h"

#undef cuEventElapsedTime
#undef cuStreamGetCaptureInfo

namespace {

constexpr size_t kTotalBytes = size_t{64} << 20;

struct State {
  pid_t starter = 0;
  std::map<CUdeviceptr, size_t> blocks;
  std::set<void*> mapped;
  long long next_bad_subscript = 0;
  std::map<tc::runtime::Fault*, long long> queued_faults;
};
State& state = *new State;  // Outlives the handlers that run at exit.

int setting(const char* name, int otherwise) {
  const char* const text = std::getenv(name);
  return text != nullptr ? std::atoi(text) : otherwise;
}

bool has_pools() { return setting("MOCK_CUDA_POOLS", 1) != 0; }

/// A real driver may hang in a forked child.
CUresult enter() {
  if (state.starter != getpid()) std::abort();
  return CUDA_SUCCESS;
}

template <class Value>
CUresult give(Value* place, Value value) {
  *place = value;
  return enter();
}

template <class Handle>
CUresult give_handle(Handle* place) {
  return give(place, reinterpret_cast<Handle>(&state));
}

}  // namespace

#define MOCK_NOTHING(name, ...) \
  CUresult name(__VA_ARGS__) { return enter(); }

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): cuda.h has other names.
extern "C" {

// For the tests.

long mock_allocations = 0;
long mock_allocated_bytes = 0;
long mock_event_waits = 0;
long mock_capture = 0;  ///< Unless zero, every stream is part of the capture with this number.

/// The next kernel, which must check its subscripts, meets this one.
void mock_meet_bad_subscript(int value) { state.next_bad_subscript = value; }

/// The queued kernels run, and do what the prelude's `tc_report` does.
void mock_finish_kernels() {
  for (const auto& [fault, value] : state.queued_faults) {
    *fault = {.claimed = 1, .site = 1, .value = value, .alarm = fault->alarm};
    *fault->alarm = 1;
  }
  state.queued_faults.clear();
}

// The driver.

CUresult cuInit(unsigned) {
  state.starter = getpid();
  return static_cast<CUresult>(setting("MOCK_CUDA_START", CUDA_SUCCESS));
}
CUresult cuDriverGetVersion(int* version) {
  return give(version, setting("MOCK_CUDA_VERSION", CUDA_VERSION));
}
CUresult cuGetErrorName(CUresult, const char** name) { return give(name, "CUDA_ERROR_MOCK"); }
CUresult cuGetErrorString(CUresult result, const char** text) {
  return give(text,
              result == CUDA_ERROR_SYSTEM_DRIVER_MISMATCH ? "unsupported driver combination" : "failure");
}

CUresult cuDeviceGetCount(int* count) { return give(count, 1); }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return give(device, ordinal); }
CUresult cuDeviceTotalMem(size_t* bytes, CUdevice) { return give(bytes, kTotalBytes); }
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) { return give_handle(context); }
CUresult cuCtxGetCurrent(CUcontext* context) { return give_handle(context); }
CUresult cuDeviceGetName(char* name, int size, CUdevice) {
  std::snprintf(name, size, "Mock GPU");
  return enter();
}
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice) {
  std::map<CUdevice_attribute, int> values = {
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 8},
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 108},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 163 << 10},
      {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 2048},
      {CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR, 32},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, 164 << 10},
      {CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK, 1 << 10},
      {CU_DEVICE_ATTRIBUTE_CLOCK_RATE, 1410000},
      {CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, 1215000},
      {CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, 5120},
      {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 40 << 20},
      {CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO, 2},
      {CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, has_pools()}};
  return give(value, values[which]);
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  if (mock_allocated_bytes + bytes > kTotalBytes) return CUDA_ERROR_OUT_OF_MEMORY;
  ++mock_allocations;
  mock_allocated_bytes += static_cast<long>(bytes);
  *address = reinterpret_cast<CUdeviceptr>(std::aligned_alloc(256, (bytes + 255) / 256 * 256));
  return give(&state.blocks[*address], bytes);
}
CUresult cuMemFree(CUdeviceptr address) {
  mock_allocated_bytes -= static_cast<long>(state.blocks.extract(address).mapped());
  std::free(reinterpret_cast<void*>(address));
  return enter();
}
CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps*) {
  return has_pools() ? give_handle(pool) : CUDA_ERROR_NOT_SUPPORTED;
}
CUresult cuMemAllocFromPoolAsync(CUdeviceptr* address, size_t bytes, CUmemoryPool, CUstream) {
  return has_pools() ? cuMemAlloc(address, bytes) : CUDA_ERROR_NOT_SUPPORTED;
}
CUresult cuMemFreeAsync(CUdeviceptr address, CUstream) {
  return has_pools() ? cuMemFree(address) : CUDA_ERROR_NOT_SUPPORTED;
}
CUresult cuMemHostAlloc(void** address, size_t bytes, unsigned) {
  return give(address, *state.mapped.insert(std::malloc(bytes)).first);
}
CUresult cuMemHostGetDevicePointer(CUdeviceptr* pointer, void* address, unsigned) {
  return give(pointer, reinterpret_cast<CUdeviceptr>(address));
}
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream) {
  std::memcpy(reinterpret_cast<void*>(to), reinterpret_cast<void*>(from), bytes);
  return enter();
}

CUresult cuLaunchKernelEx(const CUlaunchConfig*, CUfunction, void** parameters, void**) {
  for (; state.next_bad_subscript != 0; ++parameters) {
    void* const address = *static_cast<void**>(*parameters);
    if (!state.mapped.contains(address)) continue;
    state.queued_faults[static_cast<tc::runtime::Fault*>(address)] = state.next_bad_subscript;
    state.next_bad_subscript = 0;
  }
  return enter();
}
CUresult cuCtxSynchronize() {
  mock_finish_kernels();
  return enter();
}
CUresult cuStreamSynchronize(CUstream) { return cuCtxSynchronize(); }
CUresult cuModuleUnload(CUmodule) { return cuCtxSynchronize(); }

CUresult cuEventCreate(CUevent* event, unsigned) { return give_handle(event); }
CUresult cuStreamWaitEvent(CUstream, CUevent, unsigned) {
  return give(&mock_event_waits, mock_event_waits + 1);
}
CUresult cuStreamGetCaptureInfo(CUstream, CUstreamCaptureStatus* status, cuuint64_t* number) {
  *number = mock_capture;
  return give(status, mock_capture != 0 ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE);
}

MOCK_NOTHING(cuCtxGetStreamPriorityRange, int*, int*)
MOCK_NOTHING(cuCtxSetCurrent, CUcontext)
MOCK_NOTHING(cuEventDestroy, CUevent)
MOCK_NOTHING(cuEventElapsedTime, float*, CUevent, CUevent)
MOCK_NOTHING(cuEventRecord, CUevent, CUstream)
MOCK_NOTHING(cuEventSynchronize, CUevent)
MOCK_NOTHING(cuFuncSetAttribute, CUfunction, CUfunction_attribute, int)
MOCK_NOTHING(cuTensorMapEncodeTiled, CUtensorMap*, CUtensorMapDataType, cuuint32_t, void*, const cuuint64_t*,
             const cuuint64_t*, const cuuint32_t*, const cuuint32_t*, CUtensorMapInterleave,
             CUtensorMapSwizzle, CUtensorMapL2promotion, CUtensorMapFloatOOBfill)
MOCK_NOTHING(cuGraphDestroy, CUgraph)
MOCK_NOTHING(cuGraphExecDestroy, CUgraphExec)
MOCK_NOTHING(cuGraphInstantiateWithFlags, CUgraphExec*, CUgraph, unsigned long long)
MOCK_NOTHING(cuGraphLaunch, CUgraphExec, CUstream)
MOCK_NOTHING(cuMemFreeHost, void*)
MOCK_NOTHING(cuMemPoolSetAttribute, CUmemoryPool, CUmemPool_attribute, void*)
MOCK_NOTHING(cuMemPoolTrimTo, CUmemoryPool, size_t)
MOCK_NOTHING(cuModuleGetFunction, CUfunction*, CUmodule, const char*)
MOCK_NOTHING(cuModuleLoadData, CUmodule*, const void*)
MOCK_NOTHING(cuStreamBeginCapture, CUstream, CUstreamCaptureMode)
MOCK_NOTHING(cuStreamCreate, CUstream*, unsigned)
MOCK_NOTHING(cuStreamCreateWithPriority, CUstream*, unsigned, int)
MOCK_NOTHING(cuStreamDestroy, CUstream)
MOCK_NOTHING(cuStreamEndCapture, CUstream, CUgraph*)
MOCK_NOTHING(cuThreadExchangeStreamCaptureMode, CUstreamCaptureMode*)

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
