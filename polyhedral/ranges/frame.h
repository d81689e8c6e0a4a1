#pragma once

#include <optional>
#include <vector>

#include "polyhedral/ranges/bindings.h"

namespace tc::polyhedral {

/// One call of a definition, on its way into the graph.
struct Frame {
  struct Step {
    std::optional<Draft> draft;           ///< Of an assignment.
    std::vector<dsl::Statement> inlined;  ///< Of a call.
    std::vector<dsl::TensorId> results;   ///< Of a call: the callee's outputs.
  };

  const dsl::typed::Definition& definition;
  Bindings bindings;
  /// Per output, the caller's buffer. Only the outermost call has any.
  std::vector<std::optional<dsl::ArgumentType>> starts;
  std::vector<Step> steps;

  [[nodiscard]] std::optional<dsl::ArgumentType> start_of(dsl::TensorId local) const {
    const std::optional<size_t> output = definition.tensors[local].starts_output;
    return output && *output < starts.size() ? starts[*output] : std::nullopt;
  }
};

/// Settles the ranges of the frame's statements and the shapes of its tensors, and inlines its calls.
void settle_shapes(Frame& frame, Elaboration& elaboration);

/// The statements of a settled frame, with those that give tensors their starting values.
[[nodiscard]] std::vector<dsl::Statement> sequence_statements(Frame& frame, Elaboration& elaboration);

}  // namespace tc::polyhedral
