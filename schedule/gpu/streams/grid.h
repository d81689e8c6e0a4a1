#pragma once

#include <vector>

#include "schedule/gpu/streams/members.h"

namespace tc::schedule {

/// How a stream is spread over threads, blocks and steps.
struct StreamGrid {
  /// One dimension of the plane. Several blocks along it overlap by a halo, which each computes for itself.
  struct Side {
    size_t dimension = 0;
    int64_t tile = 1;
    int64_t threads = 1;
    Extent blocks = 1;
    int64_t skipped = 0;  ///< The threads before the first one that stores.
    int64_t storing = 1;  ///< The threads that store.
  };
  std::vector<Side> sides;

  /// The dimensions that are neither in the plane nor the first walked one. For the other walked ones, the
  /// extent is the period at which their diagonals wrap around.
  std::vector<size_t> batch;
  Extents batch_extents;
  int64_t planes_per_block = 1;

  /// A long walk is cut into segments, each of which starts early to fill its registers.
  int64_t segments = 1;
  Extent segment_length = 1;
  int64_t first_step = 0;
  Extent steps = 1;

  int64_t unroll = 1;
  int64_t resident_blocks = 1;

  [[nodiscard]] int64_t plane_threads() const;
  [[nodiscard]] int64_t threads() const { return plane_threads() * planes_per_block; }
  /// The extents that a block's number splits into: the batch's runs, the segments, then the sides.
  [[nodiscard]] Extents block_shape() const;
};

[[nodiscard]] StreamGrid choose_grid(Context& context, const Stream& stream,
                                     const std::vector<Member>& members);

}  // namespace tc::schedule
