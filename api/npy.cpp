#include "tc/npy.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <fstream>
#include <limits>
#include <span>

#include "api/npy_header.h"
#include "api/replacement.h"
#include "runtime/tensor.h"

namespace tc {
namespace {

static_assert(std::endian::native == std::endian::little);

Strides strides_of(const api::NpyHeader& header) {
  if (!header.is_column_major) return dsl::row_major_strides(header.shape);
  const Strides reversed = dsl::row_major_strides({header.shape.rbegin(), header.shape.rend()});
  return {reversed.rbegin(), reversed.rend()};
}

int64_t byte_count(Type type, const Shape& shape) {
  return dsl::element_count({dsl::element_count(shape), size_in_bytes(type)});
}

void check_length(const api::NpyHeader& header, int64_t found_bytes) {
  const int64_t needed_bytes = byte_count(header.type, header.shape);
  if (found_bytes == needed_bytes) return;
  if (needed_bytes == std::numeric_limits<int64_t>::max()) {
    throw ArgumentError(
        fmt::format("claims to be {}, which is too large to address", describe(header.type, header.shape)));
  }
  throw ArgumentError(fmt::format("is {}: its header says {}, which takes {} bytes, but {} follow",
                                  found_bytes < needed_bytes ? "cut short" : "too long",
                                  describe(header.type, header.shape), needed_bytes, found_bytes));
}

Tensor read_elements(std::istream& stream, const api::NpyHeader& header) {
  const runtime::Tensor tensor = runtime::allocate_tensor(runtime::cpu_device(), header.type, header.shape);
  const std::span bytes(static_cast<char*>(tensor.view.data), byte_count(header.type, header.shape));
  check_length(header, stream.read(bytes.data(), std::ssize(bytes)).gcount());
  const int element_bytes = size_in_bytes(part_type(header.type));
  for (auto at = bytes.begin(); header.is_big_endian && at != bytes.end(); at += element_bytes) {
    std::reverse(at, at + element_bytes);
  }
  if (header.type == Type::boolean)
    std::ranges::replace_if(
        bytes, [](char byte) { return byte != 0; }, 1);
  return {{bytes.data(), header.type, header.shape, strides_of(header)}, Device::cpu(), tensor.buffer};
}

Tensor read_file(const std::filesystem::path& path, bool wants_elements) try {
  std::ifstream stream(path, std::ios::binary);
  if (!stream) throw ArgumentError("cannot be read: " + std::system_category().message(errno));
  if (is_directory(path)) throw ArgumentError("is a folder");
  const api::NpyHeader header = api::read_npy_header(stream);
  if (is_regular_file(path)) check_length(header, static_cast<int64_t>(file_size(path)) - stream.tellg());
  if (wants_elements) return read_elements(stream, header);
  return {{nullptr, header.type, header.shape, strides_of(header)}, Device::cpu()};
} catch (const ArgumentError& error) {
  throw ArgumentError(fmt::format("{} {}", path.string(), error.what()));
}

}  // namespace

Tensor load_npy(const std::filesystem::path& path) { return read_file(path, true); }
Tensor inspect_npy(const std::filesystem::path& path) { return read_file(path, false); }

void save_npy(const std::filesystem::path& path, const Tensor& tensor) {
  api::Replacement file(path);
  write_npy(file.stream(), tensor);
  file.commit();
}

void write_npy(std::ostream& stream, const Tensor& tensor) {
  const Tensor host = tensor.to(Device::cpu());
  const runtime::Tensor rows = runtime::is_row_major(host.view())
                                   ? runtime::Tensor{nullptr, host.view()}
                                   : runtime::download(runtime::cpu_device(), host.view());
  stream << api::format_npy_header(host.type(), host.shape());
  stream.write(static_cast<const char*>(rows.view.data), byte_count(host.type(), host.shape()));
}

}  // namespace tc
