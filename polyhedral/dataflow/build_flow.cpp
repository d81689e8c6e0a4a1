#include "polyhedral/dataflow/build_flow.h"

#include <algorithm>
#include <unordered_map>

#include "dsl/statement.h"
#include "polyhedral/algebra/linear.h"
#include "polyhedral/algebra/rewrite.h"
#include "polyhedral/algebra/simplify.h"
#include "polyhedral/dataflow/preimage.h"
#include "polyhedral/dataflow/prune.h"
#include "polyhedral/dependences/recurrence.h"

namespace tc::polyhedral {
namespace {

using dsl::Statement;

Expr zero_of(Type type) { return cast(dsl::held_type(type), integer(0)); }

/// Whether the times `early` certainly come before `late`.
bool precedes(const std::vector<Expr>& early, const std::vector<Expr>& late) {
  for (size_t k = 0; k < early.size(); ++k) {
    if (const int64_t gap = minus(late[k], early[k])->bounds.min; gap != 0) return gap > 0;
  }
  return false;
}

/// Indices for a stage, and the values that they give to a statement's.
struct Points {
  std::vector<Expr> indices;
  std::vector<Expr> values;
};

/// The points of those `indices` that `roots` use. The others keep their first value.
Points points_for(const std::vector<Expr>& indices, const std::vector<Expr>& roots) {
  Points points;
  for (const Expr& index : indices) {
    Expr value = integer(index->bounds.min);
    if (std::ranges::any_of(roots, [&](const Expr& root) { return dsl::uses(root, index); })) {
      points.indices.push_back(
          dsl::make_variable(static_cast<int>(points.indices.size()), {0, index->bounds.size() - 1}));
      value = plus(value, points.indices.back());
    }
    points.values.push_back(value);
  }
  return points;
}

bool has_points(const Statement& statement) { return dsl::element_count(extents_of(statement.indices)) > 0; }

class FlowBuilder {
 public:
  explicit FlowBuilder(const dsl::Graph& graph) : graph_(graph), versions_(graph.tensors.size(), kNoTensor) {
    for (size_t k = 0; k < graph.parameters.size(); ++k)
      add_argument(graph.parameters[k], static_cast<int>(k));
    for (size_t k = 0; k < graph.outputs.size(); ++k) {
      if (const auto start = graph.outputs[k].start) add_argument(*start, dsl::start_slot(graph, k));
    }
  }

  void add_statement(const Statement& statement) {
    const dsl::TensorInfo& info = graph_.tensors[statement.target->id];
    own_read_ = nullptr;
    TensorId version = kNoTensor;
    if (dsl::element_count(info.shape) > 0 && (has_points(statement) || statement.restarts)) {
      version = add_temporary(flow_, info.name, info.type, info.shape);
      const bool is_affine = dsl::has_affine_subscripts(statement.target);
      flow_.stages.push_back(is_affine ? gather(statement, version) : scatter(statement, version));
    }
    if (has_points(statement)) add_checks(statement);
    if (version != kNoTensor) versions_[statement.target->id] = version;
  }

  void add_output(const dsl::Output& output, int slot, dsl::Request request) {
    const Shape& shape = graph_.tensors[output.tensor].shape;
    const TensorId tensor = add_slot(output.name, output.type, shape, slot);
    if (dsl::element_count(shape) == 0) return;
    const std::vector<Expr> element = element_variables(shape);
    const Type held = dsl::held_type(output.type);
    Expr value = current(output.tensor, element);
    if (value->type != held) value = cast(held, cast(output.type, value));
    if (request == dsl::Request::add) {
      const Expr before = read_of(flow_, add_slot(output.name, output.type, shape, slot), element);
      value = compute(held == Type::boolean ? Op::logical_or : Op::add, {before, value});
    }
    flow_.stages.push_back({tensor, element, value, Map{}});
  }

  Flow finish() { return prune(std::move(flow_)); }

 private:
  TensorId add_slot(const std::string& name, Type type, const Shape& shape, int slot) {
    const TensorId tensor = add_temporary(flow_, name, type, shape);
    flow_.tensors[tensor].slot = slot;
    return tensor;
  }

  void add_argument(TensorId tensor, int slot) {
    const dsl::TensorInfo& info = graph_.tensors[tensor];
    const TensorId version = add_slot(info.name, info.type, info.shape, slot);
    if (dsl::element_count(info.shape) > 0) versions_[tensor] = version;
  }

  /// The element of the graph's `tensor`, as the statements so far have left it.
  [[nodiscard]] Expr current(TensorId tensor, const std::vector<Expr>& subscripts) const {
    if (versions_[tensor] == kNoTensor) return zero_of(graph_.tensors[tensor].type);
    return read_of(flow_, versions_[tensor], subscripts);
  }

  [[nodiscard]] Expr translate_read(const Statement& statement, const Expr& read,
                                    const std::vector<Expr>& subscripts) const {
    const bool is_own = own_read_ && dsl::is_recurrent(statement, read);
    Expr element = is_own ? own_read_(subscripts) : current(read->id, subscripts);
    if (!read->is_checked) return element;
    return select(in_range(subscripts, graph_.tensors[read->id].shape), element, zero_of(read->type));
  }

