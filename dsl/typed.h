#pragma once

#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "dsl/syntax.h"

/// A definition with names resolved and types settled, but no shape. In its expressions, which are not
/// folded:
/// - a read's id is a position in `Definition::tensors`, where the parameters come first;
/// - a variable has no range yet, and its id is a position in `Assignment::indices`;
/// - a size or an extent is a symbol, with the tensor as its id and the dimension as its value;
/// - a `pad` is `Op::pad` of a read that `is_padded` (perhaps cast) and of the fill;
/// - a node may have a complex type, though no constant has one.
namespace tc::dsl::typed {

inline constexpr std::string_view kPad = "pad";

/// Whether `name` is built in, but is not in the table of functions.
[[nodiscard]] inline bool is_special_form(std::string_view name) {
  return name == kPad || name == "bitcast" || name == "complex" || name == "real" || name == "imag" ||
         name == "conj" || name == "angle";
}

struct Tensor {
  syntax::Name name;
  Type type = Type::float32;
  size_t rank = 0;
  /// The output whose starting values this tensor takes if it is read before it is written.
  std::optional<size_t> starts_output;
  bool is_used_first = false;  ///< It is read or continued before any statement has finished writing it.
  bool is_assigned = false;    ///< By a statement that is not a call.
};

struct Access {
  Expr read;
  Span span;
};

/// An `int64` made of literals, sizes, extents and integer scalars, and the term that it comes from.
struct Constant {
  Expr value;
  Span span;
};

/// An integer quotient of numbers, sizes and indices, and the condition under which it is evaluated.
struct Quotient {
  Expr dividend;
  Expr divisor;
  Expr condition;
  Span span;
};

struct Index {
  syntax::Name name;
  Expr lower;  ///< The bounds are null unless a `where` or a `...` gives them.
  Expr upper;
  std::vector<Constant> broadcast;  ///< For an index of a `...`, extents that must be 1 or `upper`.
  bool is_loop =
      false;  ///< The variable of a loop around the statement. Those are neighbours, the outermost first.
};

struct Assignment {
  std::vector<Index> indices;
  Expr target;
  std::optional<Op> reduction;
  bool restarts = false;
  Expr value;
  std::optional<Type> narrow_type;  ///< As in `Statement`.
  std::vector<Expr> exists;
  std::vector<Access> accesses;  ///< Where each read is written.
  bool is_padded = false;        ///< Points that miss the target are dropped.
};

struct Definition;

struct Argument {
  std::optional<TensorId> tensor;
  Expr value;  ///< Of the parameter's held type, where there is no tensor.
  Expr wide;   ///< For an integer, its value in `int64`.
  Span span;
};

struct Call {
  const Definition* callee = nullptr;
  std::vector<Argument> arguments;
};

/// `sort` or `topk` of `source`. The targets take the values and the places.
struct Ordering {
  TensorId source = 0;
  std::optional<Constant> largest;  ///< How many `topk` takes.
};

/// Gives the target the values of `source`: a name's first tensor in a loop, at the end of a pass.
struct Copy {
  TensorId source = 0;
};

struct ShapeDeclaration {
  std::vector<Expr> extents;
};

/// What the language's limits measure, after inlining.
struct Size {
  size_t statements = 0;
  size_t operations = 0;
  size_t call_depth = 0;
  int depth = 0;  ///< At least the nesting of the operations, as if each statement used the one before.
};

struct Step {
  std::variant<Assignment, Call, ShapeDeclaration, Ordering, Copy> action;
  std::vector<TensorId> targets;
  std::vector<TensorId> read;       ///< The tensors whose elements it reads, apart from its target.
  std::vector<TensorId> measured;   ///< The tensors whose extents it uses as values.
  std::vector<Quotient> quotients;  ///< Those that become floating with no cast, and so must be exact.
  Size size;
  Span span;
  std::vector<size_t> loops;  ///< Positions in `Definition::loops` of those around it, the outermost first.
};

/// What a definition asks of its arguments.
struct Condition {
  Constant holds;
  std::vector<Constant> names;  ///< For the message.
};

struct Definition {
  const syntax::Definition* source = nullptr;
  std::vector<Tensor> tensors;
  std::vector<TensorId> outputs;
  std::vector<Condition> conditions;
  std::vector<Step> steps;  ///< The shape declarations come first.
  Size size;
  const Definition* primal = nullptr;  ///< Of a derived definition (dsl/derived.h), which has no steps.
  std::vector<Index> loops;
};

}  // namespace tc::dsl::typed
