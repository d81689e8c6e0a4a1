#include "parser/comments.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "dsl/diagnostics.h"
#include "dsl/op_table.h"
#include "dsl/typed.h"
#include "parser/grammar.h"

namespace tc::parser {
namespace {

using dsl::syntax::Clause;
using dsl::syntax::Declaration;
using dsl::syntax::Definition;
using dsl::syntax::Form;
using dsl::syntax::Statement;
using dsl::syntax::Term;
using Names = std::set<std::string_view>;

[[noreturn]] void refuse(const OperandComment& comment) {
  dsl::fail(comment.span, fmt::format("{} is a comment, but reads like a division", quote(comment.span)),
            "divide with `/`, which rounds integers down, or with `floor(a / b)`; start a comment with `#`");
}

void add_plain_names(const Term& term, Names& names) {
  if (term.form == Form::name) names.insert(term.name);
  for (const Term& operand : term.operands) add_plain_names(operand, names);
}

/// What the names of one definition stand for, as far as its text shows.
struct Vocabulary {
  Names values{"INFINITY", "NAN", "pi"};  ///< Those that need no subscripts.
  Names tensors;                          ///< Those that take subscripts or arguments.

  explicit Vocabulary(const Definition& definition) {
    for (const dsl::syntax::Name& variable : definition.type_variables) tensors.insert(variable.text);
    for (const dsl::syntax::Loop& loop : definition.loops) values.insert(loop.range.name.text);
    for (const Declaration& parameter : definition.parameters) {
      tensors.insert(parameter.name.text);
      if (dsl::is_scalar(parameter)) values.insert(parameter.name.text);
      for (const Term& size : *parameter.sizes) add_plain_names(size, values);
    }
    for (const Statement& statement : definition.statements) {
      for (const Term& target : statement.targets) {
        tensors.insert(target.name);
        if (target.operands.empty() && !is_call(statement)) values.insert(target.name);
      }
    }
  }

  /// A call's results and arguments are whole tensors, whose bare names are no values.
  [[nodiscard]] bool is_call(const Statement& statement) const {
    return statement.value.form == Form::application &&
           std::ranges::any_of(statement.value.operands, [&](const Term& operand) {
             return operand.form == Form::name && tensors.contains(operand.name) &&
                    !values.contains(operand.name);
           });
  }
};

/// The indices and named values of `statement`, and the scalars that it uses.
Names names_used_by(const Statement& statement, const Vocabulary& vocabulary) {
  Names names;
  if (vocabulary.is_call(statement)) return names;
  for (const Term& target : statement.targets) {
    for (const Term& subscript : target.operands) add_plain_names(subscript, names);
  }
  add_plain_names(statement.value, names);
  for (const Clause& clause : statement.clauses) {
    names.insert(clause.name.text);
    for (const Term& term : clause.terms) add_plain_names(term, names);
  }
  return names;
}

class Examiner {
 public:
  Examiner(std::span<const Definition> definitions, const dsl::Module* library)
      : definitions_(definitions), library_(library) {
    for (const Definition& definition : definitions) defined_.insert(definition.name.text);
  }

  /// Parses the comment as the end of a statement: of its value, or of one of its clauses.
  bool is_divisor(const OperandComment& comment) {
    const Statement* statement = statement_before(comment);
    const bool is_in_clause = statement != nullptr && statement->value.span.end < comment.span.begin &&
                              !statement->clauses.empty() &&
                              statement->clauses.front().terms.front().span.begin < comment.span.begin;
    const dsl::Source source(fmt::format("def f() -> (O) {{ O = {}{}\n}}", is_in_clause ? "0 where _ = " : "",
                                         comment.span.text().substr(2)),
                             "");
    const std::optional<Statement> rest = first_statement_of(source);
    if (!rest) return false;
    if (definition_ != comment.definition) vocabulary_.emplace(definitions_[comment.definition]);
    definition_ = comment.definition;
    if (statement_ != statement)
      used_ = statement != nullptr ? names_used_by(*statement, *vocabulary_) : Names{};
    statement_ = statement;
    return is_in_scope(is_in_clause ? rest->clauses.front().terms.front() : rest->value, rest->clauses);
  }

 private:
  [[nodiscard]] const Statement* statement_before(const OperandComment& comment) const {
    const std::vector<Statement>& statements = definitions_[comment.definition].statements;
    const auto next = std::ranges::upper_bound(statements, comment.span.begin, {},
                                               [](const Statement& one) { return one.span.begin; });
    return next == statements.begin() ? nullptr : &*std::prev(next);
  }

  [[nodiscard]] bool is_callable(const std::string& name) const {
    return dsl::find_function(name) != nullptr || dsl::type_named(name) ||
           dsl::typed::is_special_form(name) || defined_.contains(name) ||
           (library_ != nullptr && dsl::find_callee(*library_, name));
  }

  [[nodiscard]] bool is_in_scope(const Term& term, const std::vector<Clause>& clauses) const {
    const auto names_it = [&](const Clause& clause) { return clause.name.text == term.name; };
    const auto is_fine = [&](const Term& operand) {
      return (operand.form == Form::ellipsis && term.form == Form::application) ||
             is_in_scope(operand, clauses);
    };
    switch (term.form) {
      case Form::name:
        return vocabulary_->values.contains(term.name) || used_.contains(term.name) ||
               std::ranges::any_of(clauses, names_it);
      case Form::extent:
        return vocabulary_->tensors.contains(term.name);
      case Form::ellipsis:
        return false;
      case Form::application:
        if (!vocabulary_->tensors.contains(term.name) && !is_callable(term.name)) return false;
        [[fallthrough]];
      default:
        return std::ranges::all_of(term.operands, is_fine);
    }
  }

  std::span<const Definition> definitions_;
  const dsl::Module* library_;
  Names defined_;
  // Comments come in order, so what is known of the last one's surroundings serves the next.
  std::optional<size_t> definition_;
  std::optional<Vocabulary> vocabulary_;
  const Statement* statement_ = nullptr;
  Names used_;
};

}  // namespace

void refuse_divisors(std::span<const OperandComment> comments, std::span<const Definition> definitions,
                     const dsl::Module* library) {
  if (comments.empty()) return;
  Examiner examiner(definitions, library);
  for (const OperandComment& comment : comments) {
    if (examiner.is_divisor(comment)) refuse(comment);
  }
}

void refuse_swallowed_bracket(const OperandComment& comment) {
  const auto count = [&](char bracket) { return std::ranges::count(comment.span.text(), bracket); };
  if (count(')') > count('(') || count('}') > count('{')) refuse(comment);
}

}  // namespace tc::parser
