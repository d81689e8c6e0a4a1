#pragma once

#include <vector>

#include "polyhedral/streams/stream.h"

namespace tc::polyhedral {

/// Stages that become one kernel, or one mapping's kernels.
struct Group {
  std::vector<Stage> stages;
  const Stream* stream = nullptr;  ///< Set if the stages are its members.
  bool is_cascade = false;         ///< Each stage feeds later ones alone (cascade/map_cascade.h).
};

/// A group per stream, where its last member is, and per other stage.
[[nodiscard]] std::vector<Group> group_streams(const Flow& flow, const std::vector<Stream>& streams);

/// Joins groups of one `Map` stage that have one shape, read the same elements of a large tensor and depend
/// on each other at most element for element, so that one kernel loads and computes once what they have in
/// common. Keeps the order valid.
[[nodiscard]] std::vector<Group> join_siblings(Context& context, std::vector<Group> singles);

}  // namespace tc::polyhedral