  /// An expression of `statement` in the flow's terms, where its indices have `values`.
  [[nodiscard]] Expr translate(const Statement& statement, const Expr& expr,
                               const std::vector<Expr>& values) const {
    std::unordered_map<Expr, Expr> done;
    dsl::visit({expr}, [&](const Expr& node) {
      std::vector<Expr> operands;
      for (const Expr& operand : node->operands) operands.push_back(done.at(operand));
      if (node->kind == Kind::variable) {
        done.emplace(node, times(values[node->id], 1));
      } else {
        done.emplace(node, node->kind == Kind::read ? translate_read(statement, node, operands)
                                                    : rebuild(node, std::move(operands)));
      }
    });
    return done.at(expr);
  }

  /// An element that the statement does not write has a time too, but maybe not an earlier one. Such an
  /// element is then read from the version before.
  Recurrence start_recurrence(const Statement& statement, TensorId version, const Preimage& preimage) {
    const std::vector<Expr> element = element_variables(flow_.tensors[version].shape);
    std::vector<Expr> order = times_of_element(statement, element).value();
    std::ranges::transform(order, order.begin(), simplify);
    own_read_ = [=, this, tensor = statement.target->id](const std::vector<Expr>& subscripts) {
      Expr own = read_of(flow_, version, subscripts);
      if (precedes(substitute(order, element, subscripts), order)) return own;
      return select(substitute(preimage.is_covered, element, subscripts), own, current(tensor, subscripts));
    };
    return {order};
  }

  /// What the statement's points give to an element that its target covers.
  [[nodiscard]] Expr value_for_element(const Statement& statement, const dsl::Region& region,
                                       Preimage preimage) const {
    const std::optional<Op> op = statement.reduction;
    if (!has_points(statement)) return identity(op.value(), statement.value->type);
    std::vector<Expr> values(statement.indices.size());
    for (size_t k = 0; k < region.indices.size(); ++k) values[region.indices[k]->id] = preimage.indices[k];
    for (const Expr& index : statement.indices) {
      if (values[index->id]) continue;
      const auto id = static_cast<int>(region.subscripts.size() + preimage.variables.size());
      preimage.variables.push_back(dsl::make_variable(id, {0, index->bounds.size() - 1}));
      values[index->id] = plus(preimage.variables.back(), index->bounds.min);
    }
    Expr value = translate(statement, statement.value, values);
    if (!op) return value;
    std::vector<Expr> terms = conjuncts(translate(statement, statement.condition, values));
    for (const Expr& known : conjuncts(translate(statement, region.condition, values)))
      std::erase(terms, known);
    terms.push_back(preimage.is_point);
    return reduce_over(*op, preimage.variables, select(all_of(terms), value, identity(*op, value->type)));
  }

  Stage gather(const Statement& statement, TensorId version) {
    const Shape& shape = flow_.tensors[version].shape;
    const dsl::Region region = dsl::target_region(statement, shape);
    const Preimage preimage = invert(region, shape);
    Stage stage{.tensor = version, .indices = element_variables(shape)};
    if (!statement.times.empty()) stage.form = start_recurrence(statement, version, preimage);

    const Expr old = current(statement.target->id, stage.indices);
    Expr value = value_for_element(statement, region, preimage);
    if (const std::optional<Op> op = statement.reduction;
        op && !statement.restarts && old != identity(*op, old->type))
      value = compute(*op, {old, value});
    stage.value = select(preimage.is_covered, value, old);

    const auto is_own = [&](const Expr& read) { return read->id == version; };
    if (std::ranges::none_of(dsl::collect({stage.value}, Kind::read), is_own)) stage.form = Map{};
    return stage;
  }

  Stage scatter(const Statement& statement, TensorId version) {
    const Shape& shape = flow_.tensors[version].shape;
    const std::vector<Expr> element = element_variables(shape);
    Expr initial = current(statement.target->id, element);
    if (statement.restarts)
      initial = select(invert(dsl::target_region(statement, shape), shape).is_covered,
                       identity(*statement.reduction, initial->type), initial);
    if (!has_points(statement)) return {version, element, initial, Map{}};

    const Points points = points_for(statement.indices, statement.indices);
    Scatter form{.initial = initial, .reduction = statement.reduction};
    for (const Expr& subscript : statement.target->operands)
      form.subscripts.push_back(translate(statement, subscript, points.values));
    form.condition =
        all_of({translate(statement, statement.condition, points.values), in_range(form.subscripts, shape)});
    return {version, points.indices, translate(statement, statement.value, points.values), form};
  }

  void add_checks(const Statement& statement) {
    for (const dsl::SubscriptCheck& check : dsl::subscript_checks(graph_, statement)) {
      const Points points = points_for(statement.indices, {check.fails});
      const Expr fails = translate(statement, check.fails, points.values);
      if (is_false(fails)) continue;
      flow_.stages.push_back({kNoTensor, points.indices, translate(statement, check.subscript, points.values),
                              Check{fails, check.message}});
    }
  }

  const dsl::Graph& graph_;
  Flow flow_;
  /// Per tensor of the graph, the flow's tensor that holds its latest values. There is none for zeros.
  std::vector<TensorId> versions_;
  /// While a recurrence is being added, the finished value of an element of its target.
  std::function<Expr(const std::vector<Expr>&)> own_read_;
};

}  // namespace

Flow build_flow(const dsl::Graph& graph, std::span<const dsl::Request> requests) {
  FlowBuilder builder(graph);
  for (const Statement* statement : dsl::needed_statements(graph, requests))
    builder.add_statement(*statement);
  for (size_t k = 0; k < graph.outputs.size(); ++k) {
    if (requests[k] != dsl::Request::skip)
      builder.add_output(graph.outputs[k], dsl::output_slot(graph, k), requests[k]);
  }
  return builder.finish();
}

}  // namespace tc::polyhedral
