#pragma once

#include <cstdint>

namespace tc::plan {

/// What lowering knows of the host's processor, for the `cpu` device.
struct Processor {
  int64_t vector_bytes = 16;
  int64_t vector_registers = 16;
  int64_t threads = 1;
  int64_t l1_bytes = 32 << 10;   ///< Of data, for one core.
  int64_t l2_bytes = 512 << 10;  ///< For one core.
};

}  // namespace tc::plan
