#pragma once

#include <optional>
#include <vector>

#include "polyhedral/ir.h"

namespace tc::polyhedral {

/// What a run of steps does to the state that enters it: the state that it makes of the neutral one, then
/// its gate where the algebra has one.
using Summary = std::vector<Expr>;

/// How the steps of a chain combine, where a run of them acts like a single step.
struct StepAlgebra {
  enum class Gate : uint8_t {
    none,   ///< A step gives `op(state, x)`.
    reset,  ///< It gives `x` where its gate holds, and `op(state, x)` elsewhere.
    slope,  ///< It gives `gate * state + x`.
  };
  Type type = Type::float32;
  Op op = Op::add;
  Gate kind = Gate::none;
  Expr gate;  ///< Of one step.

  /// The summary of no steps.
  [[nodiscard]] Summary neutral() const;
  [[nodiscard]] Expr apply(const Summary& run, const Expr& state) const;
  [[nodiscard]] Expr join_gates(const Expr& first, const Expr& second) const;
  [[nodiscard]] Summary join(const Summary& first, const Summary& second) const;
  /// A product of slopes may overflow, or meet an infinite state as zero, where no single step does. Either
  /// leaves a state that is not finite.
  [[nodiscard]] bool may_fail() const { return kind == Gate::slope && dsl::is_floating(type); }
};

/// The algebra of `value` as a function of `state`, if it has one. At the first `step` it ignores the state.
[[nodiscard]] std::optional<StepAlgebra> algebra_of(const Expr& value, const Expr& state, const Expr& step);

}  // namespace tc::polyhedral
