#include "polyhedral/loops/phases.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "dsl/algebra/linear.h"
#include "dsl/algebra/simplify.h"
#include "dsl/ends.h"
#include "dsl/loops.h"
#include "dsl/rewriter.h"
#include "dsl/statement.h"
#include "polyhedral/dataflow/build_flow.h"
#include "polyhedral/loops/unrolling.h"

namespace tc::polyhedral {
namespace {

using dsl::Request;
using dsl::Statement;
using Rows = std::map<size_t, Row>;

std::vector<Expr> accesses_of(const Statement& statement) {
  return dsl::collect({statement.target, statement.value}, Kind::read);
}

bool stays_in_range(const Expr& subscript, const Extent& extent) {
  const IndexRange values = ends_of(subscript);
  return decide_at_most(0, values.min) && decide_at_most(values.max, extent - 1);
}

/// The subscripts of `access` that move with `loops` alone, and stay in range.
Rows rows_of(const Expr& access, const Extents& shape, const std::vector<dsl::Loop>& loops) {
  Rows rows;
  for (size_t d = 0; d < shape.size() && !access->is_checked; ++d) {
    if (!access->operands[d]->variables.empty()) continue;
    const Expr subscript = simplify(access->operands[d]);
    Row row{origin_of(subscript)};
    Expr rest = plus(subscript, -row.first);
    for (const dsl::Loop& loop : loops) {
      const Expr pass = simplify(pass_of(loop));
      row.steps.push_back(loop.count == 1 ? 0 : slope_of(subscript, pass));
      rest = minus(rest, times(pass, row.steps.back()));
    }
    if (!as_extent(subscript) && rest == integer(0) && stays_in_range(subscript, shape[d])) rows[d] = row;
  }
  return rows;
}

/// Whether two accesses are to the same row in every pass, or else in none.
bool are_same_or_apart(const Rows& one, const Rows& other) {
  return one == other || std::ranges::any_of(one, [&](const auto& entry) {
           const auto match = other.find(entry.first);
           return match != other.end() && match->second.steps == entry.second.steps &&
                  !decide_equal(match->second.first, entry.second.first);
         });
}

/// Whether the passes of `statement` together set each element of its target.
bool fills_by_rows(const Statement& statement, const Extents& shape) {
  Statement within = statement;
  Extents rest = shape;
  std::vector<Expr> subscripts = statement.target->operands;
  std::set<size_t> loops;
  const Rows rows = rows_of(statement.target, shape, statement.loops);
  for (auto row = rows.rbegin(); row != rows.rend(); ++row) {
    const Extents& steps = row->second.steps;
    const size_t loop =
        std::ranges::find_if(steps, [](const Extent& step) { return step != 0; }) - steps.begin();
    if (statement.loops[loop].count != shape[row->first] || !loops.insert(loop).second) return false;
    rest.erase(rest.begin() + static_cast<ptrdiff_t>(row->first));
    subscripts.erase(subscripts.begin() + static_cast<ptrdiff_t>(row->first));
  }
  within.target = dsl::with_operands(statement.target, subscripts);
  return sets_all(within, rest);
}

/// Whether a recurrence sets each element, and reads none of the values that its target had before.
bool recurs_afresh(const Statement& statement, const Extents& shape) {
  const auto is_old = [&](const Expr& read) {
    return read->id == statement.target->id && !is_recurrent(statement, read);
  };
  return !statement.times.empty() && !continues(statement) && is_true(statement.condition) &&
         spans_its_target(statement, shape) &&
         std::ranges::none_of(dsl::collect({statement.value}, Kind::read), is_old);
}

/// What some statements do with tensors.
struct Uses {
  std::set<TensorId> written;
  std::set<TensorId> touched;
  std::set<TensorId> continued;  ///< Their earlier values may matter.

