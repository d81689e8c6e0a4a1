#include "dsl/operations.h"

#include <array>
#include <cmath>
#include <cstring>
#include <type_traits>

#include "dsl/functions.h"
#include "dsl/host_math.h"
#include "tc/error.h"

namespace tc::dsl {
namespace {

using host_math::Bfloat16;
using host_math::Half;

/// Calls `action` with a value of the C++ type that stands for `type`.
template <class Action>
auto with_type(Type type, Action action) {
  switch (type) {
    case Type::boolean:
      return action(bool{});
    case Type::int8:
      return action(int8_t{});
    case Type::uint8:
      return action(uint8_t{});
    case Type::int16:
      return action(int16_t{});
    case Type::uint16:
      return action(uint16_t{});
    case Type::int32:
      return action(int32_t{});
    case Type::uint32:
      return action(uint32_t{});
    case Type::int64:
      return action(int64_t{});
    case Type::uint64:
      return action(uint64_t{});
    case Type::half:
      return action(Half{});
    case Type::bfloat16:
      return action(Bfloat16{});
    case Type::float32:
      return action(float{});
    case Type::float64:
      return action(double{});
  }
  throw InternalError("a value has no type");
}

template <class T>
T get(Word word) {
  if constexpr (std::is_floating_point_v<T>)
    return static_cast<T>(word.real);
  else
    return static_cast<T>(word.integer);
}

template <class T>
Word put(T value) {
  if constexpr (std::is_floating_point_v<T>)
    return {.real = value};
  else
    return {.integer = static_cast<int64_t>(value)};
}

/// The type in which `T`'s arithmetic is defined for all operands.
template <class T>
using Wrapping = std::conditional_t<std::is_floating_point_v<T>, T, uint64_t>;

template <class T>
T negated(T a) {
  return static_cast<T>(-static_cast<Wrapping<T>>(a));
}

template <class T>
T magnitude(T a) {
  if constexpr (std::is_floating_point_v<T>)
    return std::fabs(a);
  else
    return a > T{} ? a : negated(a);
}

/// Whether the truncated division of some value by `b` left a remainder on the wrong side of zero.
template <class T>
bool is_opposite(T remainder, T b) {
  return remainder != T{} && (remainder > T{}) != (b > T{});
}

template <class T>
T quotient(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    return a / b;
  } else {
    if (b == 0) return 0;
    if (std::is_signed_v<T> && b == static_cast<T>(-1)) return negated(a);
    return static_cast<T>(a / b - (is_opposite<T>(a % b, b) ? 1 : 0));
  }
}

template <class T>
T modulus(T a, T b) {
  T remainder{};
  if constexpr (std::is_floating_point_v<T>) {
    remainder = std::fmod(a, b);
    if (remainder == 0) return std::copysign(T{}, b);
  } else if (b != 0 && !(std::is_signed_v<T> && b == static_cast<T>(-1))) {
    remainder = a % b;
  }
  return is_opposite(remainder, b) ? static_cast<T>(remainder + b) : remainder;
}

template <class T>
Operation typed_operation(Op op) {
  using W = Wrapping<T>;
  switch (op) {
    case Op::add:
      return [](Word a, Word b) { return put(static_cast<T>(get<W>(a) + get<W>(b))); };
    case Op::subtract:
      return [](Word a, Word b) { return put(static_cast<T>(get<W>(a) - get<W>(b))); };
    case Op::multiply:
      return [](Word a, Word b) { return put(static_cast<T>(get<W>(a) * get<W>(b))); };
    case Op::divide:
      return [](Word a, Word b) { return put(quotient(get<T>(a), get<T>(b))); };
    case Op::modulo:
      return [](Word a, Word b) { return put(modulus(get<T>(a), get<T>(b))); };
    case Op::negate:
      return [](Word a, Word) { return put(negated(get<T>(a))); };
    case Op::abs:
      return [](Word a, Word) { return put(magnitude(get<T>(a))); };
    case Op::min:
    case Op::logical_and:
      return [](Word a, Word b) { return get<T>(b) < get<T>(a) || std::isnan(get<T>(a)) ? b : a; };
    case Op::max:
    case Op::logical_or:
      return [](Word a, Word b) { return get<T>(b) > get<T>(a) || std::isnan(get<T>(a)) ? b : a; };
    case Op::less:
      return [](Word a, Word b) { return put(get<T>(a) < get<T>(b)); };
    case Op::less_equal:
      return [](Word a, Word b) { return put(get<T>(a) <= get<T>(b)); };
    case Op::equal:
      return [](Word a, Word b) { return put(get<T>(a) == get<T>(b)); };
    case Op::not_equal:
      return [](Word a, Word b) { return put(get<T>(a) != get<T>(b)); };
    case Op::logical_not:
      return [](Word a, Word) { return put(a.integer == 0); };
    case Op::select:
    case Op::cast:
      break;
  }
  throw InternalError("a select or a cast is not an operation on one type");
}

/// `From` is `double`, `int64_t` or `uint64_t`, which between them hold every value.
template <class From, class To>
Word converted(Word word, Word /*unused*/) {
  const auto value = get<From>(word);
  if constexpr (std::is_class_v<To>)
    return put(To::decode(To::encode(static_cast<double>(value))));
  else if constexpr (std::is_same_v<To, bool>)
    return put(value != 0);
  else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>)
    return put(host_math::saturate<To>(value));
  else
    return put(static_cast<To>(value));
}

