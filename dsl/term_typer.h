#pragma once

#include <map>
#include <string_view>
#include <vector>

#include "dsl/broadcast.h"
#include "dsl/quotients.h"
#include "dsl/scope.h"

namespace tc::dsl {

/// Resolves and types the terms of one statement. A name that means nothing else becomes an index.
class TermTyper {
 public:
  /// The variables of the loops that are open in `scope` are the indices after those of `broadcast`.
  explicit TermTyper(Scope& scope, Broadcast broadcast = {});

  [[nodiscard]] Value value_of(const syntax::Term& term);
  /// The `int64` value of a term that must be made of literals, sizes, indices and integer scalars.
  [[nodiscard]] Expr static_integer(const syntax::Term& term, std::string_view role);
  struct Subscripts {
    std::vector<Expr> exprs;
    int depth = 0;
  };
  [[nodiscard]] Subscripts subscripts_of(const syntax::Term& term, TensorId tensor);
  /// The read of `tensor` that `term` is.
  [[nodiscard]] Value element_of(const syntax::Term& term, TensorId tensor, bool is_padded = false);
  /// Takes in a range or a named value, after the clauses that it uses.
  void add_clause(const syntax::Clause& clause);

  /// Takes the bare `name` as an index, whatever constant has that name.
  void declare_index(const syntax::Term& name);
  /// Refuses the first index that is no loop's, if there is one.
  void refuse_indices(std::string_view help) const;

  /// Refuses `name`, which is neither declared nor usable as an index.
  [[noreturn]] void refuse_unknown(const syntax::Name& name, std::string_view otherwise) const;
  /// The names that a bare name could have meant.
  [[nodiscard]] std::vector<std::string_view> known_names() const;

  /// What the terms so far have used.
  struct Uses {
    std::vector<typed::Index> indices;
    std::vector<typed::Access> accesses;
    std::vector<TensorId> measured;
    typed::Size size;
  };
  [[nodiscard]] const Uses& uses() const { return uses_; }
  [[nodiscard]] const QuotientTracker& quotients() const { return quotients_; }

 private:
  [[nodiscard]] Value evaluate(const syntax::Term& term);
  [[nodiscard]] std::vector<Value> operands_of(const syntax::Term& term);
  static Expr integer_in(const Value& value, const syntax::Term& term, std::string_view role);
  [[nodiscard]] Value named(const syntax::Term& term);
  [[nodiscard]] Value extent(const syntax::Term& term);
  [[nodiscard]] Value chain(const syntax::Term& term);
  [[nodiscard]] Value choice(const syntax::Term& term);
  [[nodiscard]] Value application(const syntax::Term& term);
  [[nodiscard]] Value padded(const syntax::Term& term);
  [[nodiscard]] Value bitcast(const syntax::Term& term);
  [[nodiscard]] Value complex_function(const syntax::Term& term);
  [[nodiscard]] Value function(const syntax::Term& term, const OpInfo& function);
  [[nodiscard]] Value formula(const syntax::Term& term, const Callee& callee);
  [[nodiscard]] Value expand(const syntax::Term& term, const Callee& callee,
                             const std::vector<Value>& arguments);
  Value add_index(const syntax::Name& name, std::string_view key);
  [[noreturn]] void refuse_application(const syntax::Term& term) const;

  Scope& scope_;
  Broadcast broadcast_;
  std::map<std::string_view, Value> locals_;  ///< Indices and named values.
  Uses uses_;
  QuotientTracker quotients_;
};

}  // namespace tc::dsl