  Uses(const dsl::Graph& graph, std::span<const Statement> statements) {
    for (const Statement& statement : statements) {
      const TensorId target = statement.target->id;
      written.insert(target);
      const Extents& shape = graph.tensors[target].shape;
      if (sets_all(statement, shape) || recurs_afresh(statement, shape)) touched.insert(target);
      for (const Expr& access : accesses_of(statement)) {
        if (touched.insert(access->id).second) continued.insert(access->id);
      }
    }
  }
};

/// Memory starts undefined, so a loop is preceded by the zeros that it counts on.
std::vector<Statement> with_zeros(const dsl::Graph& graph, const std::vector<Statement>& statements) {
  std::vector<Statement> all;
  std::set<TensorId> written;
  for (std::span<const Statement> rest = statements; !rest.empty();) {
    const std::span<const Statement> run = rest.first(rest.front().loops.empty() ? 1 : loop_length(rest));
    const Uses uses(graph, run);
    for (const TensorId tensor : uses.written) {
      if (!written.insert(tensor).second || run.front().loops.empty() || !uses.continued.contains(tensor))
        continue;
      const auto touches_it = [&](const Statement& statement) { return touches(statement, tensor); };
      const Statement& first = *std::ranges::find_if(run, touches_it);
      if (std::ranges::count_if(run, touches_it) > 1 || !fills_by_rows(first, graph.tensors[tensor].shape))
        all.push_back(make_whole(graph, tensor, first.place));
    }
    all.insert(all.end(), run.begin(), run.end());
    rest = rest.subspan(run.size());
  }
  return all;
}

/// A gradient copies loops with their counters. Gives each copy a counter of its own, which then names it.
void separate_counters(dsl::Graph& graph, std::vector<Statement>& statements) {
  std::vector<dsl::Loop> open;
  std::map<TensorId, TensorId> counters;
  for (Statement& statement : statements) {
    const auto first_new = std::ranges::mismatch(statement.loops, open).in1;
    for (const dsl::Loop& loop : std::span(first_new, statement.loops.end())) {
      counters[loop.counter] = static_cast<TensorId>(graph.tensors.size());
      graph.tensors.push_back(dsl::TensorInfo(graph.tensors[loop.counter]));
    }
    open = statement.loops;
    dsl::Rewriter rename([&](const Expr& node) {
      const bool is_counter = node->kind == Kind::read && counters.contains(node->id);
      return is_counter ? dsl::make_read(counters.at(node->id), node->type, {}) : node;
    });
    for (Expr* part : {&statement.condition, &statement.target, &statement.value}) *part = rename(*part);
    for (dsl::Loop& loop : statement.loops) loop.counter = counters.at(loop.counter);
  }
}

/// One phase on its way to a flow.
class PhaseGraph {
 public:
  PhaseGraph(const dsl::Graph& whole, std::vector<dsl::Loop> loops, std::vector<Statement> own)
      : graph{whole.name, whole.tensors, {}, {}, std::move(own)}, loops_(std::move(loops)) {
    for (Statement& statement : graph.statements) statement.loops.clear();
    separate_rows();
  }

  [[nodiscard]] Link link_of(TensorId tensor) const {
    return rows_.contains(tensor) ? rows_.at(tensor) : Link{tensor};
  }

  void read(TensorId tensor, Link link) {
    graph.parameters.push_back(tensor);
    inputs_.push_back(std::move(link));
  }

  /// Gives the tensor whose values `tensor` starts from.
  TensorId start(TensorId tensor) {
    const TensorId old = add_tensor(graph.tensors[tensor]);
    graph.statements.insert(graph.statements.begin(),
                            make_whole(graph, tensor, graph.statements.front().place, old));
    return old;
  }

  void write(dsl::Output output, Request request, Link link) {
    graph.outputs.push_back(std::move(output));
    requests_.push_back(request);
    outputs_.push_back(std::move(link));
  }

  void write(TensorId tensor, Link link, std::optional<TensorId> old = {}) {
    write({graph.tensors[tensor].name, tensor, graph.tensors[tensor].type, old, old.has_value()},
          old ? Request::update : Request::write, std::move(link));
  }

  [[nodiscard]] Phase finish() const {
    Phase phase{build_flow(graph, requests_), loops_};
    for (size_t k = 0; k < inputs_.size(); ++k) phase.links[static_cast<int>(k)] = inputs_[k];
    for (size_t k = 0; k < outputs_.size(); ++k)
      phase.links[start_slot(graph, k)] = phase.links[output_slot(graph, k)] = outputs_[k];
    return phase;
  }

  dsl::Graph graph;

 private:
  TensorId add_tensor(dsl::TensorInfo info) {
    graph.tensors.push_back(std::move(info));
    return static_cast<TensorId>(graph.tensors.size() - 1);
  }

  /// The tensors that are written, and of which two accesses may or may not meet.
  [[nodiscard]] std::set<TensorId> tangled() const {
    std::map<TensorId, std::vector<Rows>> all;
    for (const Statement& statement : graph.statements) {
      for (const Expr& access : accesses_of(statement))
        all[access->id].push_back(rows_of(access, graph.tensors[access->id].shape, loops_));
    }
    std::set<TensorId> tensors;
    for (const Statement& statement : graph.statements) {
      const TensorId target = statement.target->id;
      const Rows own = rows_of(statement.target, graph.tensors[target].shape, loops_);
      if (!std::ranges::all_of(all[target], [&](const Rows& other) { return are_same_or_apart(own, other); }))
        tensors.insert(target);
    }
    return tensors;
  }

