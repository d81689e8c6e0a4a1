#pragma once

#include <memory>

#include "autotune/protocol.h"
#include "runtime/device.h"

namespace tc::autotune {

/// Compares one output with what it held at first, on the device. A floating value may differ by `tolerance`
/// times the sum of its own size and the mean size; NaN and the infinities must match.
class OutputCheck {
 public:
  OutputCheck(runtime::Device& device, const SlotData& slot, void* first_byte, double tolerance);

  [[nodiscard]] int64_t count_differences() const;

 private:
  runtime::Device& device_;
  void* actual_;
  int64_t count_;
  double tolerance_;
  runtime::Buffer expected_;
  runtime::Buffer totals_;
  std::unique_ptr<runtime::Executable> comparison_;
};

}  // namespace tc::autotune
