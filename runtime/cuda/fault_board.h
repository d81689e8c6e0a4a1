#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "runtime/call.h"
#include "runtime/cuda/driver.h"

namespace tc::runtime {

/// The fault record of one executable, in host memory that the GPU can write.
struct FaultWatch {
  std::shared_ptr<Fault> record;
  void* device_address = nullptr;
  std::vector<std::string> messages;

  void raise() const { raise_fault(*record, messages); }
};

/// All the fault records of a GPU. One that holds a fault outlives its executable until that has been raised.
class FaultBoard {
 public:
  explicit FaultBoard(CUcontext context) : context_(context) {}

  [[nodiscard]] std::shared_ptr<const FaultWatch> watch(std::vector<std::string> messages);
  /// Throws `ArgumentError` for the first fault there is.
  void raise();

 private:
  CUcontext context_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<const FaultWatch>> watches_;
};

}  // namespace tc::runtime
