#pragma once

#include <cstdint>
#include <vector>

#include "dsl/extent.h"

namespace tc::plan {

/// How the copy engine of sm_90 (TMA) sees a tensor of 16-bit elements. It copies one box at a time to shared
/// memory, in rows of 128 or 64 bytes with a swizzle as wide, and gives zeros for what lies outside the
/// extents.
struct TensorMap {
  static constexpr size_t kMostDimensions = 5;
  static constexpr int64_t kMostBoxExtent = 256;

  struct Dimension {
    dsl::Extent extent = 1;
    dsl::Extent stride = 1;  ///< In elements. 1 for the first dimension, and whole vectors for the others.
    int64_t box = 1;

    bool operator==(const Dimension&) const = default;
  };

  dsl::Extent offset = 0;             ///< Of the first element, in whole vectors.
  std::vector<Dimension> dimensions;  ///< The first runs fastest in a box.

  bool operator==(const TensorMap&) const = default;
};

}  // namespace tc::plan