  /// Makes a tensor of each row that a pass picks, so that its subscripts are affine again.
  void separate_rows() {
    if (loops_.empty()) return;
    const std::set<TensorId> whole = tangled();
    dsl::Rewriter separate([&](const Expr& node) {
      if (node->kind != Kind::read || whole.contains(node->id)) return node;
      dsl::TensorInfo info = graph.tensors[node->id];
      const Rows rows = rows_of(node, info.shape, loops_);
      if (rows.empty()) return node;
      std::vector<Expr> subscripts = node->operands;
      for (auto row = rows.rbegin(); row != rows.rend(); ++row) {
        subscripts.erase(subscripts.begin() + static_cast<ptrdiff_t>(row->first));
        info.shape.erase(info.shape.begin() + static_cast<ptrdiff_t>(row->first));
      }
      auto known = std::ranges::find_if(rows_, [&](const auto& entry) {
        return entry.second.tensor == node->id && entry.second.rows == rows;
      });
      if (known == rows_.end()) known = rows_.emplace(add_tensor(info), Link{node->id, rows}).first;
      return dsl::make_read(known->first, node->type, std::move(subscripts));
    });
    for (Statement& statement : graph.statements) {
      for (Expr* part : {&statement.target, &statement.value}) *part = separate(*part);
    }
  }

  std::vector<dsl::Loop> loops_;
  std::map<TensorId, Link> rows_;
  std::vector<Link> inputs_;
  std::vector<Link> outputs_;
  std::vector<Request> requests_;
};

class Divider {
 public:
  Divider(const dsl::Graph& graph, std::span<const Request> requests,
          const std::vector<Statement>& statements)
      : graph_(graph), requests_(requests) {
    for (const dsl::TensorInfo& info : graph.tensors)
      phases_.tensors.push_back({info.name, info.type, info.shape});
    for (size_t k = 0; k < graph.parameters.size(); ++k)
      add_argument(graph.parameters[k], static_cast<int>(k));
    for (size_t k = 0; k < graph.outputs.size(); ++k) {
      if (graph.outputs[k].start) add_argument(*graph.outputs[k].start, start_slot(graph, k));
    }
    for (std::span<const Statement> rest = statements; !rest.empty();) {
      const auto differs = [&](const Statement& statement) { return statement.loops != rest.front().loops; };
      const auto run = rest.first(std::ranges::find_if(rest, differs) - rest.begin());
      runs_.push_back({run, run.front().loops, Uses(graph, run)});
      for (const dsl::Loop& loop : run.front().loops) given_.insert(loop.counter);
      rest = rest.subspan(run.size());
    }
    if (!runs_.back().loops.empty()) runs_.push_back({{}, {}, Uses(graph, {})});
  }

  Phases run() && {
    for (size_t k = 0; k < graph_.outputs.size(); ++k) {
      if (requests_[k] != Request::skip) place_output(k);
    }
    for (size_t position = 0; position < runs_.size(); ++position) add_phase(position);
    return std::move(phases_);
  }

 private:
  struct Run {
    std::span<const Statement> statements;
    std::vector<dsl::Loop> loops;
    Uses uses;
  };

  void add_argument(TensorId tensor, int slot) {
    phases_.tensors[tensor].slot = slot;
    given_.insert(tensor);
  }

  TensorId add_tensor(Tensor tensor) {
    phases_.tensors.push_back(std::move(tensor));
    return static_cast<TensorId>(phases_.tensors.size() - 1);
  }

  /// Whether the run at `early` may come before the one at `late`, if only in an earlier pass.
  [[nodiscard]] bool may_precede(size_t early, size_t late) const {
    const std::vector<dsl::Loop>& loops = runs_[early].loops;
    return early < late || (!loops.empty() && std::ranges::count(runs_[late].loops, loops.front()) > 0);
  }

  [[nodiscard]] bool has_values(TensorId tensor, size_t position) const {
    for (size_t other = 0; other < runs_.size(); ++other) {
      if (may_precede(other, position) && runs_[other].uses.written.contains(tensor)) return true;
    }
    return given_.contains(tensor);
  }

  [[nodiscard]] bool is_needed_after(TensorId tensor, size_t position) const {
    for (size_t other = 0; other < runs_.size(); ++other) {
      if (may_precede(position, other) && runs_[other].uses.continued.contains(tensor)) return true;
    }
    return phases_.tensors[tensor].slot.has_value();
  }

  /// Whether each pass of a loop that has only this run computes all of `tensor` anew, from its last values.
  [[nodiscard]] bool alternates(TensorId tensor, size_t position) const {
    const Run& run = runs_[position];
    const auto shares_loop = [&](const Run& other) {
      return std::ranges::count(other.loops, run.loops.back()) > 0;
    };
    const auto spans = [&](const Statement& statement) {
      return statement.target->id == tensor && spans_its_target(statement, graph_.tensors[tensor].shape);
    };
    return !run.loops.empty() && std::ranges::count_if(runs_, shares_loop) == 1 &&
           run.uses.continued.contains(tensor) && std::ranges::any_of(run.statements, spans);
  }

