#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "dsl/scope.h"

namespace tc::dsl {

/// Types definitions and all that they call, each once for each set of parameter types.
class Typer {
 public:
  /// The result lives as long as this object. Throws `ProgramError`.
  const typed::Definition& type(const Callee& callee, const std::vector<ParameterType>& parameter_types);
  /// As `type`, for a call that the definition being typed makes.
  [[nodiscard]] const typed::Definition& type_callee(const syntax::Term& call, const Callee& callee,
                                                     const std::vector<TypeHint>& hints);

  /// As `type`, but null where that would throw.
  [[nodiscard]] const typed::Definition* try_type(const Callee& callee,
                                                  const std::vector<ParameterType>& parameter_types);
  /// What `call` names in `module`, which may be a derived definition. That lives as long as this object.
  [[nodiscard]] std::optional<Callee> find(const Module& module, const syntax::Term& call);

  /// Comes before a formula is written out. Throws `ProgramError` once that has taken too much work in all.
  void count_expansion(const typed::Definition& formula, const Span& call);
  /// How many terms are being typed, one inside the other, through all calls.
  [[nodiscard]] int& nesting() { return nesting_; }

 private:
  [[nodiscard]] typed::Definition type_written(const Callee& callee,
                                               const std::vector<ParameterType>& parameter_types);

  std::map<std::pair<const Module*, std::string>, std::shared_ptr<const syntax::Definition>> derived_;
  std::map<std::pair<const syntax::Definition*, std::vector<ParameterType>>, typed::Definition> known_;
  std::vector<const syntax::Definition*> callers_;
  size_t expanded_operations_ = 0;
  int nesting_ = 0;
};

/// Stand-ins for any arguments: `int32` for a type variable, which is at home in subscripts and in real
/// functions alike, and one dimension for a `...`.
[[nodiscard]] std::vector<TypeHint> hints_for_checking(const syntax::Definition& definition);

void check_argument_count(const syntax::Term& call, const syntax::Definition& callee);

}  // namespace tc::dsl
