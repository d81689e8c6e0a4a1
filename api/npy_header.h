#pragma once

#include <istream>
#include <string>

#include "dsl/type.h"

namespace tc::api {

struct NpyHeader {
  dsl::Type type = dsl::Type::float32;
  dsl::Shape shape;
  bool is_column_major = false;
  bool is_big_endian = false;
};

/// Leaves `stream` at the first element. Throws an `ArgumentError` whose message goes after a file's name.
[[nodiscard]] NpyHeader read_npy_header(std::istream& stream);

/// All that comes before little-endian, row-major elements.
[[nodiscard]] std::string format_npy_header(dsl::Type type, const dsl::Shape& shape);

}  // namespace tc::api
