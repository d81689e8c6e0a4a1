#pragma once

#include <cstddef>
#include <cstdint>

#include "dsl/type.h"
#include "runtime/device.h"

namespace tc::runtime {

/// A view together with the memory that it lies in.
struct Tensor {
  Buffer buffer;
  dsl::TensorView view;
};

/// The bytes from a view's lowest element to the end of its highest, relative to `data`.
struct ByteRange {
  int64_t begin = 0;
  int64_t end = 0;  ///< Equals `begin` where there are no elements.

  [[nodiscard]] int64_t size() const { return end - begin; }
};

[[nodiscard]] ByteRange byte_range(const dsl::TensorView& view);
[[nodiscard]] bool is_row_major(const dsl::TensorView& view);

/// Row-major, with undefined values.
[[nodiscard]] Tensor allocate_tensor(Device& device, dsl::Type type, const dsl::Shape& shape);
/// As `allocate_tensor`, from `Device::allocate_on`.
[[nodiscard]] Tensor allocate_tensor_on(Device& device, Stream stream, dsl::Type type,
                                        const dsl::Shape& shape);

/// Row-major, and the same on every device. Floating values are uniform in (0, 1], integers in [0, 8), so
/// that they suit roots, divisors and subscripts. The values repeat after about a million, a prime number of
/// them.
[[nodiscard]] Tensor random_tensor(Device& device, dsl::Type type, const dsl::Shape& shape, uint64_t seed);

/// Fills `total_bytes` from `data` on with copies of the first `period_bytes`, on the default stream.
void repeat_bytes(Device& device, std::byte* data, int64_t period_bytes, int64_t total_bytes);

/// A copy on `device`, with the same strides, of a view on the host.
[[nodiscard]] Tensor upload(Device& device, const dsl::TensorView& from, Stream stream = nullptr);
/// A row-major copy on the host of a view on `device`. Synchronises `stream` first.
[[nodiscard]] Tensor download(Device& device, const dsl::TensorView& from, Stream stream = nullptr);

}  // namespace tc::runtime
