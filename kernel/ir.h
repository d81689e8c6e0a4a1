#pragma once

#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "kernel/primitives.h"
#include "kernel/terms.h"

/// The kernel IR: what one thread does, as a tree of statements over numbered locals. A statement defines at
/// most one local, which lives until the end of its block.
namespace tc::kernel::ir {

using LocalId = int;

struct Local {
  enum class Role : uint8_t {
    value,         ///< Never changes.
    variable,      ///< Statements may assign to it.
    counter,       ///< Of a loop.
    address,       ///< Of an element.
    shared_array,  ///< One for the block.
    local_array,   ///< One for each thread.
  };
  Role role = Role::value;
  Type type = Type::int32;  ///< Of an element. An index has `int32` where its bounds allow that.
  int lanes = 1;            ///< More for a vector that was loaded at once.
};

struct Value {
  enum class Source : uint8_t { constant, local, parameter, size, block, thread };
  Source source = Source::local;
  int number = 0;  ///< Of the local, the parameter or the entry of `Part::sizes`.
  Expr constant;   ///< Or the formula of a size, whose type is its `local_type`.
};

struct Address {
  Value base;          ///< A parameter, an array or an address.
  int64_t offset = 0;  ///< In elements.
};

struct Statement;
using Block = std::vector<Statement>;

struct Copy {
  LocalId result = 0;
  Value value;
};

struct Compute {
  LocalId result = 0;
  Expr operation;  ///< An `apply` or a `linear` node. Of its own operands, only the types and bounds count.
  std::vector<Value> operands;
};

struct Assign {
  LocalId variable = 0;
  Value value;
};

struct SharedArray {
  LocalId result = 0;
  int64_t start_bytes = 0;
  int64_t size_bytes = 0;
};

struct LocalArray {
  LocalId result = 0;
  std::vector<Value> elements;
  bool is_constant = false;  ///< All elements are constants, and nothing is stored to it.
};

/// The address of element `index` of `base`.
struct Offset {
  LocalId result = 0;
  Value base;
  Value index;
};

struct Load {
  enum class Path : uint8_t {
    read_only,  ///< Nothing in this kernel writes the array.
    onward,     ///< The same, and the second cache fetches the neighbours too.
    plain,
    by_value,  ///< The base is a scalar, not its address.
  };
  LocalId result = 0;
  Address address;
  Type stored = Type::float32;  ///< A single element is cast from this to the result's type.
  Path path = Path::plain;
  std::optional<Value> guard;  ///< Where it fails, the result is 0 and nothing is loaded.
};

/// One element of a vector, cast to the result's type.
struct Lane {
  LocalId result = 0;
  LocalId vector = 0;
  int lane = 0;
};

/// Of one element, or of an aligned vector.
struct Store {
  struct Element {
    Value value;
    Type held = Type::float32;
  };
  Address address;
  Type stored = Type::float32;
  std::vector<Element> elements;
};

struct Call {
  using Parameter = std::variant<int64_t, Type>;
  using Argument = std::variant<Value, Address>;

  std::optional<LocalId> result;
  Primitive primitive = Primitive::barrier;
  std::vector<Parameter> parameters;
  std::vector<Argument> arguments;
};

struct Loop {
  std::optional<LocalId> counter;  ///< From 0. Without one the body runs once.
  Value count;
  int unroll = 0;  ///< 0 leaves it to the compiler.
  Block body;
};

/// Ends the innermost loop unless `condition` holds.
struct Leave {
  Value condition;
};

struct Branch {
  Value condition;
  Block then;
  Block otherwise;
};

struct Statement : std::variant<Copy, Compute, Assign, SharedArray, LocalArray, Offset, Load, Lane, Store,
                                Call, Loop, Leave, Branch> {
  using variant::variant;

  /// Calls the overload of `visitor` for what this is.
  template <class Visitor>
  decltype(auto) visit(Visitor&& visitor) const {
    return std::visit(std::forward<Visitor>(visitor), static_cast<const variant&>(*this));
  }
};

struct Function {
  std::vector<Local> locals;
  Block body;
};

[[nodiscard]] inline Value local(LocalId id) { return {Value::Source::local, id}; }
[[nodiscard]] inline Value constant(Expr value) { return {Value::Source::constant, 0, std::move(value)}; }

/// An index within these bounds is held in an `int32`.
inline constexpr Interval kNarrowIndices{-2147483647, 2147483647};

/// The type that kernels give to elements in memory. Any byte but 0 is a true `bool`, whereas C++ assumes
/// that a `bool` holds 0 or 1, so kernels load a byte and convert it.
[[nodiscard]] inline Type memory_type(Type type) { return type == Type::boolean ? Type::uint8 : type; }
/// The type of a local that holds `expr`.
[[nodiscard]] Type local_type(const Expr& expr);
/// In kernel text and in messages.
[[nodiscard]] std::string name_of(const Function& function, LocalId id);

/// Calls `visitor` for every statement, those inside loops and branches too.
void for_each(const Block& block, const std::function<void(const Statement&)>& visitor);
/// Whether it calls a primitive for whose row `matches` holds.
[[nodiscard]] bool calls(const Function& function, const std::function<bool(const PrimitiveInfo&)>& matches);
/// Where its last shared array ends.
[[nodiscard]] int64_t shared_bytes(const Function& function);

}  // namespace tc::kernel::ir
