#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dsl/graph.h"
#include "dsl/typed.h"
#include "polyhedral/ranges/elaborate.h"
#include "polyhedral/ranges/parts.h"
#include "polyhedral/ranges/scalars.h"
#include "polyhedral/ranges/solver.h"

namespace tc::polyhedral {

/// No index, extent or element count may pass this, which leaves later arithmetic room in `int64_t`.
inline constexpr int64_t kLargestExtent = int64_t{1} << 60;
/// In a shape, a dimension that no statement has given an extent yet.
inline constexpr int64_t kOpenExtent = -1;

/// What all the inlined calls of one graph share.
struct Elaboration {
  explicit Elaboration(const dsl::Signature& signature)
      : scalars(graph, signature), parts(graph), is_strict(signature.is_strict) {}

  dsl::Graph graph;
  Scalars scalars;
  Parts parts;
  bool is_strict;
  Need need = Need::all;
  Solver solver;
  int derivatives = 0;                 ///< How many have been inlined so far.
  std::vector<dsl::Type> saved_types;  ///< Of the last outputs, if the call is a forward pass.
  std::optional<Saving> saving;        ///< Filled by a forward pass, if it is there.
};

/// A statement on the way to its ranges. It is a `typed::Assignment` with the graph's tensor ids, and
/// with sizes replaced and constants folded.
struct Draft {
  struct Index {
    dsl::syntax::Name name;
    dsl::Expr variable;  ///< Without bounds.
    bool is_given = false;
    std::vector<dsl::Expr> constraints;    ///< From a `where` whose bounds hold other indices.
    std::optional<dsl::IndexRange> range;  ///< Absent until settled. An empty one has the size 0.
    bool is_loop = false;
    /// Its bounds, if either comes from a tensor. `constraints` then are their affine parts, and `range`
    /// holds all values for which the accesses can be in range.
    struct Ragged {
      dsl::Expr lower;
      dsl::Expr upper;
      /// Per end of `range`, what keeps it from being wider. Empty if the bounds themselves do.
      std::string below;
      std::string above;
    };
    std::optional<Ragged> ragged;

    /// The variable with its range, which is settled.
    [[nodiscard]] dsl::Expr ranged() const;
  };

  std::vector<Index> indices;
  dsl::Statement statement;  ///< Without indices, and with the condition "true".
  std::vector<dsl::Expr> exists;
  std::vector<dsl::typed::Access> accesses;
  dsl::Span span;          ///< Of the target.
  bool is_padded = false;  ///< Points that miss the target are dropped.

  /// The ids of the variables in `exprs`, and of those on which their ranges depend, ascending.
  [[nodiscard]] std::vector<int> indices_behind(const std::vector<dsl::Expr>& exprs) const;
  [[nodiscard]] bool is_settled(const std::vector<int>& ids) const;
  /// The variables of the loops, with their ranges.
  [[nodiscard]] std::vector<dsl::Expr> passes() const;
  enum class Empty : uint8_t { as_nothing, as_first_value };
  /// The condition that these indices lie in their ranges. One that is not settled need only meet its
  /// constraints, or else not be negative.
  [[nodiscard]] dsl::Expr domain_of(const std::vector<int>& ids, Empty empty = Empty::as_nothing) const;
  /// Where `read` is written.
  [[nodiscard]] const dsl::Span& span_of(const dsl::Expr& read) const;
  /// Where the first read of `tensor` is written.
  [[nodiscard]] const dsl::Span& span_of_first(dsl::TensorId tensor) const;
};

}  // namespace tc::polyhedral
