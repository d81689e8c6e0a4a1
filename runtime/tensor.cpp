#include "runtime/tensor.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "dsl/operations.h"
#include "tc/error.h"

namespace tc::runtime {
namespace {

using dsl::TensorView;

std::byte* bytes_of(const void* address) { return static_cast<std::byte*>(const_cast<void*>(address)); }

int64_t size_in_bytes(dsl::Type type, const dsl::Shape& shape) {
  int64_t bytes = 0;
  if (__builtin_mul_overflow(dsl::element_count(shape), dsl::size_in_bytes(type), &bytes)) {
    throw OutOfMemoryError(fmt::format("out of memory: no device can hold {}", dsl::describe(type, shape)));
  }
  return bytes;
}

Tensor row_major_in(Buffer buffer, dsl::Type type, const dsl::Shape& shape) {
  void* const data = buffer.get();
  return {std::move(buffer), {data, type, shape, dsl::row_major_strides(shape)}};
}

/// SplitMix64.
uint64_t scramble(uint64_t bits) {
  bits = (bits + 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

std::vector<std::byte> random_elements(dsl::Type type, int64_t count, uint64_t seed) {
  if (dsl::is_complex(type)) return random_elements(dsl::part_type(type), 2 * count, seed);
  std::vector<std::byte> elements(count * dsl::size_in_bytes(type));
  const dsl::Storer store = dsl::storer_for(type);
  const uint64_t start = scramble(seed);
  // As many bits as the type holds exactly.
  const int digits = dsl::size_in_bytes(type) == 1   ? 3
                     : dsl::size_in_bytes(type) == 2 ? 8
                     : type == dsl::Type::float32    ? 24
                                                     : 53;
  const double unit = 1 / static_cast<double>(uint64_t{1} << digits);
  const bool is_floating = dsl::is_floating(type);
  for (int64_t i = 0; i < count; ++i) {
    const uint64_t bits = scramble(start + i);
    store(elements.data(), i,
          is_floating
              ? dsl::Word{.real = static_cast<double>((bits >> (64 - digits)) + 1) * unit}
              : dsl::Word{.integer = static_cast<int64_t>(bits % (type == dsl::Type::boolean ? 2 : 8))});
  }
  return elements;
}

template <class Element>
void copy_on_host(const TensorView& to, const TensorView& from, size_t dimension, int64_t at,
                  int64_t from_at) {
  const bool is_last = dimension + 1 == to.shape.size();
  const int64_t extent = to.shape[dimension];
  const int64_t stride = to.strides[dimension];
  const int64_t from_stride = from.strides[dimension];
  for (int64_t i = 0; i < extent; ++i, at += stride, from_at += from_stride) {
    if (is_last) {
      std::memcpy(static_cast<Element*>(to.data) + at, static_cast<const Element*>(from.data) + from_at,
                  sizeof(Element));
    } else {
      copy_on_host<Element>(to, from, dimension + 1, at, from_at);
    }
  }
}

void copy_on_host(const TensorView& to, const TensorView& from) {
  if (dsl::is_complex(to.type)) return copy_on_host(in_parts(to), in_parts(from));
  switch (dsl::size_in_bytes(to.type)) {
    case 1:
      return copy_on_host<uint8_t>(to, from, 0, 0, 0);
    case 2:
      return copy_on_host<uint16_t>(to, from, 0, 0, 0);
    case 4:
      return copy_on_host<uint32_t>(to, from, 0, 0, 0);
    default:
      return copy_on_host<uint64_t>(to, from, 0, 0, 0);
  }
}

/// A copy of all the bytes that `from` spans, in memory from `owner`.
Tensor copy_span(Device& owner, Device& mover, const TensorView& from, Stream stream) {
  const ByteRange range = byte_range(from);
  Tensor copy = {owner.allocate(range.size()), from};
  copy.view.data = bytes_of(copy.buffer.get()) - range.begin;
  mover.copy_bytes(copy.buffer.get(), bytes_of(from.data) + range.begin, range.size(), stream);
  return copy;
}

}  // namespace

ByteRange byte_range(const TensorView& view) {
  if (dsl::element_count(view.shape) == 0) return {};
  const int64_t element_bytes = dsl::size_in_bytes(view.type);
  ByteRange range = {0, element_bytes};
  for (size_t d = 0; d < view.shape.size(); ++d) {
    const int64_t reach = (view.shape[d] - 1) * view.strides[d] * element_bytes;
    (reach < 0 ? range.begin : range.end) += reach;
  }
  return range;
}

bool is_row_major(const TensorView& view) {
  if (dsl::element_count(view.shape) == 0) return true;  // The product of its other extents may overflow.
  int64_t stride = 1;
  for (size_t d = view.shape.size(); d-- > 0; stride *= view.shape[d]) {
    if (view.shape[d] != 1 && view.strides[d] != stride) return false;
  }
  return true;
}

Tensor allocate_tensor(Device& device, dsl::Type type, const dsl::Shape& shape) {
  return row_major_in(device.allocate(size_in_bytes(type, shape)), type, shape);
}

Tensor allocate_tensor_on(Device& device, Stream stream, dsl::Type type, const dsl::Shape& shape) {
  return row_major_in(device.allocate_on(stream, size_in_bytes(type, shape)), type, shape);
}

Tensor random_tensor(Device& device, dsl::Type type, const dsl::Shape& shape, uint64_t seed) {
  constexpr int64_t kPeriod = 1048573;
  Tensor tensor = allocate_tensor(device, type, shape);
  const std::vector<std::byte> period =
      random_elements(type, std::min(dsl::element_count(shape), kPeriod), seed);
  std::byte* const data = bytes_of(tensor.view.data);
  device.copy_bytes(data, period.data(), std::ssize(period), nullptr);
  repeat_bytes(device, data, std::ssize(period), size_in_bytes(type, shape));
  device.synchronize(nullptr);
  return tensor;
}

void repeat_bytes(Device& device, std::byte* data, int64_t period_bytes, int64_t total_bytes) {
  for (int64_t done = period_bytes; done < total_bytes; done *= 2) {
    device.queue_copy(data + done, data, std::min(done, total_bytes - done), nullptr);
  }
}

Tensor upload(Device& device, const TensorView& from, Stream stream) {
  return copy_span(device, device, from, stream);
}

Tensor download(Device& device, const TensorView& from, Stream stream) {
  device.synchronize(stream);
  const Tensor spanned =
      device.is_cuda() ? copy_span(cpu_device(), device, from, stream) : Tensor{nullptr, from};
  if (spanned.buffer && is_row_major(from)) return row_major_in(spanned.buffer, from.type, from.shape);
  Tensor copy = allocate_tensor(cpu_device(), from.type, from.shape);
  if (is_row_major(from)) {
    cpu_device().copy_bytes(copy.view.data, from.data, size_in_bytes(from.type, from.shape), nullptr);
  } else {
    copy_on_host(copy.view, spanned.view);
  }
  return copy;
}

}  // namespace tc::runtime
