#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dsl/graph.h"
#include "polyhedral/ir.h"

namespace tc::polyhedral {

/// A graph holds no `linear` node but in sizes, so any other becomes a sum. Other kinds of node stay.
[[nodiscard]] Expr written_out(const Expr& linear);

/// Collects new statements for a graph, from expressions in the algebra's normal form.
class Writer {
 public:
  explicit Writer(dsl::Graph& graph) : graph_(graph) {}

  [[nodiscard]] dsl::TensorInfo info_of(TensorId tensor) const { return graph_.tensors[tensor]; }
  [[nodiscard]] Extents shape_of(TensorId tensor) const { return graph_.tensors[tensor].shape; }
  /// The element at `subscripts`, or else at the tensor's `element_variables`.
  [[nodiscard]] Expr read(TensorId tensor, const std::vector<Expr>& subscripts) const;
  [[nodiscard]] Expr read(TensorId tensor) const;

  [[nodiscard]] dsl::Graph& graph() const { return graph_; }

  /// A tensor of zeros.
  [[nodiscard]] TensorId add_tensor(std::string name, Type type, Extents shape);
  /// The indices of `statement` may have any ids, and it needs neither a place nor a condition.
  void write(dsl::Statement statement);
  /// The same for a statement that may read other elements of its target.
  void write_recurrence(dsl::Statement statement);
  /// A new tensor, each element of which is `value` at its `element_variables`.
  [[nodiscard]] TensorId define(std::string name, const Extents& shape, const Expr& value);
  /// Gives a tensor to the sum of `term` over `summed`, for those of `indices` that it uses, and reads that.
  [[nodiscard]] Expr tabulate(std::string name, const std::vector<Expr>& indices, const Expr& term,
                              const std::vector<Expr>& summed = {});

  // Of the statements to come.
  std::string place;
  std::optional<Type> narrow_type;  ///< For those that are sums.

  std::vector<dsl::Statement> statements;

 private:
  dsl::Graph& graph_;
};

}  // namespace tc::polyhedral
