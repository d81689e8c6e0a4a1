#include "polyhedral/ranges/parts.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "dsl/complex.h"
#include "dsl/rewriter.h"
#include "dsl/statement.h"

namespace tc::polyhedral {
namespace {

using dsl::Expr;
using dsl::Kind;
using dsl::make_apply;
using dsl::Op;
using dsl::Statement;
using dsl::TensorId;

Expr add_part_index(Statement& statement) {
  return statement.indices.emplace_back(
      dsl::make_variable(static_cast<int>(statement.indices.size()), {0, 1}));
}

bool is_read(const Expr& factor) {
  return (is_apply(factor, Op::conj) ? factor->operands[0] : factor)->kind == Kind::read;
}

/// Whether `statement` sums products of two complex tensors, each of which has an index that the other lacks.
bool is_contraction(const Statement& statement) {
  const Expr& term = statement.value;
  if (statement.reduction != Op::add || !is_apply(term, Op::multiply) ||
      !std::ranges::all_of(term->operands, is_read))
    return false;
  return std::ranges::none_of(term->operands,
                              [&](const Expr& factor) { return factor->variables == term->variables; });
}

}  // namespace

TensorId Parts::of(TensorId tensor) {
  if (!is_complex(graph_.tensors[tensor].type)) return tensor;
  const auto [entry, is_new] = parts_.emplace(tensor, graph_.tensors.size());
  if (is_new) {
    dsl::TensorInfo info = graph_.tensors[tensor];
    info.shape.push_back(2);
    graph_.tensors.push_back({info.name, part_type(info.type), info.shape, true});
  }
  return entry->second;
}

TensorId Parts::whole_of(TensorId parts) {
  dsl::TensorInfo info = graph_.tensors[parts];
  info.is_complex = true;
  graph_.tensors.push_back(as_passed(info));
  return parts_.emplace(graph_.tensors.size() - 1, parts).first->first;
}

Expr Parts::part_of(const Expr& value, const Expr& which) {
  return dsl::ComplexLowering([this](TensorId tensor) { return of(tensor); }).part(value, which);
}

void Parts::separate(std::vector<Statement>& statements) {
  for (Statement& statement : std::exchange(statements, {})) separate(std::move(statement), statements);
}

void Parts::separate(Statement statement, std::vector<Statement>& result) {
  dsl::ComplexLowering lowering([this](TensorId tensor) { return of(tensor); });
  if (!is_complex(statement.target->type)) {
    for (Expr* part : {&statement.target, &statement.value}) *part = lowering.real_value(*part);
    return result.push_back(std::move(statement));
  }
  // In a recurrence, the other part of the old value would look like another element.
  const Expr target = statement.target;
  if (!statement.times.empty() && std::ranges::count(collect({statement.value}, Kind::read), target) > 0) {
    const auto old = static_cast<TensorId>(graph_.tensors.size());
    graph_.tensors.push_back(dsl::TensorInfo(graph_.tensors[target->id]));
    Statement copy = make_whole(graph_, old, statement.place, target->id);
    copy.loops = statement.loops;
    separate(std::move(copy), result);
    statement.value = dsl::Rewriter([&](const Expr& node) {
      return node == target ? make_read(old, node->type, node->operands) : node;
    })(statement.value);
  }
  const Expr which = add_part_index(statement);
  statement.target = lowering.part(target, which);
  if (is_contraction(statement)) {
    // As a real product, it also sums over the parts of the left factor. The imaginary one turns the right by
    // a quarter.
    const std::vector<Expr> factors = statement.value->operands;
    const Expr side = add_part_index(statement);
    const Expr right = lowering.part(
        factors[1], make_apply(Op::modulo, {make_apply(Op::add, {which, side}), dsl::make_integer(2)}));
    const Expr turned =
        make_apply(Op::select, {make_apply(Op::less, {which, side}), make_apply(Op::negate, {right}), right});
    statement.value = make_apply(Op::multiply, {lowering.part(factors[0], side), turned});
  } else {
    statement.value = lowering.part(statement.value, which);
  }
  result.push_back(std::move(statement));
}

}  // namespace tc::polyhedral
