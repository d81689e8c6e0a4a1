#include "dsl/operations.h"

#include <array>
#include <cstring>
#include <type_traits>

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
    case Type::float8_e4m3:
      return action(host_math::Float8E4M3{});
    case Type::float8_e5m2:
      return action(host_math::Float8E5M2{});
    case Type::complex64:
    case Type::complex128:
      break;
  }
  throw InternalError("a value has no real type");
}

/// `From` is `double`, `int64_t` or `uint64_t`, which between them hold every value.
template <class From, class To>
Word converted(Word word, Word /*unused*/) {
  const auto value = unpacked<From>(word);
  if constexpr (std::is_class_v<To>)
    return packed(To::decode(To::encode(static_cast<double>(value))));
  else if constexpr (std::is_same_v<To, bool>)
    return packed(value != 0);
  else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>)
    return packed(host_math::saturate<To>(value));
  else
    return packed(static_cast<To>(value));
}

template <class T>
constexpr bool kIsByte = std::is_same_v<T, host_math::Float8E4M3> || std::is_same_v<T, host_math::Float8E5M2>;

/// How an element lies in memory. Any byte but 0 is a true `bool`.
template <class T>
using Stored = std::conditional_t<std::is_class_v<T>, std::conditional_t<kIsByte<T>, uint8_t, uint16_t>,
                                  std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>>;

template <class T>
Word load(const void* elements, int64_t offset) {
  Stored<T> stored{};
  std::memcpy(&stored, static_cast<const char*>(elements) + offset * int64_t{sizeof stored}, sizeof stored);
  if constexpr (std::is_class_v<T>)
    return packed(T::decode(stored));
  else
    return packed(static_cast<T>(stored));
}

template <class T>
void store(void* elements, int64_t offset, Word value) {
  Stored<T> stored{};
  if constexpr (std::is_class_v<T>)
    stored = T::encode(value.real);
  else
    stored = unpacked<T>(value);
  std::memcpy(static_cast<char*>(elements) + offset * int64_t{sizeof stored}, &stored, sizeof stored);
}

template <class From, class To>
Word reinterpreted(Word word, Word /*unused*/) {
  uint64_t memory = 0;
  store<From>(&memory, 0, word);
  return load<To>(&memory, 0);
}

Operation reinterpretation_for(Type from, Type to) {
  return with_type(from, [to]<class From>(From) {
    return with_type(to, []<class To>(To) -> Operation {
      if constexpr (sizeof(Stored<From>) == sizeof(Stored<To>)) return reinterpreted<From, To>;
      throw InternalError("a bitcast changes the width");
    });
  });
}

}  // namespace

Word to_word(const Scalar& value) {
  return std::visit([](auto number) { return packed(number); }, value);
}

Scalar to_scalar(Word value, Type type) {
  return is_floating(type) ? Scalar{value.real} : Scalar{value.integer};
}

Operation conversion_for(Type from, Type to) {
  return with_type(to, [from]<class To>(To) -> Operation {
    if (is_floating(from)) return converted<double, To>;
    return from == Type::uint64 ? converted<uint64_t, To> : converted<int64_t, To>;
  });
}

Operation operation_of(const Node& node) {
  const Type type = node.operands.front()->type;
  if (node.op == Op::cast) return conversion_for(type, node.type);
  return node.op == Op::bitcast ? reinterpretation_for(type, node.type) : info_of(node.op).on_type(type);
}

Loader loader_for(Type type) {
  return with_type(type, []<class T>(T) -> Loader { return load<T>; });
}

Storer storer_for(Type type) {
  return with_type(type, []<class T>(T) -> Storer { return store<T>; });
}

Call::Call(const Node& node)
    : info_(&info_of(node.op)),
      evaluate_(node.type == Type::float32 && info_->in_float != nullptr ? info_->in_float
                                                                         : info_->in_double),
      round_(conversion_for(Type::float64, node.type)) {
  if (evaluate_ == nullptr)
    throw InternalError("`" + std::string(info_->name) + "` has no value on the host");
}

Word Call::operator()(const Word* arguments) const {
  std::array<double, kMaxArguments> reals{};
  for (size_t k = 0; k < info_->operands.size(); ++k)
    reals[k] = info_->operands[k].type ? static_cast<double>(arguments[k].integer) : arguments[k].real;
  return round_({.real = evaluate_(reals.data())}, {});
}

}  // namespace tc::dsl
