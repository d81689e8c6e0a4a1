#include "tests/fuzz/buffer.h"

#include <fmt/core.h>

#include <array>
#include <cmath>

#include "dsl/evaluate.h"

namespace tc::fuzz {
namespace {

char* address_of(const Tensor& buffer, int64_t element) {
  return static_cast<char*>(buffer.data()) + element * size_in_bytes(buffer.type());
}

int64_t within(int64_t largest, uint64_t bits) {
  return static_cast<int64_t>(bits % (2 * largest + 1)) - largest;
}

dsl::Scalar random_value(const Operand& operand, Type type, uint64_t bits) {
  if (!is_floating(type)) {
    const int64_t value =
        operand.largest_integer == 0 ? static_cast<int64_t>(bits) : within(operand.largest_integer, bits);
    return dsl::convert(type == Type::boolean ? value & 1 : value, Type::int64, type);
  }
  constexpr std::array kSpecials = {INFINITY, -INFINITY, NAN};
  const uint64_t rank = (bits >> 40) % (8 + operand.buffer_size / 2);
  const double value =
      operand.has_specials && rank < kSpecials.size()
          ? kSpecials.at(rank)
          : static_cast<double>(within(std::llround(kLargestReal / operand.grid), bits)) * operand.grid;
  return dsl::convert(value, Type::float64, type);
}

/// Values that differ a little may be rounded to different sides as they are stored.
bool are_close(double actual, double expected, Type type, double tolerance) {
  if (std::isnan(actual) && std::isnan(expected)) return true;
  if (tolerance == 0 || std::isinf(expected)) return false;
  const double spacing = type == Type::half ? 0x1p-9 : type == Type::bfloat16 ? 0x1p-6 : 0;
  return std::abs(actual - expected) <= tolerance + spacing * (std::abs(expected) + kLargestReal);
}

}  // namespace

Tensor buffer_for(const Operand& operand, Type type, uint64_t seed) {
  Tensor buffer = Tensor::empty(type, {operand.buffer_size});
  std::mt19937_64 engine(seed);
  for (int64_t e = 0; e < operand.buffer_size; ++e)
    dsl::store_scalar(address_of(buffer, e), type, random_value(operand, type, engine()));
  return buffer;
}

Tensor view_of(const Operand& operand, const Tensor& buffer) {
  return {{address_of(buffer, operand.offset), buffer.type(), operand.shape, operand.strides},
          buffer.device()};
}

std::optional<std::string> difference(const Tensor& actual, const Tensor& expected, double tolerance) {
  const Type type = expected.type();
  const auto text_of = [](auto number) { return fmt::format("{}", number); };
  std::string first;
  int64_t count = 0;
  for (int64_t e = 0; e < expected.size(); ++e) {
    const dsl::Scalar found = dsl::load_scalar(address_of(actual, e), type);
    const dsl::Scalar wanted = dsl::load_scalar(address_of(expected, e), type);
    if (found == wanted) continue;
    if (is_floating(type) && are_close(std::get<double>(found), std::get<double>(wanted), type, tolerance))
      continue;
    if (count++ == 0)
      first = fmt::format("{} is {}, not {}", e, std::visit(text_of, found), std::visit(text_of, wanted));
  }
  if (count == 0) return std::nullopt;
  return fmt::format("element {}; {} of {} differ by more than {:.2g}", first, count, expected.size(),
                     tolerance);
}

}  // namespace tc::fuzz
