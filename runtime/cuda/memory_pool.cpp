#include "runtime/cuda/memory_pool.h"

#include <fmt/core.h>

#include <algorithm>

#include "tc/error.h"

namespace tc::runtime {

MemoryPool::MemoryPool(CUdevice device, CUcontext context, std::string device_name)
    : context_(context), device_name_(std::move(device_name)) {
  const SetupScope scope(context_);
  check(driver().cuDeviceTotalMem(&total_bytes_, device), "ask for the GPU's memory");
  cuuint64_t kept_bytes = total_bytes_ / 8;
  int has_pools = 0;
  check(driver().cuDeviceGetAttribute(&has_pools, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, device),
        "ask for the GPU's properties");
  if (has_pools == 0) {
    blocks_.emplace(context_, kept_bytes);
    return;
  }
  CUmemPoolProps properties{};
  properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.location.id = device;
  check(driver().cuMemPoolCreate(&pool_, &properties), "create a memory pool");
  check(driver().cuMemPoolSetAttribute(pool_, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &kept_bytes),
        "size the memory pool");
}

void* MemoryPool::allocate(int64_t bytes, Stream stream) {
  if (static_cast<size_t>(bytes) > total_bytes_) check_allocation(CUDA_ERROR_OUT_OF_MEMORY, bytes);
  const SetupScope scope(context_);
  CUdeviceptr block = 0;
  const size_t size = std::max<int64_t>(bytes, 1);
  auto* const queue = static_cast<CUstream>(stream);
  check_allocation(blocks_ ? blocks_->allocate(&block, size, queue)
                           : driver().cuMemAllocFromPoolAsync(&block, size, pool_, queue),
                   bytes);
  return to_address(block);
}

void MemoryPool::release(void* block, Stream stream) noexcept {
  const SetupScope scope(context_);
  if (blocks_) return blocks_->release(to_device_pointer(block), static_cast<CUstream>(stream));
  driver().cuMemFreeAsync(to_device_pointer(block), static_cast<CUstream>(stream));
}

Buffer MemoryPool::allocate_unordered(int64_t bytes) {
  const SetupScope scope(context_);
  CUdeviceptr block = 0;
  check_allocation(driver().cuMemAlloc(&block, std::max<int64_t>(bytes, 1)), bytes);
  return {to_address(block), [context = context_](void* address) {
            const SetupScope freeing(context);
            driver().cuMemFree(to_device_pointer(address));
          }};
}

void MemoryPool::check_allocation(CUresult result, int64_t bytes) {
  if (result != CUDA_ERROR_OUT_OF_MEMORY) return check(result, "allocate GPU memory");
  if (blocks_) {
    blocks_->trim();
  } else {
    driver().cuMemPoolTrimTo(pool_, 0);
  }
  throw OutOfMemoryError(fmt::format("out of memory on {}: cannot allocate {} bytes; the card has {} in all",
                                     device_name_, bytes, total_bytes_));
}

}  // namespace tc::runtime
