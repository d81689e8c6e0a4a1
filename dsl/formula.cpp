#include "dsl/formula.h"

#include <fmt/core.h>

#include <algorithm>

#include "dsl/chain_rule.h"
#include "dsl/complex.h"
#include "dsl/derived.h"
#include "dsl/diagnostics.h"
#include "dsl/rewriter.h"

namespace tc::dsl {
namespace {

class Expansion {
 public:
  explicit Expansion(const syntax::Term& call) : call_(call) {}

  /// The outputs' values. `values` holds those of the parameters.
  std::vector<Expr> outputs_of(const typed::Definition& definition, std::vector<Expr> values) {
    if (definition.primal != nullptr) {
      if (std::ranges::any_of(definition.tensors, is_complex, &typed::Tensor::type)) refuse();
      return derivatives_of(definition, values);
    }
    const auto needs_memory = [](const typed::Tensor& tensor) {
      return tensor.rank > 0 || tensor.is_used_first;
    };
    if (std::ranges::any_of(definition.tensors, needs_memory) || !definition.conditions.empty() ||
        !definition.loops.empty())
      refuse();
    values.resize(definition.tensors.size());
    for (const typed::Step& step : definition.steps) {
      const std::vector<Expr> results = results_of(step, values);
      for (size_t k = 0; k < results.size(); ++k)
        values[step.targets[k]] = converted(results[k], definition.tensors[step.targets[k]].type);
    }
    std::vector<Expr> outputs;
    for (const TensorId output : definition.outputs) outputs.push_back(values[output]);
    return outputs;
  }

 private:
  /// The primal is written out on symbols, since two of its arguments may be one expression.
  std::vector<Expr> derivatives_of(const typed::Definition& definition, const std::vector<Expr>& values) {
    const syntax::Derivation& derivation = *definition.source->derivation;
    std::vector<Expr> symbols;
    for (size_t k = 0; k < derivation.primal->parameters.size(); ++k)
      symbols.push_back(make_symbol(fmt::format("argument {}", symbols_++), values[k]->type));
    const std::vector<Expr> results = outputs_of(*definition.primal, symbols);
    Rewriter substitute([&](const Expr& node) {
      const auto symbol = std::ranges::find(symbols, node);
      return symbol == symbols.end() ? node : values[symbol - symbols.begin()];
    });

    // Both modes sum slopes times seeds: one over the outputs, the other over the inputs.
    const bool is_jvp = derivation.kind == syntax::Derivation::Kind::jvp;
    std::vector<Expr> totals(definition.outputs.size());
    for (size_t o = 0; o < derivation.outputs.size(); ++o) {
      for (size_t i = 0; i < derivation.inputs.size(); ++i) {
        const Expr result = ComplexLowering(nullptr).real_value(results[derivation.outputs[o]]);
        const Expr seed = converted(values[symbols.size() + (is_jvp ? i : o)], result->type);
        const auto varies = [&](const Expr& node) { return node == symbols[derivation.inputs[i]]; };
        for (const Reached& reached : pull_back(result, {{}, seed}, varies)) {
          Expr& total = totals[is_jvp ? o : i];
          const Expr part = converted(reached.adjoint.or_zero(),
                                      definition.tensors[definition.outputs[is_jvp ? o : i]].type);
          total = total ? make_apply(Op::add, {total, part}) : part;
        }
      }
    }
    for (size_t k = 0; k < totals.size(); ++k) {
      totals[k] = totals[k] ? substitute(totals[k])
                            : converted(make_integer(0), definition.tensors[definition.outputs[k]].type);
    }
    return totals;
  }

  static Expr converted(const Expr& expr, Type type) {
    return stored_as(make_value({expr->type, false}, expr, false), type);
  }

  std::vector<Expr> results_of(const typed::Step& step, const std::vector<Expr>& values) {
    Rewriter substitute([&](const Expr& node) {
      if (node->kind == Kind::read) return values[node->id];
      return is_apply(node, Op::pad) ? node->operands.front() : node;
    });
    if (const auto* assignment = std::get_if<typed::Assignment>(&step.action)) {
      if (assignment->reduction) refuse();
      return {substitute(assignment->value)};
    }
    const auto* call = std::get_if<typed::Call>(&step.action);
    if (call == nullptr) return {};
    std::vector<Expr> arguments;
    for (const typed::Argument& argument : call->arguments) {
      arguments.push_back(argument.tensor ? values[*argument.tensor] : substitute(argument.value));
    }
    return outputs_of(*call->callee, std::move(arguments));
  }

  [[noreturn]] void refuse() const {
    fail(call_.span,
         fmt::format("`{}` holds a tensor, a reduction, a loop or a condition, so it cannot be called inside "
                     "an expression",
                     call_.name),
         fmt::format("call it in a statement of its own: `A = {}(...)`", call_.name));
  }

  const syntax::Term& call_;
  int symbols_ = 0;
};

}  // namespace

bool may_be_formula(const syntax::Definition& definition) {
  return definition.outputs.size() == 1 && std::ranges::all_of(definition.parameters, takes_a_number);
}

Value apply_formula(const syntax::Term& call, const typed::Definition& callee,
                    const std::vector<Value>& arguments) {
  std::vector<Expr> values;
  int depth = callee.size.depth;
  for (size_t k = 0; k < arguments.size(); ++k) {
    values.push_back(passed_as(arguments[k], callee.tensors[k], argument_of(call, *callee.source, k).span));
    depth = std::max(depth, callee.size.depth + arguments[k].depth + 1);
  }
  check_depth(depth, call.span);
  const Expr result = Expansion(call).outputs_of(callee, std::move(values)).front();
  return make_value({callee.tensors[callee.outputs.front()].type, false}, result, false, depth);
}

void check_keeps_parts(const Value& value, Type type, const Span& span) {
  if (!is_complex(value.type.type) || is_complex(type)) return;
  fail(span, fmt::format("{} is complex, and {} would lose a part of it", quote(span), name_of(type)),
       "take `real`, `imag` or `abs` of it");
}

Expr passed_as(const Value& value, const typed::Tensor& parameter, const Span& span) {
  check_keeps_parts(value, parameter.type, span);
  if (!value.wide && is_whole(parameter.type)) {
    fail(span,
         fmt::format("{} is not an integer, but `{}` is {}", quote(span), parameter.name.text,
                     name_of(parameter.type)),
         "convert it with `int(...)`");
  }
  return stored_as(value, parameter.type);
}

}  // namespace tc::dsl