  /// An output that the loops finish lies in the caller's memory from the start, if it can. The last phase
  /// delivers the others.
  void place_output(size_t k) {
    const dsl::Output& output = graph_.outputs[k];
    Tensor& tensor = phases_.tensors[output.tensor];
    Uses& last = runs_.back().uses;
    bool stays = requests_[k] != Request::add && output.type == tensor.type && !tensor.slot &&
                 !last.written.contains(output.tensor) && has_values(output.tensor, runs_.size() - 1);
    for (size_t position = 0; stays && position < runs_.size(); ++position)
      stays = !alternates(output.tensor, position);
    if (stays) {
      tensor.slot = output_slot(graph_, k);
      return;
    }
    delivered_.push_back(k);
    if (last.touched.insert(output.tensor).second) last.continued.insert(output.tensor);
  }

  /// The passes read and write two tensors in turn, of which the last must write `tensor`. So the first of
  /// an odd number reads the other one.
  void alternate(PhaseGraph& phase, TensorId tensor, const std::vector<dsl::Loop>& loops) {
    const TensorId other = add_tensor(phases_.tensors[tensor]);
    if (!loops.back().count.is_multiple_of(2)) {
      PhaseGraph copy(graph_, {loops.begin(), loops.end() - 1}, {});
      copy.read(tensor, {tensor});
      copy.write(tensor, {other});
      phases_.list.push_back(copy.finish());
    }
    phase.read(phase.start(tensor), {tensor, {}, other});
    phase.write(tensor, {other, {}, tensor});
  }

  void add_phase(size_t position) {
    const Run& run = runs_[position];
    PhaseGraph phase(graph_, run.loops, {run.statements.begin(), run.statements.end()});
    const bool is_last = position + 1 == runs_.size();
    const Uses uses = is_last ? run.uses : Uses(phase.graph, phase.graph.statements);
    for (const TensorId tensor : uses.touched) {
      const Link link = phase.link_of(tensor);
      const bool is_read = uses.continued.contains(tensor) && has_values(link.tensor, position);
      if (!uses.written.contains(tensor)) {
        if (is_read) phase.read(tensor, link);
      } else if (!is_needed_after(link.tensor, position)) {
        if (is_read) phase.read(phase.start(tensor), link);
      } else if (is_read && link.rows.empty() && alternates(tensor, position)) {
        alternate(phase, tensor, run.loops);
      } else {
        phase.write(tensor, link, is_read ? std::optional(phase.start(tensor)) : std::nullopt);
      }
    }
    for (const size_t k : is_last ? delivered_ : std::vector<size_t>{}) {
      const dsl::Output& output = graph_.outputs[k];
      const TensorId memory =
          add_tensor({output.name, output.type, graph_.tensors[output.tensor].shape, output_slot(graph_, k)});
      phase.write({output.name, output.tensor, output.type},
                  requests_[k] == Request::add ? Request::add : Request::write, {memory});
    }
    phases_.list.push_back(phase.finish());
  }

  const dsl::Graph& graph_;
  std::span<const Request> requests_;
  std::vector<Run> runs_;
  std::set<TensorId> given_;       ///< The arguments and the counters.
  std::vector<size_t> delivered_;  ///< The outputs that the last phase writes.
  Phases phases_;
};

}  // namespace

Phases build_phases(const dsl::Graph& graph, std::span<const Request> requests) {
  const std::vector<const Statement*> needed = needed_statements(graph, requests);
  if (std::ranges::all_of(needed, [](const Statement* statement) { return statement->loops.empty(); }))
    return {{}, {{build_flow(graph, requests)}}};
  std::vector<Statement> statements;
  for (const Statement* statement : needed) statements.push_back(*statement);
  statements = with_passes_joined(with_zeros(graph, statements));
  dsl::Graph own = graph;
  separate_counters(own, statements);
  return Divider(own, requests, statements).run();
}

std::string to_string(const Phases& phases) {
  if (phases.list.size() == 1) return to_string(phases.list.front().flow);
  std::string text;
  for (const Phase& phase : phases.list) {
    text += fmt::format("phase {}", &phase - phases.list.data() + 1);
    for (const dsl::Loop& loop : phase.loops)
      text += fmt::format(", in {} passes of {}", loop.count, phases.tensors[loop.counter].name);
    text += "\n" + to_string(phase.flow) + "\n";
  }
  return text;
}

}  // namespace tc::polyhedral
