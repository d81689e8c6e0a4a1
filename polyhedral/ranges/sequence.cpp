#include <algorithm>

#include "dsl/diagnostics.h"
#include "dsl/evaluate.h"
#include "dsl/rewriter.h"
#include "dsl/statement.h"
#include "dsl/text.h"
#include "dsl/value.h"
#include "polyhedral/dependences/recurrence.h"
#include "polyhedral/ranges/frame.h"
#include "polyhedral/ranges/proof.h"

namespace tc::polyhedral {
namespace {

using dsl::Expr;
using dsl::Statement;
using dsl::TensorId;
namespace typed = dsl::typed;

/// A statement that sets what `statement` ranges over to `value`, which its operator prefers to its identity.
Statement make_fill(const Statement& statement, const dsl::Shape& shape, const Expr& value) {
  const dsl::Region region = target_region(statement, shape);
  Statement fill{
      .reduction = statement.reduction, .restarts = true, .value = value, .place = statement.place};
  for (const Expr& index : region.indices)
    fill.indices.push_back(dsl::make_variable(static_cast<int>(fill.indices.size()), index->bounds));
  dsl::Rewriter renumber([&](const Expr& node) {
    return node->kind == dsl::Kind::variable
               ? fill.indices[std::ranges::find(region.indices, node) - region.indices.begin()]
               : node;
  });
  fill.condition = renumber(region.condition);
  fill.target = renumber(make_read(statement.target->id, statement.target->type, region.subscripts));
  return fill;
}

class Sequencer {
 public:
  Sequencer(Frame& frame, Elaboration& elaboration)
      : frame_(frame),
        elaboration_(elaboration),
        graph_(elaboration.graph),
        histories_(frame.definition.tensors.size()) {}

  std::vector<Statement> run() {
    for (size_t k = 0; k < frame_.steps.size(); ++k) {
      const typed::Step& source = frame_.definition.steps[k];
      Frame::Step& step = frame_.steps[k];
      if (step.draft) {
        elaboration_.solver.within_time_limit(source.span, [&] { add_assignment(*step.draft, source); });
      } else {
        for (const TensorId local : source.read) start_from_buffer(local);
        add_call(step, source);
      }
    }
    return std::move(statements_);
  }

 private:
  struct History {
    std::vector<size_t> writes;  ///< Positions in `statements_`.
    bool has_buffer = false;
  };

  void add_write(TensorId local, Statement statement) {
    histories_[local].writes.push_back(statements_.size());
    statements_.push_back(std::move(statement));
  }

  Statement make_copy(TensorId from, TensorId local) {
    const typed::Tensor& tensor = frame_.definition.tensors[local];
    Statement copy{.condition = dsl::make_boolean(true), .place = tensor.name.span.place()};
    for (const int64_t extent : graph_.tensors[from].shape) {
      copy.indices.push_back(dsl::make_variable(static_cast<int>(copy.indices.size()), {0, extent - 1}));
    }
    const dsl::Type held = held_type(graph_.tensors[from].type);
    copy.target = make_read(frame_.bindings[local].tensor, held_type(tensor.type), copy.indices);
    copy.value =
        stored_as(dsl::make_value({held, false}, make_read(from, held, copy.indices), false), tensor.type);
    return copy;
  }

  void add_call(Frame::Step& step, const typed::Step& source) {
    std::ranges::move(step.inlined, std::back_inserter(statements_));
    for (size_t k = 0; k < step.results.size(); ++k) {
      const TensorId local = source.targets[k];
      if (frame_.bindings[local].tensor != step.results[k])
        add_write(local, make_copy(step.results[k], local));
    }
  }

  /// Copies in the caller's buffer, if `local` is an output that has one and nothing has written it yet.
  void start_from_buffer(TensorId local) {
    const std::optional<dsl::ArgumentType> start = frame_.start_of(local);
    History& history = histories_[local];
    if (!start || history.has_buffer || !history.writes.empty()) return;
    const typed::Tensor& tensor = frame_.definition.tensors[local];
    const dsl::Shape shape = graph_.tensors[frame_.bindings[local].tensor].shape;
    if (start->type != tensor.type || start->shape != shape) {
      throw ArgumentError(fmt::format("the output `{}` is {}, but its starting value is {}", tensor.name.text,
                                      describe(tensor.type, shape),
                                      start->type ? describe(*start->type, start->shape) : "a number"));
    }
    const auto buffer = static_cast<TensorId>(graph_.tensors.size());
    graph_.tensors.push_back({tensor.name.text, tensor.type, shape});
    graph_.outputs[*tensor.starts_output].start = buffer;
    statements_.push_back(make_copy(buffer, local));
    history.has_buffer = true;
  }

