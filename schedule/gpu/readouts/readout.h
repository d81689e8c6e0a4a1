#pragma once

#include <map>
#include <vector>

#include "schedule/groups/group.h"

namespace tc::schedule {

/// Recurrences of one shape whose states only sums read, as in a selective scan and its gradient. One kernel
/// takes all those sums while it has the states in registers.
///
/// Each lane needs only its own last state. *Early* tracks run the way of the first. *Late* ones run the
/// other way, and may read the early ones, whose states are then kept every few steps and computed again in
/// between.
struct Readout {
  struct Track {
    TensorId tensor = 0;
    Expr value;
    bool is_late = false;
  };
  /// It adds `term` up over those of the indices that its subscripts lack.
  struct Sum {
    TensorId tensor = 0;
    Expr term;
    std::vector<Expr> subscripts;
    Expr result;  ///< What is stored, in terms of those and of the total as member 0.
  };

  std::vector<Expr> indices;
  size_t time = 0;        ///< Among those.
  int64_t direction = 1;  ///< In which the early tracks go.
  std::vector<Track> tracks;
  std::vector<Sum> sums;

  [[nodiscard]] std::vector<Expr> lanes() const;
  /// How many steps of the early tracks `read`, of a track, lies ahead of the point at hand.
  [[nodiscard]] int64_t lead_of(const Expr& read) const;
};

/// By the tensor of the last of their stages.
using Readouts = std::map<TensorId, Readout>;

/// Finds readouts where the states would be too many for the cache. Each sum gets a stage of its own, and
/// those and the tracks become `Swept`.
[[nodiscard]] Readouts form_readouts(Context& context);

/// Whether the threads of a warp can share a last lane index of this extent.
[[nodiscard]] bool has_readout_layout(int64_t extent);

[[nodiscard]] Parts map_readout(Context& context, const Readout& readout);

}  // namespace tc::schedule
