#pragma once

#include <utility>
#include <vector>

#include "schedule/groups/group.h"
#include "schedule/groups/siblings.h"

// A flow is pure: a scatter onto a tensor defines a new one. Here the two come to share their memory.
namespace tc::schedule {

[[nodiscard]] inline bool is_slice(const Stage& stage) {
  const auto* scatter = std::get_if<Scatter>(&stage.form);
  return scatter != nullptr && scatter->is_injective;
}

/// The tensor in whose memory `tensor` lies.
[[nodiscard]] inline TensorId memory_of(const Flow& flow, TensorId tensor) {
  return flow.tensors[tensor].home.value_or(tensor);
}

/// Sets `Tensor::home` for each scatter onto an earlier version, and first copies aside what is still to be
/// read of that. Then joins neighbouring slices that one thread can write in turn. Needs: the final order.
[[nodiscard]] std::vector<Group> update_in_place(Context& context, std::vector<Group> groups);

/// Pairs of an input's slot and that of an output that is updated in place, such that no update changes an
/// element that is read of the input.
[[nodiscard]] std::vector<std::pair<int, int>> inputs_clear_of_updates(const Flow& flow);

}  // namespace tc::schedule
