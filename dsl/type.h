#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace tc::dsl {

enum class Type : uint8_t {
  boolean,
  int8,
  uint8,
  int16,
  uint16,
  int32,
  uint32,
  int64,
  uint64,
  half,
  bfloat16,
  float32,
  float64,
  float8_e4m3,
  float8_e5m2,
  // Only syntax and the caller know these. From the graph on, they are pairs of their `part_type`.
  complex64,
  complex128,
};

/// A value whose type is known from elsewhere. Floating types use the `double`, already rounded to the
/// type. The others use the `int64_t`; a `uint64` keeps its bits there.
using Scalar = std::variant<int64_t, double>;

using Shape = std::vector<int64_t>;
using Strides = std::vector<int64_t>;  ///< In elements; any sign.

[[nodiscard]] std::vector<Type> all_types();
/// The language's spelling: `float`, `int32`, `bool`.
[[nodiscard]] std::string_view name_of(Type type);
/// The spelling that NumPy and the frameworks use, which the language takes too: `float32`, `int32`, `bool`.
[[nodiscard]] std::string_view sized_name_of(Type type);
[[nodiscard]] int size_in_bytes(Type type);
[[nodiscard]] bool is_floating(Type type);
[[nodiscard]] bool is_unsigned(Type type);
/// Neither floating nor complex: an integer type, or `bool`.
[[nodiscard]] bool is_whole(Type type);
/// A complex type does not count as floating.
[[nodiscard]] bool is_complex(Type type);
/// The type of a complex number's parts. Any other type is its own.
[[nodiscard]] Type part_type(Type type);
/// The narrowest complex type that holds values of `type`, or stands in for an integer type.
[[nodiscard]] Type complex_type(Type type);
/// The type that values of `type` are computed and held in: `float` or `int32` for the storage types.
[[nodiscard]] Type held_type(Type type);

/// The product of the extents, saturating at the largest `int64_t`.
[[nodiscard]] int64_t element_count(const Shape& shape);
[[nodiscard]] Strides row_major_strides(const Shape& shape);
/// As in `float(8,30,30)`.
[[nodiscard]] std::string describe(Type type, const Shape& shape);

/// Memory that somebody else owns.
struct TensorView {
  void* data = nullptr;  ///< The element whose subscripts are all zero.
  Type type = Type::float32;
  Shape shape;
  Strides strides;
};

/// `view` with a complex element as a last dimension of its two parts.
[[nodiscard]] TensorView in_parts(TensorView view);

}  // namespace tc::dsl
