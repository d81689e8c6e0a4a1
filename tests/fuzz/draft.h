#pragma once

#include <span>
#include <string>
#include <vector>

#include "tests/fuzz/sample.h"
#include "tests/fuzz/term.h"

namespace tc::fuzz {

/// What the interpreter and the emulator get through in a few hundredths of a second.
inline constexpr int64_t kMostElements = 40'000;
inline constexpr int64_t kMostPoints = 500'000;
inline constexpr size_t kMostRank = 7;

struct Index {
  std::string name;
  int64_t count = 1;
  int64_t first = 0;
  std::string start;  ///< If not empty, another index at which the range starts instead.
};
using Scope = std::vector<Index>;

struct Subscript {
  Subscript(const Index& index) : text(index.name), min(index.first), max(index.first + index.count - 1) {}
  Subscript(std::string spelling, int64_t least, int64_t most)
      : text(std::move(spelling)), min(least), max(most) {}

  std::string text;
  int64_t min;
  int64_t max;
};
using Subscripts = std::vector<Subscript>;

struct Array {
  std::string name;
  dsl::Shape shape;
  Term values;
  bool is_input = false;
  std::string declaration;  ///< Of its type and shape, which only an output may have.
};

[[nodiscard]] Scope scope_of(const dsl::Shape& shape, std::string_view names = "ijklmnopq");
[[nodiscard]] dsl::Shape shape_of(const Scope& scope);
/// How long a new dimension of `shape` may be. An empty one counts as 1, since a later step may reduce it
/// away.
[[nodiscard]] int64_t room(int64_t most, const dsl::Shape& shape);
[[nodiscard]] int64_t room(int64_t most, const Scope& scope);
[[nodiscard]] Scope operator+(Scope left, const Scope& right);
[[nodiscard]] Subscripts bare(const Scope& scope);
/// `stride * left + right`.
[[nodiscard]] Subscript strided(int64_t stride, const Subscript& left, const Subscript& right);
[[nodiscard]] Subscript constant(int64_t value);
[[nodiscard]] std::string access(const std::string& name, const Subscripts& subscripts);

/// A program in the making, and the random expressions that its next statement may hold.
class Draft {
 public:
  /// With `allows_transforms`, no floating sum counts as exact.
  Draft(Dice& source_of_chance, bool needs_reals, bool allows_transforms);

  Dice& dice;
  const bool has_reals;
  const Arithmetic arithmetic;
  std::vector<Array> arrays;  ///< Those that expressions may read.
  std::vector<Parameter> parameters;
  std::string body;

  /// Now and then zero. Never more than `most`, unless that is zero.
  [[nodiscard]] int64_t extent(int64_t most);
  [[nodiscard]] Operand place(std::string name, const dsl::Shape& shape, bool may_overlap);
  [[nodiscard]] std::string next_name();
  [[nodiscard]] dsl::Type any_type(bool is_real);
  Array add_input(const dsl::Shape& shape, bool is_real);
  /// Finite multiples of `kCoarseGrid` times `scale`, a power of two. The array's analysis leaves the scale
  /// out.
  Array add_scaled_input(const dsl::Shape& shape, double scale);
  void write(const std::string& target, std::string_view assignment, const Term& value, const Scope& scope);

  /// Padded if a subscript leaves the array.
  [[nodiscard]] Term read(const Array& array, const Subscripts& subscripts);
  /// With whichever subscripts of `scope` suit the array.
  [[nodiscard]] Term read_in(const Array& array, const Scope& scope);
  [[nodiscard]] Term read_new_input(const Scope& scope, bool is_real);
  [[nodiscard]] Subscript gathered(const Scope& scope, int64_t extent);
  [[nodiscard]] Term number(bool is_real);
  [[nodiscard]] Term leaf(const Scope& scope, bool is_real);
  [[nodiscard]] Term exact_leaf(const Scope& scope, bool is_real);
  [[nodiscard]] std::string condition(const Scope& scope);
  /// `term` after up to `most` random operations.
  [[nodiscard]] Term vary(Term term, const Scope& scope, int64_t most);
  [[nodiscard]] Term combine(const Term& left, const Term& right, const Scope& scope);
  /// `term` as a floating value or as an integer.
  [[nodiscard]] Term converted(const Term& term, bool is_real);

 private:
  [[nodiscard]] Subscript odd_subscript(const Scope& scope, int64_t extent);
  [[nodiscard]] Term change_real(const Term& term);
  [[nodiscard]] Term change_integer(const Term& term, const Scope& scope);

  bool has_specials_;
  int64_t odd_percent_;  ///< How often types, layouts and subscripts are unusual.
  int64_t usual_real_;   ///< Stands for `float`, `half` or `bfloat16`.
  int names_ = 0;
};

}  // namespace tc::fuzz
