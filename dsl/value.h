#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "dsl/op_table.h"
#include "dsl/syntax.h"

// The language's rules for the types of operators, and the expressions that carry them out.
namespace tc::dsl {

/// A weak type is `bool`, `int64` or `double`. The default one yields to every other.
struct ValueType {
  Type type = Type::boolean;
  bool is_weak = true;
  bool operator==(const ValueType&) const = default;
};

[[nodiscard]] ValueType promote(ValueType a, ValueType b);
/// What a value of this type is when left on its own.
[[nodiscard]] Type settle(ValueType type);

struct Value {
  ValueType type;
  Expr expr;  ///< Of the held type.
  /// The same with its integer arithmetic in `int64`, as in a subscript. Null for a floating or complex type.
  Expr wide;
  bool is_static = false;  ///< Made of literals, sizes, extents, indices and integer scalars.
  int depth = 0;
};

[[nodiscard]] Value make_value(ValueType type, const Expr& expr, bool is_static, int depth = 0);

[[nodiscard]] Value promote_value(const Value& value, ValueType to);
/// The language's cast, which narrows to a storage type.
[[nodiscard]] Value cast_value(const Value& value, Type to);
/// `value` as a tensor of type `to` holds it.
[[nodiscard]] Expr stored_as(const Value& value, Type to);

[[nodiscard]] Value apply_prefix(syntax::Operator op, const Value& operand);
/// Evaluates from left to right, but regroups a long sum, product, `&&` or `||` to keep it shallow.
/// Stops once the result is deeper than `kMaxDepth`.
[[nodiscard]] Value apply_chain(const std::vector<syntax::Operator>& ops, std::vector<Value> operands);
[[nodiscard]] Value apply_choice(const Value& condition, const Value& chosen, const Value& otherwise);
[[nodiscard]] Value apply_function(const OpInfo& function, const std::vector<Value>& arguments);

/// `base` to the power of a small whole number, by multiplications.
[[nodiscard]] Value apply_power(const Value& base, int64_t exponent);
/// `complex`, `real`, `imag`, `conj` or `angle`, by its name. Only the first has two arguments, which are
/// real.
[[nodiscard]] Value apply_complex_function(std::string_view name, const std::vector<Value>& arguments);
/// The bits of `value`, taken as type `from`, in the type `to` of the same width.
[[nodiscard]] Value apply_bitcast(const Value& value, Type from, Type to);

/// What stands for `op` in `type`. Only a floating type has a NaN to keep, and summing or multiplying into a
/// `bool` keeps whether the result is not zero.
[[nodiscard]] Op in_type(Op op, Type type);

/// Bounds the recursion of the passes that walk an expression.
inline constexpr int kMaxDepth = 2000;
/// Throws `ProgramError` past `kMaxDepth`.
void check_depth(int depth, const Span& span);

}  // namespace tc::dsl
