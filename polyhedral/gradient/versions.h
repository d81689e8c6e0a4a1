#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "dsl/chain_rule.h"
#include "polyhedral/gradient/writer.h"

namespace tc::polyhedral {

/// What one statement makes of a tensor. Nothing else writes it.
struct Version {
  TensorId tensor = 0;
  /// The version before, unless the statement plainly replaces all of it.
  std::optional<TensorId> old;
  /// In normal form and without checks. Only a recurrence's own reads are of `tensor`.
  dsl::Statement statement;
  /// The target's subscripts as they were written.
  std::vector<Expr> written;
  /// It sums the products of two operands, each of which meets many elements of the other.
  bool is_contraction = false;
  /// Of such operands, if both are of one 16-bit type and the gradient may be rounded to it.
  std::optional<Type> operand_type;

  bool is_ragged = false;  ///< The statement's value is masked by bounds that come from tensors.
  /// Of a history (polyhedral/gradient/cycles.h), whose statement says nothing: all that its loop reads.
  std::set<TensorId> looped;
  TensorId first_state = 0;  ///< What that has before the first pass.

  /// Whether each element is a function of other tensors, with `written` as its indices.
  [[nodiscard]] bool is_plain() const { return !old && statement.times.empty(); }
  /// The tensors on which it depends, but for itself.
  [[nodiscard]] std::set<TensorId> sources() const;
};

/// A loop whose passes have become the items of a batch (polyhedral/gradient/cycles.h).
struct Cycle {
  dsl::Loop loop;
  std::vector<dsl::Statement> body;  ///< Of one pass. What it does not write, it reads as versions.
  size_t first = 0;                  ///< The positions of the batch's versions.
  size_t end = 0;
  std::map<TensorId, TensorId>
      histories;  ///< Per tensor that a pass hands to the next: its values before each.
  std::map<TensorId, TensorId> results;  ///< Per tensor that the body writes: its values after each pass.
};

/// Statements in which no tensor changes once it has been read, so that a gradient can read any of them
/// later.
class Versions {
 public:
  /// Has `writer` repeat `statements`, each with a target of its own.
  Versions(Writer& writer, const std::vector<dsl::Statement>& statements, bool is_strict);

  /// In order.
  [[nodiscard]] const std::vector<Version>& all() const { return versions_; }
  /// Each comes after those inside it.
  [[nodiscard]] const std::vector<Cycle>& cycles() const { return cycles_; }
  [[nodiscard]] bool is_strict() const { return is_strict_; }
  /// What holds the values that the statements leave in `tensor`.
  [[nodiscard]] TensorId last_of(TensorId tensor) const;
  /// Null if `tensor` is no version.
  [[nodiscard]] const Version* find(TensorId tensor) const;
  /// The contraction of as many elements that `version` reads, if that is a plain map. Else null.
  [[nodiscard]] const Version* product_behind(const Version& version) const;
  /// The positions of the versions that depend on `tensor`.
  [[nodiscard]] const std::set<size_t>& readers_of(TensorId tensor) const;
  /// Accepts the reads of the versions that may hold an `INFINITY` which the program writes.
  [[nodiscard]] dsl::NodeTest masked() const;

 private:
  void add(Writer& writer, dsl::Statement statement);
  void add_all(Writer& writer, std::span<const dsl::Statement> statements);
  void append(Version version);
  // cycles.cpp
  void add_loop(Writer& writer, std::span<const dsl::Statement> statements);
  void record_histories(Writer& writer, Cycle& cycle, const std::set<TensorId>& states);
  void classify(const Writer& writer, Version& version);
  [[nodiscard]] std::optional<Type> narrow_type_of(const Writer& writer, Expr value) const;

  bool is_strict_;
  std::vector<Version> versions_;
  std::vector<Cycle> cycles_;
  std::map<TensorId, TensorId> latest_;
  std::map<TensorId, size_t> positions_;
  std::map<TensorId, std::set<size_t>> readers_;
  std::set<TensorId> masked_;
  std::map<TensorId, Type> rounded_;  ///< The versions whose values were all cast to a 16-bit type.
};

/// `read` of another tensor.
[[nodiscard]] Expr redirected(const Expr& read, TensorId tensor);

}  // namespace tc::polyhedral
