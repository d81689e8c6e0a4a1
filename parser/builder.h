#pragma once

#include <string_view>
#include <vector>

#include "dsl/syntax.h"
#include "parser/comments.h"

namespace tc::parser {

/// Assembles a source's definitions from the events of the grammar, which never backtracks over a token.
/// Finished terms wait on a stack. `open` starts a group of them, which a `make_` event then takes.
class Builder {
 public:
  explicit Builder(const dsl::Source& source) : token_{&source} {}

  /// The token just read, which the next event refers to.
  void set_token(const char* begin, const char* end);
  [[noreturn]] void expected(std::string_view what, const char* position, std::string_view help = {}) const;
  [[noreturn]] void expected_assignment(const char* position) const;

  void open();
  void nest();
  void unnest();

  void push_number();
  void push_name();
  void push_ellipsis();
  void push_operator();
  void make_extent();
  void make_ellipsis();
  void make_application();
  /// Turns a finished `grad(f)` into a name. False for any other term.
  [[nodiscard]] bool name_derivative();
  void make_parenthesis();
  void make_prefix();
  void make_power();
  void end_operand();
  void make_chain();
  void make_ordering();
  void make_choice();

  void start_definition();
  void name_definition();
  void add_type_variable();
  void add_parameter();
  void set_default();
  void add_output();
  void add_condition();
  void end_header();
  void end_definition();

  void start_loop();
  void end_loop();
  void start_statement();
  void set_value();
  void add_range();
  void add_named_value();
  void add_exists();

  [[nodiscard]] std::vector<dsl::syntax::Definition> take_definitions() { return std::move(definitions_); }
  [[nodiscard]] const std::vector<OperandComment>& comments() const { return comments_; }

 private:
  struct Group {
    size_t terms;
    size_t operators;
    size_t token_begin;
  };

  [[nodiscard]] dsl::syntax::Name token_name() const;
  [[nodiscard]] dsl::syntax::Term pop();
  [[nodiscard]] dsl::syntax::Term close(dsl::syntax::Form form);
  void close_unless_single(dsl::syntax::Form form);
  [[nodiscard]] dsl::syntax::Declaration close_declaration();
  [[nodiscard]] dsl::syntax::Clause close_clause(dsl::syntax::Clause::Kind kind, size_t term_count);
  void add_clause(dsl::syntax::Clause::Kind kind, size_t term_count);
  void unwrap_padded_target(dsl::syntax::Statement& statement) const;

  dsl::Span token_;
  int depth_ = 0;
  std::vector<Group> groups_;
  std::vector<dsl::syntax::Term> terms_;
  std::vector<dsl::syntax::Operator> operators_;
  std::vector<dsl::syntax::Definition> definitions_;
  std::vector<size_t> open_loops_;  ///< Positions among those of the last definition.
  std::vector<OperandComment> comments_;
  size_t settled_comments_ = 0;  ///< Those before the header or the statement that is being read.
};

}  // namespace tc::parser
