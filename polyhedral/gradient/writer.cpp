#include "polyhedral/gradient/writer.h"

#include <algorithm>
#include <utility>

#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "dsl/rewriter.h"
#include "dsl/statement.h"
#include "polyhedral/dataflow/flow.h"
#include "polyhedral/dependences/recurrence.h"
#include "tc/error.h"

namespace tc::polyhedral {

Expr written_out(const Expr& linear) {
  if (linear->kind != Kind::linear || linear->is_size) return linear;
  const int64_t offset = std::get<int64_t>(linear->value);
  Expr sum = offset != 0 ? integer(offset) : nullptr;
  for (size_t k = 0; k < linear->operands.size(); ++k) {
    Expr term = linear->operands[k];
    if (linear->coefficients[k] != 1)
      term = make_apply(Op::multiply, {integer(linear->coefficients[k]), term});
    sum = sum ? make_apply(Op::add, {sum, term}) : term;
  }
  return sum;
}

Expr Writer::read(TensorId tensor, const std::vector<Expr>& subscripts) const {
  return dsl::make_read(tensor, dsl::held_type(graph_.tensors[tensor].type), subscripts);
}

Expr Writer::read(TensorId tensor) const { return read(tensor, element_variables(shape_of(tensor))); }

TensorId Writer::add_tensor(std::string name, Type type, Extents shape) {
  graph_.tensors.push_back({std::move(name), dsl::held_type(type), std::move(shape)});
  return static_cast<TensorId>(graph_.tensors.size() - 1);
}

void Writer::write(dsl::Statement statement) {
  if (count_of_elements(shape_of(statement.target->id)) == 0) return;
  const std::vector<Expr> indices = statement.indices;
  dsl::Rewriter renumber([&](const Expr& node) {
    if (node->kind != Kind::variable) return written_out(node);
    const auto index = std::ranges::find(indices, node);
    if (index == indices.end()) throw InternalError("a derived statement uses an index that it lacks");
    return dsl::make_variable(static_cast<int>(index - indices.begin()), range_of(node));
  });
  for (Expr& index : statement.indices) index = renumber(index);
  statement.condition = statement.condition ? renumber(statement.condition) : dsl::make_boolean(true);
  statement.target = renumber(statement.target);
  statement.value = renumber(simplify(statement.value));
  statement.place = place;
  statement.narrow_type = statement.reduction == Op::add ? narrow_type : std::nullopt;
  statements.push_back(std::move(statement));
}

void Writer::write_recurrence(dsl::Statement statement) {
  const size_t position = statements.size();
  write(std::move(statement));
  if (position == statements.size()) return;
  dsl::Statement& written = statements.back();
  const auto is_orderly = [&](const Expr& read) {
    return read->id != written.target->id || dsl::has_affine_subscripts(read);
  };
  const auto times = std::ranges::all_of(dsl::collect({written.value}, Kind::read), is_orderly)
                         ? order_recurrence(written)
                         : std::nullopt;
  if (!times) {
    throw ProgramError(
        place +
        ": error: no order was found for the gradient of this recurrence\n"
        "help: let it read its target at fixed distances, or split it into several statements");
  }
  written.times = *times;
}

TensorId Writer::define(std::string name, const Extents& shape, const Expr& value) {
  const TensorId tensor = add_tensor(std::move(name), value->type, shape);
  write({.indices = element_variables(shape), .target = read(tensor), .value = value});
  return tensor;
}

Expr Writer::tabulate(std::string name, const std::vector<Expr>& indices, const Expr& term,
                      const std::vector<Expr>& summed) {
  std::vector<Expr> points = indices;
  std::erase_if(points,
                [&](const Expr& index) { return extent_of(index).most() > 1 && !dsl::uses(term, index); });
  const TensorId tensor = add_tensor(std::move(name), term->type, extents_of(points));
  std::vector<Expr> subscripts;
  for (const Expr& index : points) subscripts.push_back(plus(index, -range_of(index).min));
  points.insert(points.end(), summed.begin(), summed.end());
  dsl::Statement statement{.indices = element_variables(extents_of(points)), .target = read(tensor)};
  std::vector<Expr> values;
  for (size_t k = 0; k < points.size(); ++k)
    values.push_back(plus(statement.indices[k], range_of(points[k]).min));
  statement.value = substitute(term, points, values);
  if (!summed.empty()) {
    statement.reduction = Op::add;
    statement.restarts = true;
  }
  write(std::move(statement));
  return read(tensor, subscripts);
}

}  // namespace tc::polyhedral
