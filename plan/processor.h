#pragma once

#include <cstdint>

#include "plan/target.h"

namespace tc::plan {

/// What lowering knows of the host's processor, for the `cpu` device.
struct Processor {
  int64_t vector_bytes = 16;
  int64_t vector_registers = 16;
  int64_t multiplies_bfloat16 = 0;  ///< 1 if one instruction adds two products of `bfloat16` to a `float`.
  int64_t threads = 1;
  int64_t l1_bytes = 32 << 10;   ///< Of data, for one core.
  int64_t l2_bytes = 512 << 10;  ///< For one core.
  /// Scales what a task, a table or more code costs however small the tensors are. Tests lower it, so that
  /// small tensors meet the mappings of large ones.
  double fixed_costs = 1;
};

/// Refers to `processor`. The rates are for the passes that both back ends share: a core does about seven
/// operations in the time that it takes to store a word in its second cache and load it again.
[[nodiscard]] inline Target target_of(const Processor& processor, int64_t memory_bytes) {
  return {.multiprocessors = 1,
          .l2_bytes = processor.l2_bytes,
          .rates = {.instructions_per_us = 5e4, .memory_bytes_per_us = 6e4, .launch_us = 0.1},
          .memory_bytes = memory_bytes,
          .processor = &processor};
}

}  // namespace tc::plan
