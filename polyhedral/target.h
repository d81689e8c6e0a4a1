#pragma once

#include <cstdint>

#include "dsl/type.h"

namespace tc::polyhedral {

class Libraries;

/// What lowering knows of the device. The defaults describe an H100; the `cpu` device uses them too, so that
/// it runs the mappings that a GPU would.
struct Target {
  int architecture = 90;  ///< As in `sm_90`.
  int multiprocessors = 132;
  int64_t shared_bytes_per_block = 232448;  ///< With the opt-in.
  int64_t l2_bytes = int64_t{50} << 20;
  int64_t scratch_bytes =
      int64_t{5} << 28;  ///< A call whose temporaries would take more runs in chunks, if it can.
  /// Null where library steps are only imitated, as on the cpu. A plan then has one only if an option asks.
  const Libraries* libraries = nullptr;
  bool is_strict = false;  ///< The language's strict numerics.
};

/// How the argument in one slot lies in memory.
struct Layout {
  dsl::Strides strides;      ///< Empty stands for row-major.
  int alignment_bytes = 16;  ///< A power of two, at most 16, that divides the address.
  bool is_by_value = false;  ///< A scalar that the host holds.
};

}  // namespace tc::polyhedral
