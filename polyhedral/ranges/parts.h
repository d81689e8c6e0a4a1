#pragma once

#include <map>
#include <vector>

#include "dsl/graph.h"

namespace tc::polyhedral {

/// Ranges and shapes are settled on complex tensors. Each then gets a real one for its *parts*, with a
/// further, last dimension of 2, and only those are read and written from there on.
class Parts {
 public:
  explicit Parts(dsl::Graph& graph) : graph_(graph) {}

  /// The parts of `tensor`, whose shape is settled. A tensor that is not complex is its own.
  [[nodiscard]] dsl::TensorId of(dsl::TensorId tensor);
  /// A complex tensor whose parts are `parts`.
  [[nodiscard]] dsl::TensorId whole_of(dsl::TensorId parts);
  /// One part of the complex `value`, which the `int64` `which` picks.
  [[nodiscard]] dsl::Expr part_of(const dsl::Expr& value, const dsl::Expr& which);

  /// Rewrites `statements` to hold nothing complex.
  void separate(std::vector<dsl::Statement>& statements);

 private:
  void separate(dsl::Statement statement, std::vector<dsl::Statement>& result);

  dsl::Graph& graph_;
  std::map<dsl::TensorId, dsl::TensorId> parts_;
};

}  // namespace tc::polyhedral
