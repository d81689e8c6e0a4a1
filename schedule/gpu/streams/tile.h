#pragma once

#include <vector>

#include "schedule/gpu/streams/stream.h"

namespace tc::schedule {

/// What the choice of a tile depends on.
struct TileCosts {
  /// Values that a thread reads from its neighbours' tiles, through shared memory.
  struct Exchange {
    Shape widths;  ///< Per dimension: how far it reads beyond its tile, on both sides together.
    int64_t element_bytes = 4;
  };

  Shape extents;                ///< Per dimension, the largest of any member.
  std::vector<Interval> reach;  ///< Per dimension.
  std::vector<Interval> halo;   ///< Per dimension.
  Shape pooled_runs;            ///< Per dimension; 1 without pooling.
  double instructions = 0;      ///< Per element.
  int64_t windows = 0;
  int64_t held_words = 0;            ///< Per element: of the earlier planes, and of the loads in flight.
  int64_t stored_row = 1;            ///< The last member's extent along the fastest dimension.
  std::vector<double> shared_loads;  ///< Per dimension: the loads per element that do not depend on it.
  double plane_count = 1;            ///< How many planes could be worked on at once.
  int64_t element_bytes = 4;
  std::vector<Exchange> exchanges;  ///< At least those that the kernel will have.
};

/// Sets `tile` and the flags, given the dimensions and the loads of `stream`. Fails, and decides
/// nothing, if no tile fits shared memory or with the best one the halos would multiply the work by more than
/// `most_repeats`.
[[nodiscard]] bool choose_tile(Context& context, Stream& stream, const TileCosts& costs, double most_repeats);

}  // namespace tc::schedule
