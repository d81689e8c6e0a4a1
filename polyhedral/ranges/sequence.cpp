#include <algorithm>

#include "dsl/diagnostics.h"
#include "dsl/evaluate.h"
#include "dsl/quotients.h"
#include "dsl/statement.h"
#include "dsl/text.h"
#include "dsl/value.h"
#include "polyhedral/dependences/recurrence.h"
#include "polyhedral/ranges/exactness.h"
#include "polyhedral/ranges/frame.h"
#include "polyhedral/ranges/operands.h"
#include "polyhedral/ranges/proof.h"

namespace tc::polyhedral {
namespace {

using dsl::Expr;
using dsl::Statement;
using dsl::TensorId;
namespace typed = dsl::typed;

/// Whether `value` is the old value of `target` with terms added or subtracted, which is what `+=` means.
bool adds_onto(const Expr& value, const Expr& target) {
  const auto is_old = [&](const Expr& read) {
    return read->id == target->id && read->operands == target->operands;
  };
  const auto holds_old = [&](const Expr& term) {
    return std::ranges::any_of(collect({term}, dsl::Kind::read), is_old);
  };
  if (value->kind == dsl::Kind::read) return is_old(value);
  if (is_apply(value, dsl::Op::cast)) return adds_onto(value->operands[0], target);
  if (is_apply(value, dsl::Op::add) && !holds_old(value->operands[0]))
    return adds_onto(value->operands[1], target);
  return (is_apply(value, dsl::Op::add) || is_apply(value, dsl::Op::subtract)) &&
         !holds_old(value->operands[1]) && adds_onto(value->operands[0], target);
}

class Sequencer {
 public:
  Sequencer(Frame& frame, Elaboration& elaboration)
      : frame_(frame),
        elaboration_(elaboration),
        graph_(elaboration.graph),
        writes_(frame.definition.tensors.size()) {}

  std::vector<Statement> run() {
    for (size_t k = 0; k < frame_.steps.size(); ++k) {
      const typed::Step& source = frame_.definition.steps[k];
      Frame::Step& step = frame_.steps[k];
      elaboration_.solver.within_time_limit(source.span, [&] {
        check_quotients(source, step.draft ? *step.draft : Draft{});
        if (step.draft) add_assignment(*step.draft, source);
      });
      if (!step.draft) add_call(step, source);
    }
    if (!elaboration_.is_strict) round_operands(graph_, statements_);
    return std::move(statements_);
  }

 private:
  void add_write(TensorId local, Statement statement) {
    writes_[local].push_back(statements_.size());
    statements_.push_back(std::move(statement));
  }

  void check_quotients(const typed::Step& source, const Draft& draft) {
    for (typed::Quotient quotient : source.quotients) {
      for (Expr* part : {&quotient.dividend, &quotient.divisor, &quotient.condition})
        *part = frame_.bindings.instantiate(*part);
      if (!is_exact(quotient, draft, elaboration_.solver)) dsl::refuse_quotient(quotient);
    }
  }

  /// Whether `local` is an output that holds nothing yet: no statement has written it, and it has no start.
  [[nodiscard]] bool is_blank(TensorId local) const {
    return frame_.definition.tensors[local].starts_output && writes_[local].empty() &&
           !frame_.start_of(local);
  }

  [[noreturn]] void refuse_read(TensorId local, const dsl::Span& span) const {
    fail(span,
         fmt::format("the output `{}` is read before it is written, and has no buffer to start from",
                     frame_.definition.tensors[local].name.text),
         "write it in an earlier statement, or pass its starting values. A statement is finished before the "
         "next begins, so a recurrence must be one statement: name its parts with `where`");
  }

  void add_call(Frame::Step& step, const typed::Step& source) {
    for (const TensorId local : source.read) {
      const auto reads_it = [&](const Statement& statement) {
        return dsl::touches(statement, frame_.bindings[local].tensor);
      };
      if (is_blank(local) && std::ranges::any_of(step.inlined, reads_it)) refuse_read(local, source.span);
    }
    std::ranges::move(step.inlined, std::back_inserter(statements_));
    for (size_t k = 0; k < step.results.size(); ++k) {
      const TensorId local = source.targets[k];
      const TensorId tensor = frame_.bindings[local].tensor;
      if (tensor != step.results[k])
        add_write(local, make_copy(graph_, step.results[k], tensor, frame_.definition.tensors[local]));
    }
  }

  void add_assignment(const Draft& draft, const typed::Step& source) {
    const TensorId local = source.targets.front();
    Statement statement = prove_statement(draft, elaboration_);
    std::vector<Expr> roots = statement.target->operands;
    roots.push_back(statement.value);
    std::vector<Expr> reads = collect(roots, dsl::Kind::read);
    for (const TensorId other : source.read) {
      const TensorId tensor = frame_.bindings[other].tensor;
      if (is_blank(other) && std::ranges::count(reads, tensor, &dsl::Node::id) > 0)
        refuse_read(other, draft.span_of_first(tensor));
    }
    std::erase_if(reads, [&](const Expr& read) { return read->id != statement.target->id; });
    const auto old_reads = std::ranges::count(reads, statement.target->operands, &dsl::Node::operands);
    if (old_reads > 0 && is_blank(local) &&
        (statement.reduction || !adds_onto(statement.value, statement.target)))
      refuse_read(local, draft.span_of_first(statement.target->id));
    if (old_reads < std::ssize(reads)) order(statement, reads, local, draft.span);
    if (statement.restarts || (statement.reduction && writes_[local].empty() && !frame_.start_of(local)))
      restart(statement, local);
    add_write(local, std::move(statement));
  }

  /// The limit of a storage type is not that of the type that holds it, and then needs a statement of its
  /// own.
  void restart(Statement& statement, TensorId local) {
    const dsl::Type held = statement.target->type;
    const dsl::Scalar identity = identity_of(*statement.reduction, frame_.definition.tensors[local].type);
    statement.restarts = identity == identity_of(*statement.reduction, held);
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
    if (!dsl::may_read_own_writes(statement)) return;
    std::vector<const Statement*> earlier;
    for (const size_t position : writes_[local]) earlier.push_back(&statements_[position]);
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
  std::vector<std::vector<size_t>> writes_;  ///< Per local tensor, positions in `statements_`.
  std::vector<Statement> statements_;
};

}  // namespace

Statement make_copy(const dsl::Graph& graph, TensorId from, TensorId to, const typed::Tensor& tensor) {
  Statement copy{.condition = dsl::make_boolean(true), .place = tensor.name.span.place()};
  for (const int64_t extent : graph.tensors[from].shape) {
    copy.indices.push_back(dsl::make_variable(static_cast<int>(copy.indices.size()), {0, extent - 1}));
  }
  const dsl::Type held = held_type(graph.tensors[from].type);
  copy.target = make_read(to, held_type(tensor.type), copy.indices);
  copy.value =
      stored_as(dsl::make_value({held, false}, make_read(from, held, copy.indices), false), tensor.type);
  return copy;
}

std::vector<Statement> sequence_statements(Frame& frame, Elaboration& elaboration) {
  return Sequencer(frame, elaboration).run();
}

}  // namespace tc::polyhedral
