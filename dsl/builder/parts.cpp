#include "dsl/builder/parts.h"

namespace tc::build {
namespace {

void append(std::vector<Expression>& list, const std::vector<Expression>& more) {
  list.insert(list.end(), more.begin(), more.end());
}

}  // namespace

std::vector<Expression> Parts::Statement::expressions() const {
  std::vector<Expression> all = targets;
  all.push_back(value);
  for (const Clause& clause : clauses) {
    all.push_back(clause.subject);
    append(all, clause.bounds);
  }
  return all;
}

std::vector<Expression> Parts::expressions() const {
  std::vector<Expression> all;
  for (const auto* declarations : {&parameters, &outputs}) {
    for (const Declaration& declaration : *declarations) {
      if (declaration.sizes) append(all, *declaration.sizes);
    }
  }
  append(all, conditions);
  for (const Loop& loop : loops) append(all, loop.range.bounds);
  for (const Statement& statement : statements) append(all, statement.expressions());
  return all;
}

}  // namespace tc::build
