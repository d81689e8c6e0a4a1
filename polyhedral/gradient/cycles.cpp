#include "polyhedral/gradient/cycles.h"

#include <algorithm>
#include <functional>
#include <iterator>
#include <map>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "dsl/loops.h"
#include "dsl/rewriter.h"
#include "dsl/statement.h"
#include "polyhedral/batching/batch.h"
#include "polyhedral/dataflow/flow.h"

namespace tc::polyhedral {
namespace {

using dsl::Statement;

Statement rewritten(Statement statement, const std::function<Expr(const Expr&)>& rule) {
  dsl::Rewriter rewriter(rule);
  for (Expr* part : {&statement.target, &statement.value}) *part = rewriter(*part);
  return statement;
}

Statement at_pass(const Statement& statement, const dsl::Loop& loop, const Expr& pass) {
  return rewritten(statement,
                   [&, running = pass_of(loop)](const Expr& node) { return node == running ? pass : node; });
}

/// The statement that sets all of `tensor` to row `pass` of `rows`.
Statement load_row(const Writer& writer, TensorId tensor, TensorId rows, const Expr& pass) {
  Statement statement = make_whole(writer.graph(), tensor, writer.place);
  std::vector<Expr> subscripts = statement.indices;
  subscripts.insert(subscripts.begin(), pass);
  statement.value = writer.read(rows, subscripts);
  return statement;
}

Statement store_row(const Writer& writer, TensorId tensor, TensorId rows, const Expr& pass) {
  Statement statement = load_row(writer, tensor, rows, pass);
  std::swap(statement.target, statement.value);
  return statement;
}

TensorId add_like(Writer& writer, TensorId tensor) {
  const dsl::TensorInfo info = writer.info_of(tensor);
  return writer.add_tensor(info.name, info.type, info.shape);
}

/// Whether the statements of `body` that write `tensor` can run for all passes at once, after the others.
/// Nothing in the loop may read it, and the order of the passes must not matter.
bool is_collected(const std::vector<Statement>& body, TensorId tensor, const dsl::Loop& loop) {
  const Statement& first =
      *std::ranges::find_if(body, [&](const Statement& statement) { return statement.target->id == tensor; });
  std::vector<Expr> rows = first.target->operands;
  bool continues = true;
  for (auto statement = body.begin(); statement != body.end(); ++statement) {
    if (!touches(*statement, tensor)) continue;
    std::vector<Expr> roots = statement->target->operands;
    roots.push_back(statement->value);
    for (const Expr& read : dsl::collect(roots, Kind::read)) {
      if (std::any_of(statement, body.end(),
                      [&](const Statement& later) { return later.target->id == read->id; }) ||
          read->id == tensor)
        return false;
    }
    if (!statement->loops.empty()) return false;
    continues = continues && dsl::continues(*statement) && statement->reduction == first.reduction;
    std::ranges::transform(rows, statement->target->operands, rows.begin(),
                           [](const Expr& row, const Expr& own) { return row == own ? row : nullptr; });
  }
  const auto follows_pass = [&](const Expr& row) {
    const Expr moving = plus(row, -origin_of(row));
    return as_sum(moving).terms.size() == 1 && coefficient_of(moving, simplify(pass_of(loop))) != 0;
  };
  return continues ||
         std::ranges::any_of(rows, [&](const Expr& row) { return row && follows_pass(simplify(row)); });
}

/// The tensors that `body` writes, and whose values from before a pass may matter.
std::set<TensorId> states_of(const dsl::Graph& graph, std::vector<Statement> body) {
  const size_t count = body.size();
  reset_each_pass(graph, body);
  std::set<TensorId> states;
  for (const Statement& reset : std::span(body).first(body.size() - count)) states.insert(reset.target->id);
  return states;
}

/// Has the reductions and recurrences among the writer's statements, which are `pass`, take their values from
/// the batch.
void reuse_batch(Writer& writer, const Versions& pass, std::span<const Version> batch, const Expr& number) {
  if (!pass.cycles().empty() || pass.all().size() != batch.size()) return;
  for (size_t k = 0; k < batch.size(); ++k) {
    const Version& own = pass.all()[k];
    if (!own.statement.reduction && own.statement.times.empty()) continue;
    std::ranges::replace_if(
        writer.statements, [&](const Statement& statement) { return statement.target->id == own.tensor; },
        load_row(writer, own.tensor, batch[k].tensor, number));
  }
}

}  // namespace

void Versions::record_histories(Writer& writer, Cycle& cycle, const std::set<TensorId>& states) {
  std::map<TensorId, TensorId> own;
  for (const Statement& statement : cycle.body) {
    if (!own.contains(statement.target->id))
      own[statement.target->id] = add_like(writer, statement.target->id);
  }
  std::set<TensorId> sources;
  std::vector<Statement> statements;
  for (const TensorId state : states) {
    sources.insert(last_of(state));
    writer.statements.push_back(make_whole(writer.graph(), own.at(state), writer.place, last_of(state)));
    cycle.histories[state] = add_batch(writer.graph(), state, cycle.loop.count);
    statements.push_back(store_row(writer, own.at(state), cycle.histories[state], pass_of(cycle.loop)));
  }
  for (const Statement& statement : cycle.body) {
    statements.push_back(rewritten(statement, [&](const Expr& node) {
      if (node->kind != Kind::read) return node;
      if (!own.contains(node->id)) sources.insert(node->id);
      return own.contains(node->id) ? redirected(node, own.at(node->id)) : node;
    }));
  }
  put_in_loops(statements, {cycle.loop});
  std::ranges::move(statements, std::back_inserter(writer.statements));
  for (const auto& [state, history] : cycle.histories) {
    const Statement whole = make_whole(writer.graph(), history, writer.place);
    append({.tensor = history,
            .statement = whole,
            .written = whole.indices,
            .looped = sources,
            .first_state = last_of(state)});
  }
}

void Versions::add_loop(Writer& writer, std::span<const Statement> statements) {
  Cycle cycle{statements.front().loops.front()};
  writer.place = statements.front().place;
  std::set<TensorId> written;
  for (const Statement& statement : statements) written.insert(statement.target->id);
  std::vector<Statement> all;
  for (const Statement& statement : statements) {
    all.push_back(rewritten(statement, [&](const Expr& node) {
      return node->kind == Kind::read && !written.contains(node->id) ? redirected(node, last_of(node->id))
                                                                     : node;
    }));
    all.back().loops.erase(all.back().loops.begin());
  }
  std::erase_if(written, [&](TensorId tensor) { return is_collected(all, tensor, cycle.loop); });
  std::vector<Statement> collected;
  for (const Statement& statement : all)
    (written.contains(statement.target->id) ? cycle.body : collected).push_back(statement);
  const std::set<TensorId> states = states_of(writer.graph(), cycle.body);
  if (!states.empty()) record_histories(writer, cycle, states);

  std::map<TensorId, TensorId> batches;
  for (const TensorId tensor : written) batches[tensor] = add_batch(writer.graph(), tensor, cycle.loop.count);
  const auto for_all_passes = [&](Statement statement) {
    add_item_index(statement, cycle.loop.count, batches);
    return at_pass(statement, cycle.loop, statement.indices.front());
  };
  std::vector<Statement> batch;
  for (const auto& [state, history] : cycle.histories)
    batch.push_back(make_whole(writer.graph(), batches.at(state), writer.place, history));
  std::ranges::transform(cycle.body, std::back_inserter(batch), for_all_passes);
  cycle.first = versions_.size();
  add_all(writer, batch);
  cycle.end = versions_.size();
  for (const auto& [tensor, rows] : batches) cycle.results[tensor] = last_of(rows);
  if (!states.empty()) cycles_.push_back(cycle);

  for (const Statement& statement : collected) add(writer, for_all_passes(statement));
  for (const auto& [tensor, rows] : batches)
    add(writer, load_row(writer, tensor, rows, integer(cycle.loop.count - 1)));
}

std::map<TensorId, TensorId> carry_back(Writer& writer, const Versions& versions, const Cycle& cycle,
                                        const std::vector<TensorId>& states, const std::vector<Seed>& seeds,
                                        Use use) {
  const dsl::Loop back{add_like(writer, cycle.loop.counter), cycle.loop.count};
  const Expr number = make_apply(Op::subtract, {integer(back.count - 1), pass_of(back)});
  Writer inner(writer.graph());
  inner.place = writer.place;

  std::map<TensorId, TensorId> starts;
  std::vector<Statement> body;
  for (const auto& [state, history] : cycle.histories) {
    inner.statements.push_back(load_row(inner, starts[state] = add_like(inner, state), history, number));
    body.push_back(make_whole(writer.graph(), state, writer.place, starts[state]));
  }
  for (const Statement& statement : cycle.body) body.push_back(at_pass(statement, cycle.loop, number));
  const Versions pass(inner, body, versions.is_strict());
  reuse_batch(inner, pass, std::span(versions.all()).subspan(cycle.first, cycle.end - cycle.first), number);

  std::vector<Seed> all_seeds;
  for (const auto& [tensor, seed, has_gaps] : seeds) {
    std::vector<Expr> element = element_variables(writer.shape_of(tensor));
    element.insert(element.begin(), simplify(number));
    all_seeds.push_back(
        {pass.last_of(tensor),
         substitute(seed, element_variables(writer.shape_of(cycle.results.at(tensor))), element), has_gaps});
  }
  std::vector<TensorId> inputs;
  std::vector<TensorId> carried;
  for (const TensorId state : states) {
    inputs.push_back(starts.at(state));
    carried.push_back(writer.add_tensor("d" + writer.info_of(state).name, writer.info_of(state).type,
                                        writer.shape_of(state)));
    // The last pass gets nothing from a next one, and nor does any whose successors are not used.
    all_seeds.push_back({pass.last_of(state), writer.read(carried.back()), true});
  }
  const std::vector<TensorId> totals = reverse(inner, pass, all_seeds, inputs, use);
  reset_each_pass(writer.graph(), inner.statements);

  std::map<TensorId, TensorId> rests;
  for (size_t k = 0; k < states.size(); ++k) {
    rests[states[k]] = add_batch(writer.graph(), carried[k], back.count);
    inner.statements.push_back(store_row(inner, carried[k], rests[states[k]], number));
    inner.statements.push_back(make_whole(writer.graph(), carried[k], writer.place, totals[k]));
  }
  put_in_loops(inner.statements, {back});
  std::ranges::move(inner.statements, std::back_inserter(writer.statements));
  return rests;
}

}  // namespace tc::polyhedral
