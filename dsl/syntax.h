#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "dsl/expr.h"
#include "dsl/source.h"

namespace tc::dsl {

inline constexpr size_t kMaxSourceBytes = size_t{1} << 20;
inline constexpr int kMaxNesting = 200;
inline constexpr size_t kMaxRank = 16;
inline constexpr size_t kMaxCallDepth = 64;
inline constexpr size_t kMaxLoopDepth = 8;
inline constexpr size_t kMaxStatements = 10'000;
inline constexpr size_t kMaxOperations = 1'000'000;
inline constexpr size_t kMaxIndices = 128;

/// A program as it was written. Nothing here knows what a name stands for.
namespace syntax {

struct Name {
  std::string text;
  Span span;
};

enum class Form : uint8_t {
  number,       ///< `value`.
  name,         ///< `name`.
  extent,       ///< `name`.`value`.
  ellipsis,     ///< `...`, or `name...` in a declared shape.
  application,  ///< `name`(operands): a read, a cast, a function or a call.
  prefix,       ///< The one operator, `-`, `!` or `~`, of the one operand.
  chain,        ///< Operands of equal precedence, with the operators between them.
  choice,       ///< `a ? b : c ? d : e` has the operands a, b, c, d, e.
};

enum class Operator : uint8_t {
  plus,
  minus,
  times,
  over,
  modulo,
  less,
  less_equal,
  greater,
  greater_equal,
  equal,
  not_equal,
  logical_and,
  logical_or,
  logical_not,
  bit_and,
  bit_or,
  bit_xor,
  bit_not,
  shift_left,
  shift_right,
  power,  ///< Its chains have two operands.
};

/// An expression. Chains are flat, so that `kMaxNesting` bounds the depth of the tree.
struct Term {
  Form form = Form::number;
  Span span;
  std::string name;
  Scalar value;
  std::vector<Term> operands;
  std::vector<Operator> operators;
};

struct Clause {
  enum class Kind : uint8_t { range, value, exists };
  Kind kind = Kind::range;
  Name name;                ///< Empty for `exists`.
  std::vector<Term> terms;  ///< The two bounds, the value, or the read.
};

struct Statement {
  std::vector<Term> targets;  ///< Names or applications. Only a call has several.
  std::optional<Op> reduction;
  bool restarts = false;
  Term value;
  std::vector<Clause> clauses;
  Span span;
  bool is_padded = false;  ///< The target stands in a `pad`.
};

/// `for t in a:b { ... }`.
struct Loop {
  Clause range;
  size_t first = 0;  ///< The position of its first statement among the definition's.
  size_t end = 0;    ///< One past its last.
};

/// A parameter or an output.
struct Declaration {
  Name name;
  std::optional<Name> type;  ///< A type's spelling or a type variable. A parameter has one.
  /// A parameter has these: names, numbers and `...`, none for a scalar. An output may leave them open.
  std::optional<std::vector<Term>> sizes;
  Span span;
  std::optional<Term> default_value;  ///< Of a scalar parameter. A number, of either sign.
};

struct Derivation;  // dsl/derived.h

struct Definition {
  Name name;
  std::vector<Name> type_variables;
  std::vector<Declaration> parameters;
  std::vector<Declaration> outputs;
  std::vector<Term> conditions;  ///< Those of the `where` after the outputs.
  std::vector<Statement> statements;
  std::string comment;  ///< The comment lines just above, without their markers.
  Span header;          ///< From `def` to the end of the outputs or conditions.
  Span span;
  std::shared_ptr<const Derivation> derivation;  ///< Null for one that was written.
  std::vector<Loop> loops;  ///< In the order written, so each comes before those inside it.
};

}  // namespace syntax

struct Module {
  std::vector<std::unique_ptr<const Source>> sources;
  std::vector<syntax::Definition> definitions;           ///< In the order written.
  std::map<std::string, size_t, std::less<>> positions;  ///< In `definitions`, by name.
  /// Where a call finds a name that this module does not define. May be null.
  std::shared_ptr<const Module> library;

  /// Throws `ProgramError` if this module has a definition of that name.
  void add(syntax::Definition definition);
  /// Null if this module itself has no such definition.
  [[nodiscard]] const syntax::Definition* find(std::string_view name) const;
};

/// A definition, and the module in which its own calls are looked up.
struct Callee {
  const Module* module = nullptr;
  const syntax::Definition* definition = nullptr;
};

/// Searches `module`, then its library.
[[nodiscard]] std::optional<Callee> find_callee(const Module& module, std::string_view name);
/// The names of the definitions in `module` and in its library.
[[nodiscard]] std::vector<std::string_view> callable_names(const Module& module);

/// The type with this spelling: `float`, `float32`, `byte`.
[[nodiscard]] std::optional<Type> type_named(std::string_view spelling);
[[nodiscard]] std::vector<std::string_view> type_spellings();

[[nodiscard]] inline bool is_scalar(const syntax::Declaration& parameter) {
  return parameter.sizes && parameter.sizes->empty();
}
/// How many arguments a call must give. The parameters after those have defaults.
[[nodiscard]] size_t least_arguments(const syntax::Definition& definition);
/// Argument `k` of `call`, or the default that stands for it.
[[nodiscard]] const syntax::Term& argument_of(const syntax::Term& call, const syntax::Definition& callee,
                                              size_t k);
/// The value of `INFINITY`, `NAN` or `pi`.
[[nodiscard]] std::optional<double> constant_named(std::string_view name);
/// A scalar, or a tensor of any rank: `T(...) X`.
[[nodiscard]] bool takes_a_number(const syntax::Declaration& parameter);

/// The `...` among sizes or subscripts, or null.
[[nodiscard]] const syntax::Term* find_ellipsis(const std::vector<syntax::Term>& list);
/// The rank nearest to `rank` that these sizes or subscripts allow.
[[nodiscard]] size_t nearest_rank(const std::vector<syntax::Term>& list, size_t rank);
/// The first dimension that `list[position]` stands for, in a tensor whose rank the list allows.
[[nodiscard]] size_t dimension_of(const std::vector<syntax::Term>& list, size_t position, size_t rank);

/// Absent for a type variable, and for an output without a type.
[[nodiscard]] inline std::optional<Type> declared_type(const syntax::Declaration& declaration) {
  return declaration.type ? type_named(declaration.type->text) : std::nullopt;
}

}  // namespace tc::dsl