  void add_assignment(const Draft& draft, const typed::Step& source) {
    const TensorId local = source.targets.front();
    Statement statement = prove_statement(draft, elaboration_);
    const dsl::Shape shape = graph_.tensors[statement.target->id].shape;
    std::vector<Expr> roots = statement.target->operands;
    roots.push_back(statement.value);
    std::vector<Expr> reads = collect(roots, dsl::Kind::read);
    for (const TensorId other : source.read) {
      if (std::ranges::count(reads, frame_.bindings[other].tensor, &dsl::Node::id) > 0)
        start_from_buffer(other);
    }
    std::erase_if(reads, [&](const Expr& read) { return read->id != statement.target->id; });
    const auto old_reads = std::ranges::count(reads, statement.target->operands, &dsl::Node::operands);
    const bool is_recurrence = old_reads < std::ssize(reads);
    if (is_recurrence) order(statement, reads, local, draft.span);

    const bool continues = statement.reduction && !statement.restarts;
    if (continues || old_reads > 0 ||
        (is_recurrence && frame_.start_of(local) && reads_beyond_its_writes(statement, shape))) {
      start_from_buffer(local);
    }
    if (statement.restarts ||
        (continues && histories_[local].writes.empty() && !histories_[local].has_buffer)) {
      restart(statement, local, old_reads > 0);
    }
    add_write(local, std::move(statement));
  }

  /// The limit of a storage type is not that of the type that holds it, and then needs a statement of its
  /// own.
  void restart(Statement& statement, TensorId local, bool reads_old_value) {
    const dsl::Type held = statement.target->type;
    const dsl::Scalar identity = identity_of(*statement.reduction, frame_.definition.tensors[local].type);
    statement.restarts = !reads_old_value && identity == identity_of(*statement.reduction, held);
    if (statement.restarts) return;
    statements_.push_back(
        make_fill(statement, graph_.tensors[statement.target->id].shape, make_constant(held, identity)));
  }

  void order(Statement& statement, const std::vector<Expr>& reads_of_target, TensorId local,
             const dsl::Span& span) {
    const std::string& name = frame_.definition.tensors[local].name.text;
    const auto is_orderly = [&](const Expr& read) {
      return read->operands == statement.target->operands || has_affine_subscripts(read);
    };
    if (statement.target->is_checked || !std::ranges::all_of(reads_of_target, is_orderly)) {
      fail(
          span,
          fmt::format(
              "this statement reads other elements of `{}` while it writes it, which needs affine subscripts",
              name),
          "write to a second name");
    }
    // Which way a recurrence runs may depend on a scalar.
    for (const dsl::GuardedRead& use : guarded_reads(statement)) {
      if (is_recurrent(statement, use.read)) std::ignore = elaboration_.scalars.guard_of(use.condition);
    }
    statement.value = elaboration_.scalars.with_fixed_values(statement.value);
    std::vector<const Statement*> earlier;
    for (const size_t position : histories_[local].writes) earlier.push_back(&statements_[position]);
    if (const auto element =
            find_contested_element(statement, earlier, graph_.tensors[statement.target->id].shape)) {
      fail(span,
           fmt::format("this statement reads `{}({})`, which both it and an earlier statement write", name,
                       dsl::join(*element, ",")),
           "use a second name, so that it is clear which value is meant");
    }
    std::optional<std::vector<Expr>> times = order_recurrence(statement);
    if (!times) {
      fail(span, fmt::format("the elements of `{}` depend on each other in a circle", name),
           "a recurrence needs an order in which each element follows those that it reads; to read old "
           "values, use a second name");
    }
    statement.times = std::move(*times);
  }

  Frame& frame_;
  Elaboration& elaboration_;
  dsl::Graph& graph_;
  std::vector<History> histories_;
  std::vector<Statement> statements_;
};

}  // namespace

std::vector<Statement> sequence_statements(Frame& frame, Elaboration& elaboration) {
  return Sequencer(frame, elaboration).run();
}

}  // namespace tc::polyhedral