/// How an element lies in memory. Any byte but 0 is a true `bool`.
template <class T>
using Stored =
    std::conditional_t<std::is_class_v<T>, uint16_t, std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>>;

template <class T>
Word load(const void* elements, int64_t offset) {
  Stored<T> stored{};
  std::memcpy(&stored, static_cast<const char*>(elements) + offset * int64_t{sizeof stored}, sizeof stored);
  if constexpr (std::is_class_v<T>)
    return put(T::decode(stored));
  else
    return put(static_cast<T>(stored));
}

template <class T>
void store(void* elements, int64_t offset, Word value) {
  Stored<T> stored{};
  if constexpr (std::is_class_v<T>)
    stored = T::encode(value.real);
  else
    stored = get<T>(value);
  std::memcpy(static_cast<char*>(elements) + offset * int64_t{sizeof stored}, &stored, sizeof stored);
}

/// The one function whose value in `float` is not its value in `double`, rounded.
double next_float(const double* x) {
  return std::nextafter(static_cast<float>(x[0]), static_cast<float>(x[1]));
}

}  // namespace

Word to_word(const Scalar& value) {
  return std::visit([](auto number) { return put(number); }, value);
}

Scalar to_scalar(Word value, Type type) {
  return is_floating(type) ? Scalar{value.real} : Scalar{value.integer};
}

Operation operation_for(Op op, Type type) {
  switch (held_type(type)) {
    case Type::int32:
      return typed_operation<int32_t>(op);
    case Type::uint32:
      return typed_operation<uint32_t>(op);
    case Type::uint64:
      return typed_operation<uint64_t>(op);
    case Type::float32:
      return typed_operation<float>(op);
    case Type::float64:
      return typed_operation<double>(op);
    default:
      return typed_operation<int64_t>(op);
  }
}

Operation conversion_for(Type from, Type to) {
  return with_type(to, [from]<class To>(To) -> Operation {
    if (is_floating(from)) return converted<double, To>;
    return from == Type::uint64 ? converted<uint64_t, To> : converted<int64_t, To>;
  });
}

Loader loader_for(Type type) {
  return with_type(type, []<class T>(T) -> Loader { return load<T>; });
}

Storer storer_for(Type type) {
  return with_type(type, []<class T>(T) -> Storer { return store<T>; });
}

Call::Call(const Node& node)
    : evaluate_(node.name == "nextafter" && node.type == Type::float32 ? next_float
                                                                       : find_function(node.name)->evaluate),
      parameters_(find_function(node.name)->parameters),
      round_(conversion_for(Type::float64, node.type)) {}

Word Call::operator()(const Word* arguments) const {
  std::array<double, kMaxArguments> reals{};
  for (size_t k = 0; k < parameters_.size(); ++k)
    reals[k] = parameters_[k] == 'i' ? static_cast<double>(arguments[k].integer) : arguments[k].real;
  return round_({.real = evaluate_(reals.data())}, {});
}

}  // namespace tc::dsl
