#pragma once

#include <map>
#include <vector>

#include "dsl/scope.h"

namespace tc::dsl {

/// Types definitions and all that they call, each once for each set of parameter types.
class Typer {
 public:
  /// The result lives as long as this object. Throws `ProgramError`.
  const typed::Definition& type(const Module& module, const syntax::Definition& definition,
                                const std::vector<Type>& parameter_types);

 private:
  struct Callee {
    const Module* module = nullptr;
    const syntax::Definition* definition = nullptr;
  };

  [[nodiscard]] typed::Definition take_pass(const Module& module, const syntax::Definition& definition,
                                            Scope& scope);
  [[nodiscard]] static Callee callee_of(const syntax::Statement& statement, const Scope& scope,
                                        const Module& module);
  [[nodiscard]] typed::Step type_call(const syntax::Statement& statement, const Callee& callee, Scope& scope,
                                      const Module& module);
  [[nodiscard]] const typed::Definition& type_callee(const syntax::Term& call, const Callee& callee,
                                                     const std::vector<Type>& parameter_types);

  std::map<std::pair<const syntax::Definition*, std::vector<Type>>, typed::Definition> known_;
  std::vector<const syntax::Definition*> callers_;
};

}  // namespace tc::dsl
