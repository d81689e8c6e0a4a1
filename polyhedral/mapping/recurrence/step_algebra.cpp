#include "polyhedral/mapping/recurrence/step_algebra.h"

#include <algorithm>
#include <limits>
#include <set>
#include <unordered_map>

#include "polyhedral/algebra/linear.h"
#include "polyhedral/algebra/rewrite.h"
#include "polyhedral/algebra/simplify.h"

namespace tc::polyhedral {
namespace {

/// Follows the state through a value. `multiply` stands for all that scales it or adds it to itself.
class StateTracer {
 public:
  /// How a node depends on the state.
  struct Trace {
    Expr slope;
    Expr ignores;  ///< Where the selects take arms without the state.
  };

  explicit StateTracer(const Expr& state) : type_(state->type) {
    traces_[state] = {identity(Op::multiply, type_), dsl::make_boolean(false)};
  }

  /// Absent where the state passes through anything else.
  std::optional<Trace> trace(const Expr& value) {
    bool is_known = true;
    dsl::visit({value}, [&](const Expr& node) {
      if (!is_known ||
          std::ranges::none_of(node->operands, [&](const Expr& operand) { return depends(operand); }))
        return;
      const std::optional<Trace> found = node->type == type_ ? trace_node(node) : std::nullopt;
      if (found) traces_[node] = *found;
      is_known = found.has_value();
    });
    return is_known ? std::optional(of(value)) : std::nullopt;
  }

  [[nodiscard]] const std::set<Op>& ops() const { return ops_; }

 private:
  [[nodiscard]] bool depends(const Expr& node) const { return traces_.contains(node); }
  [[nodiscard]] Trace of(const Expr& node) const {
    return depends(node) ? traces_.at(node) : Trace{identity(Op::add, type_), dsl::make_boolean(true)};
  }

  Trace sum(const std::vector<Expr>& terms, const std::vector<int64_t>& factors) {
    std::vector<Expr> slopes;
    std::vector<Expr> ignores;
    for (size_t k = 0; k < terms.size(); ++k) {
      if (!depends(terms[k])) continue;
      ops_.insert(factors[k] == 1 && slopes.empty() ? Op::add : Op::multiply);
      slopes.push_back(compute(Op::multiply, {of(terms[k]).slope, cast(type_, integer(factors[k]))}));
      ignores.push_back(of(terms[k]).ignores);
    }
    return {fold(Op::add, slopes), all_of(ignores)};
  }

  std::optional<Trace> trace_node(const Expr& node) {
    const std::vector<Expr>& operands = node->operands;
    if (node->kind == Kind::linear) return sum(operands, node->coefficients);
    if (node->kind != Kind::apply) return std::nullopt;
    if (node->op == Op::add || node->op == Op::subtract)
      return sum(operands, {1, node->op == Op::add ? 1 : -1});
    if (node->op == Op::negate) return sum(operands, {-1});
    if (node->op == Op::select && !depends(operands[0])) {
      const Trace chosen = of(operands[1]);
      const Trace otherwise = of(operands[2]);
      return Trace{select(operands[0], chosen.slope, otherwise.slope),
                   select(operands[0], chosen.ignores, otherwise.ignores)};
    }
    if (operands.size() != 2 || depends(operands[0]) == depends(operands[1])) return std::nullopt;
    const size_t side = depends(operands[0]) ? 0 : 1;
    const Trace inner = of(operands[side]);
    if (node->op == Op::multiply || (node->op == Op::divide && side == 0 && dsl::is_floating(type_))) {
      ops_.insert(Op::multiply);
      return Trace{compute(node->op, {inner.slope, operands[1 - side]}), inner.ignores};
    }
    const bool is_least = node->op == Op::min || node->op == Op::logical_and;
    if (!is_least && node->op != Op::max && node->op != Op::logical_or) return std::nullopt;
    ops_.insert(is_least ? Op::min : Op::max);
    return inner;
  }

  Type type_;
  std::unordered_map<Expr, Trace> traces_;
  std::set<Op> ops_;
};

}  // namespace

Summary StepAlgebra::neutral() const {
  // `min` and `max` ignore a NaN, and only a NaN leaves a state that is one as it is.
  const bool is_nan = op != Op::add && dsl::is_floating(type);
  Summary summary{is_nan ? dsl::make_constant(type, std::numeric_limits<double>::quiet_NaN())
                         : identity(op, type)};
  if (kind != Gate::none)
    summary.push_back(kind == Gate::reset ? dsl::make_boolean(false) : identity(Op::multiply, type));
  return summary;
}

Expr StepAlgebra::apply(const Summary& run, const Expr& state) const {
  const Expr joined =
      compute(op, {kind == Gate::slope ? compute(Op::multiply, {run[1], state}) : state, run[0]});
  return kind == Gate::reset ? select(run[1], run[0], joined) : joined;
}

Expr StepAlgebra::join_gates(const Expr& first, const Expr& second) const {
  return compute(kind == Gate::reset ? Op::logical_or : Op::multiply, {first, second});
}

Summary StepAlgebra::join(const Summary& first, const Summary& second) const {
  Summary summary{apply(second, first[0])};
  if (kind != Gate::none) summary.push_back(join_gates(first[1], second[1]));
  return summary;
}

std::optional<StepAlgebra> algebra_of(const Expr& value, const Expr& state, const Expr& step) {
  StateTracer tracer(state);
  const std::optional<StateTracer::Trace> trace = tracer.trace(value);
  if (!trace) return std::nullopt;
  const std::set<Op>& ops = tracer.ops();
  if (ops.size() > 1 && (ops.contains(Op::min) || ops.contains(Op::max))) return std::nullopt;
  if (ops.contains(Op::multiply))
    return StepAlgebra{state->type, Op::add, StepAlgebra::Gate::slope, trace->slope};

  StepAlgebra algebra{state->type, ops.empty() ? Op::max : *ops.begin(), StepAlgebra::Gate::reset,
                      trace->ignores};
  // No state comes before the first step, so a reset there changes nothing.
  const Expr later = dsl::make_variable(step->id, {1, std::max<int64_t>(1, step->bounds.max)});
  if (is_false(substitute(algebra.gate, {step}, {later}))) algebra.kind = StepAlgebra::Gate::none;
  return algebra;
}

}  // namespace tc::polyhedral
