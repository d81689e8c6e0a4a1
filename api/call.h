#pragma once

#include <optional>
#include <span>
#include <string>

#include "dsl/graph.h"
#include "tc/tc.h"

namespace tc::api {

/// What a caller passes. There is an entry in `outputs` for each output of the definition.
struct Call {
  std::span<const Argument> inputs;
  std::span<const Output> outputs;
  Stream stream = nullptr;

  [[nodiscard]] size_t slot_count() const { return inputs.size() + 2 * outputs.size(); }

  /// The caller's tensor in `slot` (dsl/graph.h). Null for a number, and where none was given.
  [[nodiscard]] const DLTensor* tensor_in(size_t slot) const {
    if (slot < inputs.size()) return inputs[slot].tensor();
    slot -= inputs.size();
    return slot < outputs.size() ? outputs[slot].start() : outputs[slot - outputs.size()].buffer();
  }
};

/// Whether the call must allocate this output.
[[nodiscard]] inline bool is_new(const Output& output) {
  return output.buffer() == nullptr && output.request() != dsl::Request::skip;
}

}  // namespace tc::api
