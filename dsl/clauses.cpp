#include "dsl/clauses.h"

#include <fmt/core.h>

#include <map>

#include "dsl/diagnostics.h"

namespace tc::dsl {
namespace {

using syntax::Clause;
using syntax::Term;

class ClauseSorter {
 public:
  explicit ClauseSorter(const std::vector<Clause>& clauses) {
    for (const Clause& clause : clauses) {
      if (clause.kind == Clause::Kind::exists || nodes_.emplace(clause.name.text, Node{&clause}).second)
        continue;
      fail(clause.name.span, fmt::format("`{}` is given twice in this `where`", clause.name.text),
           "remove one of the two");
    }
  }

  void add_uses(const Term& term, std::vector<const Clause*>& order) {
    std::vector<Node*> uses;
    collect_uses(term, uses);
    for (Node* use : uses) add(*use, order);
  }

  void add_clause(const Clause& clause, std::vector<const Clause*>& order) {
    add(nodes_.at(clause.name.text), order);
  }

 private:
  enum class State : uint8_t { unseen, open, done };
  struct Node {
    const Clause* clause;
    State state = State::unseen;
    std::vector<Node*> uses;  ///< Those not yet followed.
  };

  void collect_uses(const Term& term, std::vector<Node*>& uses) {
    const auto node = term.form == syntax::Form::name ? nodes_.find(term.name) : nodes_.end();
    if (node != nodes_.end()) uses.push_back(&node->second);
    for (const Term& operand : term.operands) collect_uses(operand, uses);
  }

  /// Depth first without recursion, since a chain of clauses may be as long as the source.
  void add(Node& root, std::vector<const Clause*>& order) {
    for (std::vector<Node*> path{&root}; !path.empty();) {
      Node& node = *path.back();
      if (node.state == State::unseen) {
        node.state = State::open;
        for (const Term& term : node.clause->terms) collect_uses(term, node.uses);
      }
      if (node.uses.empty()) {
        if (node.state == State::open) order.push_back(node.clause);
        node.state = State::done;
        path.pop_back();
        continue;
      }
      path.push_back(node.uses.back());
      node.uses.pop_back();
      if (path.back()->state == State::open) refuse_circle(path.back()->clause->name, node.clause->name);
    }
  }

  [[noreturn]] static void refuse_circle(const syntax::Name& first, const syntax::Name& last) {
    fail(first.span,
         fmt::format("`{}` depends on itself{}: clauses may not form a circle", first.text,
                     &first == &last ? "" : fmt::format(" through `{}`", last.text)),
         "to use earlier values of the target, write a recurrence");
  }

  std::map<std::string_view, Node> nodes_;
};

}  // namespace

ClauseOrder order_clauses(const syntax::Statement& statement) {
  ClauseOrder order;
  if (statement.clauses.empty()) return order;
  ClauseSorter sorter(statement.clauses);
  for (const Term& subscript : statement.targets.front().operands) sorter.add_uses(subscript, order.used);
  for (const Clause& clause : statement.clauses) {
    if (clause.kind == Clause::Kind::range) sorter.add_clause(clause, order.used);
    if (clause.kind == Clause::Kind::exists) sorter.add_uses(clause.terms.front(), order.used);
  }
  sorter.add_uses(statement.value, order.used);
  for (const Clause& clause : statement.clauses) {
    if (clause.kind == Clause::Kind::value) sorter.add_clause(clause, order.unused);
  }
  return order;
}

}  // namespace tc::dsl
