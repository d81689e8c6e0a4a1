#include "polyhedral/dataflow/flow.h"

#include <algorithm>
#include <set>

#include "dsl/algebra/simplify.h"
#include "dsl/notation.h"
#include "dsl/text.h"

namespace tc::polyhedral {
namespace {

template <class AnyStage, class Action>
void for_each_expression(AnyStage& stage, const Action& action) {
  action(stage.value);
  if (auto* scatter = std::get_if<Scatter>(&stage.form)) {
    action(scatter->initial);
    for (auto& subscript : scatter->subscripts) action(subscript);
    action(scatter->condition);
  }
  if (auto* check = std::get_if<Check>(&stage.form)) action(check->condition);
}

std::string tensor_name(const Flow& flow, TensorId tensor) {
  return fmt::format("{}#{}", flow.tensors[tensor].name, tensor);
}

std::string expr_text(const Flow& flow, const Expr& expr) {
  return dsl::to_string(expr, [&](TensorId tensor) { return tensor_name(flow, tensor); });
}

std::string declaration_of(const Flow& flow, TensorId id) {
  const Tensor& tensor = flow.tensors[id];
  std::string text = fmt::format("{} {}", describe_extents(tensor.type, tensor.shape), tensor_name(flow, id));
  if (tensor.slot) text += fmt::format(" in slot {}", *tensor.slot);
  if (tensor.is_by_value) text += ", by value";
  if (!tensor.strides.empty() && tensor.strides != dense_strides(tensor.shape))
    text += fmt::format(", strides ({})", dsl::join(tensor.strides, ","));
  if (!tensor.chunk_stride_bytes.empty())
    text += fmt::format(", chunk strides ({}) in bytes", dsl::join(tensor.chunk_stride_bytes, ","));
  if (tensor.home) text += ", in the memory of " + tensor_name(flow, *tensor.home);
  return text + "\n";
}

std::string order_of(const Flow& flow, const Stage& stage) {
  const auto* recurrence = std::get_if<Recurrence>(&stage.form);
  if (recurrence == nullptr) return "";
  const auto text_of = [&](const Expr& time) { return expr_text(flow, time); };
  std::string text = fmt::format(" by time ({})", dsl::join(recurrence->times, ", ", text_of));
  if (const auto& ring = recurrence->ring) {
    text += fmt::format(", in a ring of {} steps of i{} with step {} first",
                        flow.tensors[stage.tensor].shape[ring->dimension], ring->dimension, ring->first);
  }
  return text;
}

std::string to_string(const Flow& flow, const Stage& stage) {
  const auto text_of = [&](const Expr& expr) { return expr_text(flow, expr); };
  const auto element = [&](const std::vector<Expr>& subscripts) {
    return fmt::format("{}({})", tensor_name(flow, stage.tensor), dsl::join(subscripts, ",", text_of));
  };
  const std::string ranges = dsl::join(stage.indices, ", ", [&](const Expr& index) {
    return fmt::format("{} in 0:{}", text_of(index), extent_of(index));
  });
  const std::string value = text_of(stage.value);
  if (const auto* check = std::get_if<Check>(&stage.form))
    return fmt::format("for [{}] if {} report {}\n", ranges, text_of(check->condition), value);
  if (const auto* scatter = std::get_if<Scatter>(&stage.form)) {
    return fmt::format("{} = {}, then for [{}] if {}: {} {} {}\n",
                       element(element_variables(flow.tensors[stage.tensor].shape)),
                       text_of(scatter->initial), ranges, text_of(scatter->condition),
                       element(scatter->subscripts), dsl::assignment_spelling(scatter->reduction), value);
  }
  return fmt::format("for [{}]{}: {} = {}\n", ranges, order_of(flow, stage), element(stage.indices), value);
}

}  // namespace

std::vector<Expr> element_variables(const Extents& shape) {
  std::vector<Expr> variables;
  for (const Extent& extent : shape)
    variables.push_back(dsl::make_variable(static_cast<int>(variables.size()), {0, extent - 1}));
  return variables;
}

std::vector<Expr> values_of(const std::vector<Stage>& stages) {
  std::vector<Expr> values(stages.size());
  std::ranges::transform(stages, values.begin(), &Stage::value);
  return values;
}

std::vector<Expr> expressions_of(const Stage& stage) {
  std::vector<Expr> expressions;
  for_each_expression(stage, [&](const Expr& expr) { expressions.push_back(expr); });
  return expressions;
}

void change_expressions(Stage& stage, const std::function<Expr(const Expr&)>& change) {
  for_each_expression(stage, [&](Expr& expr) { expr = change(expr); });
}

double bytes_of(const Tensor& tensor) {
  double bytes = dsl::size_in_bytes(tensor.type);
  for (const Extent& extent : tensor.shape) bytes *= static_cast<double>(extent.typical());
  return bytes;
}

TensorId add_temporary(Flow& flow, std::string name, Type type, Extents shape) {
  flow.tensors.push_back({.name = std::move(name), .type = type, .shape = std::move(shape)});
  return static_cast<TensorId>(flow.tensors.size() - 1);
}

Expr read_of(const Flow& flow, TensorId tensor, std::vector<Expr> subscripts) {
  for (Expr& subscript : subscripts) {
    if (subscript->kind == Kind::variable) subscript = rebuild(subscript, {});
  }
  return dsl::make_read(tensor, dsl::held_type(flow.tensors[tensor].type), std::move(subscripts));
}

std::string to_string(const Flow& flow) {
  // A temporary that has been inlined keeps its entry, but has no stage.
  std::set<TensorId> defined;
  for (const Stage& stage : flow.stages) defined.insert(stage.tensor);
  std::string text;
  for (TensorId id = 0; id < std::ssize(flow.tensors); ++id) {
    if (flow.tensors[id].slot || defined.contains(id)) text += declaration_of(flow, id);
  }
  for (const Stage& stage : flow.stages) text += to_string(flow, stage);
  const auto text_of = [&](const Expr& expr) { return expr_text(flow, expr); };
  for (size_t id = 0; id < flow.fallbacks.size(); ++id) {
    const Fallback& fallback = flow.fallbacks[id];
    text += fmt::format("fallback#{}({}) = {}\n", id, dsl::join(fallback.variables, ", ", text_of),
                        text_of(fallback.value));
  }
  return text;
}

}  // namespace tc::polyhedral
