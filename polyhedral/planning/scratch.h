#pragma once

#include <map>
#include <vector>

#include "polyhedral/planning/launches.h"

namespace tc::polyhedral {

struct Scratch {
  std::map<TensorId, int64_t> offset_bytes;
  int64_t total_bytes = 0;
};

/// Places the temporaries, so that one takes the memory of others that are no longer needed. Only launches of
/// one stream hand memory to each other, as those run in order.
[[nodiscard]] Scratch place_temporaries(const Flow& flow, const std::vector<Bundle>& bundles);

}  // namespace tc::polyhedral
