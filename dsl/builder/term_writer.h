#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "dsl/builder/listing.h"
#include "dsl/builder/names.h"
#include "dsl/notation.h"

namespace tc::build {

/// Turns one definition's expressions into terms, and writes the text of its listing as it goes.
///
/// Expressions share their operands and terms do not, so a few nodes can stand for a huge tree. In a
/// statement that takes clauses, a large shared operand and one that lies too deep therefore become named
/// values.
class TermWriter {
 public:
  TermWriter(const Parts& parts, Listing& listing) : listing_(listing), names_(parts) {}

  void write(std::string_view text) { text_ += text; }
  [[nodiscard]] size_t position() const { return text_.size(); }
  [[nodiscard]] dsl::Span span_from(size_t begin) const { return {listing_.source.get(), begin, position()}; }
  [[nodiscard]] std::string take_text() { return std::move(text_); }
  void refuse(const dsl::Span& span, std::string message, std::string help = {});

  dsl::syntax::Name name(const std::string& text);
  dsl::syntax::Term value(const Expression& expression) {
    return operand(expression.node(), dsl::Precedence::choice);
  }
  /// A tensor or an element of one. `role` says what else would be refused.
  dsl::syntax::Term reference(const Expression& expression, std::string_view role);
  /// Sizes, subscripts or arguments, in brackets.
  std::vector<dsl::syntax::Term> bracketed(const std::vector<Expression>& items,
                                           bool starts_with_read = false);

  dsl::syntax::Clause clause(const Clause& given);

  /// From here until `where`, parts of `statement` may be replaced by names.
  void start_naming(const Parts::Statement& statement) { census_.emplace(statement.expressions()); }
  /// Writes the `given` clauses, and then one for each other name that the statement has used.
  [[nodiscard]] std::vector<dsl::syntax::Clause> where(const std::vector<Clause>& given);

 private:
  dsl::syntax::Term operand(const Node& node, dsl::Precedence loosest);
  dsl::syntax::Term written_out(const Node& node, dsl::Precedence loosest);
  dsl::syntax::Term unbracketed(const Node& node);
  dsl::syntax::Term joined(const Node& node);
  [[nodiscard]] bool gets_a_name(const Node& node) const;
  std::string variable(const Node& node);
  std::string built_in(const std::string& text);
  dsl::syntax::Term placeholder(std::string message, std::string help = {});

  dsl::syntax::Clause named_value(const Node& node);

  Listing& listing_;
  Names names_;
  std::string text_;
  int depth_ = 0;
  size_t operations_ = 0;
  std::optional<Census> census_;    ///< Of the current statement, if it takes clauses.
  std::vector<const Node*> named_;  ///< The nodes that it has used by name, in that order and with repeats.
};

}  // namespace tc::build
