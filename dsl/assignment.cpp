#include "dsl/assignment.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <string_view>
#include <vector>

#include "dsl/clauses.h"
#include "dsl/diagnostics.h"
#include "dsl/formula.h"
#include "dsl/notation.h"
#include "dsl/term_typer.h"
#include "dsl/text.h"

namespace tc::dsl {
namespace {

using syntax::Clause;
using syntax::Term;

/// An index that no subscript or range holds can never be settled, and is most likely a misspelt name.
void check_indices(const typed::Assignment& assignment, const TermTyper& typer) {
  std::set<int> held(assignment.target->variables.begin(), assignment.target->variables.end());
  const auto hold = [&](const Expr& expr) { held.insert(expr->variables.begin(), expr->variables.end()); };
  for (const typed::Access& access : assignment.accesses) hold(access.read);
  for (const typed::Index& index : assignment.indices) {
    if (!index.lower) continue;
    hold(index.lower);
    hold(index.upper);
  }
  for (int id = 0; id < std::ssize(assignment.indices); ++id) {
    const syntax::Name& name = assignment.indices[id].name;
    if (!held.contains(id) && !assignment.indices[id].lower) {
      typer.refuse_unknown(name,
                           fmt::format("if it is an index, give its range: `where {} in 0:N`", name.text));
    }
    if (assignment.reduction || assignment.indices[id].is_loop ||
        std::ranges::binary_search(assignment.target->variables, id))
      continue;
    const std::string typo = name.text.size() > 1 ? suggest(name.text, typer.known_names()) : "";
    fail(name.span, fmt::format("the index `{}` is not in the target, and `=` does not reduce", name.text),
         typo.empty() ? "sum over it with `+=!`, or add it to the target"
                      : typo + " If not, sum over it with `+=!`");
  }
}

void check_reads_of_target(const typed::Assignment& assignment, const Scope& scope) {
  const TensorId target = assignment.target->id;
  const std::vector<Expr> reads = collect({assignment.value}, Kind::read);
  const auto old_value = std::ranges::find_if(reads, [&](const Expr& read) {
    return read->id == target && read->operands == assignment.target->operands;
  });
  if (old_value == reads.end()) return;
  const Span& span = std::ranges::find(assignment.accesses, *old_value, &typed::Access::read)->span;
  const typed::Tensor& tensor = scope.tensor(target);
  if (assignment.restarts) {
    fail(span,
         fmt::format("this statement resets `{}`, so it may not read the element that it writes",
                     tensor.name.text),
         "drop the `!` to continue from the old value, or write to a second name");
  }
  if (!scope.is_written(target) && !tensor.starts_output) {
    fail(span, fmt::format("the temporary `{}` is read before it is written", tensor.name.text),
         "give it a value in an earlier statement");
  }
}

bool reads_an_element(const Expr& expr) {
  return std::ranges::any_of(collect({expr}, Kind::read),
                             [](const Expr& read) { return !read->operands.empty(); });
}

/// The indices that the target has only in subscripts that come from data, or not at all.
std::vector<int> reduced_indices(const typed::Assignment& assignment) {
  std::vector<int> ids;
  for (int id = 0; id < std::ssize(assignment.indices); ++id) {
    const auto keeps = [&](const Expr& subscript) {
      return std::ranges::binary_search(subscript->variables, id) && !reads_an_element(subscript);
    };
    if (!assignment.indices[id].is_loop && std::ranges::none_of(assignment.target->operands, keeps))
      ids.push_back(id);
  }
  return ids;
}

bool gives_a_place(const syntax::Statement& statement) {
  return statement.reduction == Op::argmin || statement.reduction == Op::argmax;
}

void check_reduction(const syntax::Statement& statement, const typed::Assignment& assignment,
                     ValueType type) {
  const std::string_view spelling = assignment_spelling(statement.reduction);
  if (statement.reduction && statement.reduction != Op::add && is_complex(type.type)) {
    fail(statement.span, fmt::format("`{}` takes no complex numbers", spelling),
         "of the reductions, only a sum does; take `real` or `abs`, or write a recurrence");
  }
  const std::vector<int> reduced = reduced_indices(assignment);
  for (int id = 0; id < std::ssize(assignment.indices); ++id) {
    const typed::Index& index = assignment.indices[id];
    if (index.lower && (reads_an_element(index.lower) || reads_an_element(index.upper)) &&
        !(statement.reduction && std::ranges::count(reduced, id) > 0))
      refuse_ragged(index.name);
  }
  if (!gives_a_place(statement)) return;
  if (!statement.restarts) {
    fail(statement.span, fmt::format("`{}` cannot continue from an earlier place", spelling),
         fmt::format("write `{}!`", spelling));
  }
  if (reduced.size() == 1) return;
  const auto name_of_index = [&](int id) { return "`" + assignment.indices[id].name.text + "`"; };
  fail(statement.span,
       fmt::format("`{}!` reduces over exactly one index, but this statement has {}", spelling,
                   reduced.empty() ? "none" : join(reduced, " and ", name_of_index)),
       "keep all but one in the target, or let one index stand for several, as in `X(k / N, k % N)`");
}

/// A constant is no subscript, so `pi` is an index like any other where it stands as one.
void declare_subscripts(const Term& term, bool is_subscript, const Scope& scope, TermTyper& typer) {
  if (is_subscript && term.form == syntax::Form::name && term.name == "pi") typer.declare_index(term);
  if (term.form == syntax::Form::application) is_subscript = scope.holds(term.name);
  for (const Term& operand : term.operands)
    declare_subscripts(operand, is_subscript && term.form != syntax::Form::choice, scope, typer);
}

}  // namespace

void refuse_ragged(const syntax::Name& index) {
  fail(index.span,
       fmt::format("the range of `{}` comes from a tensor, which only that of a reduced index may",
                   index.text),
       "give it a constant range, and choose in the value, as in `i < Count(b) ? X(b,i) : 0`");
}

typed::Step type_assignment(const syntax::Statement& statement, Scope& scope) {
  const Term& target_term = statement.targets.front();
  Broadcast broadcast(statement, scope);
  const TensorId target = broadcast.target();
  const ClauseOrder order = order_clauses(statement);
  TermTyper typer(scope, std::move(broadcast));
  // The target's own indices come before the reduced ones.
  for (const Term& subscript : target_term.operands) {
    const auto is_given = [&](const Clause* clause) { return clause->name.text == subscript.name; };
    if (subscript.form == syntax::Form::name && std::ranges::none_of(order.used, is_given)) {
      typer.declare_index(subscript);
    }
  }
  if (std::ranges::none_of(statement.clauses,
                           [](const Clause& clause) { return clause.name.text == "pi"; })) {
    for (const Term* term : {&target_term, &statement.value}) declare_subscripts(*term, false, scope, typer);
  }
  for (const Clause* clause : order.used) typer.add_clause(*clause);

  typed::Assignment assignment{
      .reduction = statement.reduction, .restarts = statement.restarts, .is_padded = statement.is_padded};
  const std::vector<Expr> subscripts = typer.subscripts_of(target_term, target).exprs;
  const Value value = typer.value_of(statement.value);
  for (const Clause& clause : statement.clauses) {
    if (clause.kind != Clause::Kind::exists) continue;
    assignment.exists.push_back(typer.element_of(clause.terms.front(), scope.use(clause.terms.front())).expr);
  }
  const TermTyper::Uses uses = typer.uses();
  for (const Clause* clause : order.unused) typer.add_clause(*clause);

  assignment.indices = uses.indices;
  assignment.accesses = uses.accesses;
  assignment.target = make_read(target, Type::boolean, subscripts);
  assignment.value = value.expr;
  check_indices(assignment, typer);
  check_reduction(statement, assignment, value.type);
  check_reads_of_target(assignment, scope);

  typed::Step step{
      .targets = {target}, .measured = uses.measured, .size = uses.size, .span = target_term.span};
  step.size.statements = 1;
  for (const typed::Access& access : uses.accesses) {
    scope.record_read(access.read->id);
    if (access.read->id != target) step.read.push_back(access.read->id);
  }
  if (statement.reduction && !statement.restarts) scope.record_read(target);
  scope.record_write(target, gives_a_place(statement) ? ValueType{Type::int64, false} : value.type,
                     statement.reduction == Op::add || statement.reduction == Op::multiply);

  const Type type = scope.type_of(target).type;
  assignment.target = make_read(target, held_type(type), subscripts);
  check_keeps_parts(value, type, statement.value.span);
  assignment.value = stored_as(value, gives_a_place(statement) ? settle(value.type) : type);
  if (statement.reduction) assignment.reduction = in_type(*statement.reduction, type);
  check_reduction(statement, assignment, {type});
  const Type term = value.type.type;
  if (assignment.reduction == Op::add && is_floating(term) && size_in_bytes(term) == 2 &&
      assignment.value == value.expr)
    assignment.narrow_type = term;
  std::vector<Expr> roots{assignment.target, assignment.value};
  for (const typed::Index& index : assignment.indices) {
    if (index.lower) roots.insert(roots.end(), {index.lower, index.upper});
  }
  step.quotients = typer.quotients().floating_in(roots);
  if (subscripts.empty() && !scope.tensor(target).starts_output)
    scope.quotients_in(target) =
        statement.reduction ? std::vector<typed::Quotient>{} : typer.quotients().within(assignment.value);
  step.action = std::move(assignment);
  return step;
}

}  // namespace tc::dsl
