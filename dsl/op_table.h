#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "dsl/expr.h"
#include "dsl/word.h"

namespace tc::dsl {

/// Where a change in an operand's last bit can move the result by far more than that.
enum class Sensitivity : uint8_t {
  none,
  steps,         ///< The result jumps: a rounding, a remainder or a comparison.
  step_at_zero,  ///< It jumps only where the operand's sign changes.
  edge,          ///< The domain ends, or there is a pole.
  edge_at_zero,  ///< The same, but only at 0.
};

struct Operand {
  /// Without one, it has the type that the operation works in, as all such operands do.
  std::optional<Type> type;
  Sensitivity sensitivity = Sensitivity::none;
};

/// Facts about an operation, as a set of bits.
using Traits = unsigned;
namespace trait {
inline constexpr Traits kOperator = 1U << 0;  ///< Works on integers too, and the algebra has rules for it.
inline constexpr Traits kCallable = 1U << 1;  ///< A program calls it by its name.
inline constexpr Traits kInternal = 1U << 2;  ///< Only the compiler makes it, and no pass folds it.
inline constexpr Traits kFromCuda = 1U << 3;  ///< CUDA has `NAME` and `NAMEf`, so it needs no device code.
inline constexpr Traits kCompares = 1U << 4;
inline constexpr Traits kLogical = 1U << 5;
inline constexpr Traits kWraps = 1U << 6;        ///< On integers it is arithmetic modulo a power of two.
inline constexpr Traits kApproximate = 1U << 7;  ///< Its last bits may change if an operand is a constant.
inline constexpr Traits kSubtracts = 1U << 8;
inline constexpr Traits kHandsOn = 1U << 9;      ///< The result is one of the operands, but for its sign.
inline constexpr Traits kKeepsSigns = 1U << 10;  ///< The signs of the operands decide that of the result.
inline constexpr Traits kNeverNegative = 1U << 11;
inline constexpr Traits kNeverZero = 1U << 12;         ///< But by underflow.
inline constexpr Traits kKeepsNonNegative = 1U << 13;  ///< Not negative unless an operand is.
inline constexpr Traits kOnBits = 1U << 14;            ///< An operator that takes no floating operand.
inline constexpr Traits kExtreme = 1U << 15;           ///< The lesser or the greater of its operands.
inline constexpr Traits kOnComplex = 1U << 16;         ///< It takes complex operands too.
}  // namespace trait

class Quantity;
struct Point;

/// One row of the table of operators, functions and intrinsics.
struct OpInfo {
  Op op = Op::count;
  /// In programs and in printed expressions.
  std::string_view name;
  std::vector<Operand> operands;
  /// Without one, the type that the operation works in, or the one given to `make_apply`.
  std::optional<Type> result;
  Traits traits = 0;
  /// An operator's evaluation on a held type. `select` and the casts mix types, and have none.
  Operation (*on_type)(Type) = nullptr;
  /// A function's evaluation, whose result is then rounded to the node's type.
  double (*in_double)(const double* arguments) = nullptr;
  /// Takes its place in `float` where rounding the value in `double` would be wrong.
  double (*in_float)(const double* arguments) = nullptr;
  /// The partial derivative by each operand, for `partials_of` in dsl/derivative.h. Null if there is none.
  std::vector<Quantity> (*slopes)(const Point&) = nullptr;
  /// In kernels, as a format of the operands. Empty for a call of `tc_NAME`.
  std::string_view spelling;
  /// The cost model's estimate in `float`, and the same where the last operand is a constant.
  double instructions = 10;
  std::optional<double> instructions_with_constant;
  /// The form that rounds correctly, if this one may not.
  std::optional<Op> exact_form;
  /// The operator that the front end puts in this function's place.
  std::optional<Op> stands_for;

  /// Whether it has any of `some`.
  [[nodiscard]] bool has(Traits some) const { return (traits & some) != 0; }
};

[[nodiscard]] const OpInfo& info_of(Op op);
[[nodiscard]] std::span<const OpInfo> all_ops();
/// The row that a program calls as `name`, with or without an `f` suffix, or null.
[[nodiscard]] const OpInfo* find_function(std::string_view name);

/// Whether a definition of the same name is called in place of `function`. One of C's or CUDA's has no such
/// rival.
[[nodiscard]] inline bool yields_to_a_definition(const OpInfo& function) {
  return function.op == Op::minimum || function.op == Op::maximum || function.op == Op::popcount;
}

/// Whether `expr` applies an operation that has any of `traits`.
[[nodiscard]] inline bool applies(const Expr& expr, Traits traits) {
  return expr->kind == Kind::apply && info_of(expr->op).has(traits);
}

}  // namespace tc::dsl
