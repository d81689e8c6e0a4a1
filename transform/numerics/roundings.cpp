#include "transform/numerics/roundings.h"

#include <map>
#include <optional>
#include <set>

#include "dsl/algebra/floating.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"

namespace tc::transform {
namespace {

Expr rounded_to(Type type, const Expr& value) { return cast(value->type, cast(type, value)); }

/// Rounding leaves a zero of padding as it is.
Expr inside_padding(const Expr& node) {
  const std::optional<Type> type = rounding_of(node);
  const Expr padded = type ? node->operands[0]->operands[0] : nullptr;
  if (!padded || !is_zero_padded(padded) || padded->type != node->type ||
      padded->operands[1]->kind != Kind::read)
    return nullptr;
  return select(padded->operands[0], rounded_to(*type, padded->operands[1]), padded->operands[2]);
}

/// Either 16-bit type holds a byte exactly. A factor keeps its cast, which admits it to the tensor cores.
Expr with_bytes_unrounded(const Expr& node) {
  if (!dsl::is_apply(node, Op::add) && !dsl::is_apply(node, Op::subtract)) return nullptr;
  constexpr int64_t kLargestExact = 256;
  std::vector<Expr> operands = node->operands;
  for (Expr& operand : operands) {
    const Expr whole = rounding_of(operand) ? operand->operands[0]->operands[0] : nullptr;
    if (whole && is_whole(whole->type) && whole->bounds.min >= -kLargestExact &&
        whole->bounds.max <= kLargestExact)
      operand = cast(operand->type, whole);
  }
  return operands != node->operands ? rebuild(node, operands) : nullptr;
}

/// Per tensor, the types to which its reads are cast at once. A read that is used otherwise counts with its
/// own.
std::map<TensorId, std::set<Type>> types_of_use(const Flow& flow) {
  std::map<TensorId, std::set<Type>> types;
  const auto add = [&](const Expr& used, const Expr& user) {
    if (used->kind == Kind::read)
      types[used->id].insert(user && dsl::is_apply(user, Op::cast) ? user->type : used->type);
  };
  for (const Stage& stage : flow.stages) {
    for (const Expr& root : expressions_of(stage)) add(root, nullptr);
    dsl::visit(expressions_of(stage), [&](const Expr& node) {
      for (const Expr& operand : node->operands) add(operand, node);
    });
  }
  return types;
}

}  // namespace

void round_at_source(Flow& flow) {
  for (Stage& stage : flow.stages)
    change_expressions(
        stage, [](const Expr& expr) { return rewrite(rewrite(expr, inside_padding), with_bytes_unrounded); });
  std::map<TensorId, std::set<Type>> types = types_of_use(flow);
  std::map<TensorId, Type> rounded;
  for (Stage& stage : flow.stages) {
    change_expressions(stage, [&](const Expr& expr) {
      return rewrite(expr, [&](const Expr& node) -> Expr {
        const Expr read = rounding_of(node) ? node->operands[0]->operands[0] : nullptr;
        const bool is_idle = read && read->kind == Kind::read && read->type == node->type &&
                             rounded.contains(read->id) && rounded.at(read->id) == rounding_of(node);
        return is_idle ? read : nullptr;
      });
    });
    if (!std::holds_alternative<Map>(stage.form) || stage.value->type != Type::float32) continue;
    const std::set<Type>& used = types[stage.tensor];
    const bool is_narrow = used == std::set{Type::half} || used == std::set{Type::bfloat16};
    if (is_narrow && !flow.tensors[stage.tensor].slot && !rounding_of(stage.value))
      stage.value = rounded_to(*used.begin(), stage.value);
    if (const std::optional<Type> type = rounding_of(stage.value)) rounded[stage.tensor] = *type;
  }
}

}  // namespace tc::transform
