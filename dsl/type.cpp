#include "dsl/type.h"

#include <array>
#include <limits>
#include <utility>

#include "dsl/text.h"
#include "tc/error.h"

namespace tc::dsl {
namespace {

enum class Values : uint8_t { truth, integer, natural, real, complex };

struct Row {
  Type type;
  std::string_view name;
  std::string_view sized_name;
  int bytes;
  Type held;
  Values values;
};

constexpr auto kRows = std::to_array<Row>({
    {Type::boolean, "bool", "bool", 1, Type::boolean, Values::truth},
    {Type::int8, "int8", "int8", 1, Type::int32, Values::integer},
    {Type::uint8, "uint8", "uint8", 1, Type::int32, Values::natural},
    {Type::int16, "int16", "int16", 2, Type::int32, Values::integer},
    {Type::uint16, "uint16", "uint16", 2, Type::int32, Values::natural},
    {Type::int32, "int32", "int32", 4, Type::int32, Values::integer},
    {Type::uint32, "uint32", "uint32", 4, Type::uint32, Values::natural},
    {Type::int64, "int64", "int64", 8, Type::int64, Values::integer},
    {Type::uint64, "uint64", "uint64", 8, Type::uint64, Values::natural},
    {Type::half, "half", "float16", 2, Type::float32, Values::real},
    {Type::bfloat16, "bfloat16", "bfloat16", 2, Type::float32, Values::real},
    {Type::float32, "float", "float32", 4, Type::float32, Values::real},
    {Type::float64, "double", "float64", 8, Type::float64, Values::real},
    {Type::float8_e4m3, "float8_e4m3", "float8_e4m3fn", 1, Type::float32, Values::real},
    {Type::float8_e5m2, "float8_e5m2", "float8_e5m2", 1, Type::float32, Values::real},
    {Type::complex64, "complex64", "complex64", 8, Type::complex64, Values::complex},
    {Type::complex128, "complex128", "complex128", 16, Type::complex128, Values::complex},
});

/// The rows, each at the number of its type. A gap or a repeat among them does not compile.
constexpr auto kRowsByType = [] {
  std::array<const Row*, kRows.size()> rows{};
  for (const Row& row : kRows) {
    if (std::exchange(rows.at(static_cast<size_t>(row.type)), &row) != nullptr)
      throw InternalError("two rows");
  }
  return rows;
}();

const Row& row_of(Type type) { return *kRowsByType.at(static_cast<size_t>(type)); }

int64_t saturating_product(int64_t left, int64_t right) {
  int64_t product = 0;
  return __builtin_mul_overflow(left, right, &product) ? std::numeric_limits<int64_t>::max() : product;
}

}  // namespace

std::vector<Type> all_types() {
  std::vector<Type> types;
  for (const Row& row : kRows) types.push_back(row.type);
  return types;
}

std::string_view name_of(Type type) { return row_of(type).name; }
std::string_view sized_name_of(Type type) { return row_of(type).sized_name; }
int size_in_bytes(Type type) { return row_of(type).bytes; }
Type held_type(Type type) { return row_of(type).held; }
bool is_floating(Type type) { return row_of(type).values == Values::real; }
bool is_unsigned(Type type) { return row_of(type).values == Values::natural; }
bool is_complex(Type type) { return row_of(type).values == Values::complex; }
bool is_whole(Type type) { return !is_floating(type) && !is_complex(type); }

Type part_type(Type type) {
  if (!is_complex(type)) return type;
  return type == Type::complex64 ? Type::float32 : Type::float64;
}

Type complex_type(Type type) { return part_type(type) == Type::float64 ? Type::complex128 : Type::complex64; }

TensorView in_parts(TensorView view) {
  if (!is_complex(view.type)) return view;
  view.type = part_type(view.type);
  view.shape.push_back(2);
  for (int64_t& stride : view.strides) stride = saturating_product(stride, 2);
  view.strides.push_back(1);
  return view;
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
