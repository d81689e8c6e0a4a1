#pragma once

#include <set>

#include "schedule/gpu/sweeps/sweep.h"

namespace tc::schedule::sweeps {

/// A stage together with the temporaries before it that it keeps on chip.
struct Cone {
  Sweep sweep;
  std::set<TensorId> inlined;
  int sharers = 1;        ///< How many stages would each compute its products.
  bool has_host = false;  ///< All the others are maps of its shape, so that one kernel can serve them.
};

/// Inlines into the stage at `position` as much as leaves it a sweep that fits `target`, but none of
/// `stored`.
[[nodiscard]] OrDeclined<Cone> largest_cone(const Flow& flow, size_t position,
                                            const std::set<TensorId>& stored, const Target& target);

}  // namespace tc::schedule::sweeps
