#include "dsl/type.h"

#include <array>
#include <limits>

#include "dsl/text.h"

namespace tc::dsl {
namespace {

struct Traits {
  std::string_view name;
  int bytes;
  Type held;
};

const Traits& traits_of(Type type) {
  static constexpr std::array<Traits, 13> kTraits{{
      {"bool", 1, Type::boolean},
      {"int8", 1, Type::int32},
      {"uint8", 1, Type::int32},
      {"int16", 2, Type::int32},
      {"uint16", 2, Type::int32},
      {"int32", 4, Type::int32},
      {"uint32", 4, Type::uint32},
      {"int64", 8, Type::int64},
      {"uint64", 8, Type::uint64},
      {"half", 2, Type::float32},
      {"bfloat16", 2, Type::float32},
      {"float", 4, Type::float32},
      {"double", 8, Type::float64},
  }};
  return kTraits.at(static_cast<size_t>(type));
}

int64_t saturating_product(int64_t left, int64_t right) {
  int64_t product = 0;
  return __builtin_mul_overflow(left, right, &product) ? std::numeric_limits<int64_t>::max() : product;
}

}  // namespace

std::string_view name_of(Type type) { return traits_of(type).name; }
int size_in_bytes(Type type) { return traits_of(type).bytes; }
Type held_type(Type type) { return traits_of(type).held; }
bool is_floating(Type type) { return type >= Type::half; }

bool is_unsigned(Type type) {
  return type == Type::uint8 || type == Type::uint16 || type == Type::uint32 || type == Type::uint64;
}

int64_t element_count(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t extent : shape) count = saturating_product(count, extent);
  return count;
}

Strides row_major_strides(const Shape& shape) {
  Strides strides(shape.size(), 1);
  for (size_t d = shape.size(); d > 1; --d) strides[d - 2] = saturating_product(strides[d - 1], shape[d - 1]);
  return strides;
}

std::string describe(Type type, const Shape& shape) {
  return fmt::format("{}({})", name_of(type), join(shape, ","));
}

}  // namespace tc::dsl
