#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "dlpack/dlpack.h"
#include "dsl/type.h"
#include "tc/error.h"

namespace tc {

using dsl::Shape;
using dsl::Strides;
using dsl::Type;

/// A `cudaStream_t`. Null is CUDA's legacy default stream. The host's devices ignore it.
using Stream = void*;

/// Where tensors lie and calls run. All but `cuda` share the host's memory.
struct Device {
  enum class Kind : uint8_t { cpu, cuda, reference, emulator };
  Kind kind = Kind::cpu;
  int index = 0;

  [[nodiscard]] static Device cpu() { return {}; }
  [[nodiscard]] static Device cuda(int index = 0) { return {Kind::cuda, index}; }
  [[nodiscard]] static Device reference() { return {Kind::reference}; }
  /// Runs a GPU's kernels on the host, for tests.
  [[nodiscard]] static Device emulator() { return {Kind::emulator}; }
  /// `cuda:0` where there is one, else `cpu`. Throws as `cuda_device_count` does.
  [[nodiscard]] static Device best();
  /// From `cpu`, `emulator`, `reference`, `cuda` or `cuda:N`.
  [[nodiscard]] static Device named(std::string_view name);

  [[nodiscard]] std::string name() const;
  [[nodiscard]] bool is_cuda() const { return kind == Kind::cuda; }
  /// The device whose memory this one works on.
  [[nodiscard]] Device memory() const { return is_cuda() ? *this : cpu(); }
  bool operator==(const Device&) const = default;
};

/// Zero without a driver or a GPU. Throws `DeviceError` if a driver is there but cannot be used.
[[nodiscard]] int cuda_device_count();

/// Waits for the calls queued on `stream`. Throws `ArgumentError` if one met a subscript out of range.
void synchronize(Device device, Stream stream = nullptr);

/// The language's type for the C++ type `T`.
template <class T>
requires std::is_arithmetic_v<T> &&(sizeof(T) <= sizeof(double)) [[nodiscard]] constexpr Type type_of() {
  if (std::is_same_v<T, bool>) return Type::boolean;
  if (std::is_floating_point_v<T>) return sizeof(T) == sizeof(float) ? Type::float32 : Type::float64;
  if (sizeof(T) == 1) return std::is_signed_v<T> ? Type::int8 : Type::uint8;
  if (sizeof(T) == 2) return std::is_signed_v<T> ? Type::int16 : Type::uint16;
  if (sizeof(T) == 4) return std::is_signed_v<T> ? Type::int32 : Type::uint32;
  return std::is_signed_v<T> ? Type::int64 : Type::uint64;
}

/// A handle to elements on some device. Copies of it share the elements.
class Tensor {
 public:
  /// A handle to nothing.
  Tensor() = default;
  /// Keeps `owner`, which may be null, as long as the elements are in use. Empty strides are row-major.
  Tensor(dsl::TensorView view, Device device, std::shared_ptr<void> owner = nullptr);

  /// Row-major, with undefined values.
  [[nodiscard]] static Tensor empty(Type type, const Shape& shape, Device device = {});
  /// Floating values are uniform in (0, 1], integers in [0, 8).
  [[nodiscard]] static Tensor random(Type type, const Shape& shape, Device device = {}, uint64_t seed = 0);
  /// A copy of `values`, which are in row-major order.
  template <class T>
  [[nodiscard]] static Tensor from(const std::vector<T>& values, const Shape& shape, Device device = {}) {
    return from_elements(values.data(), values.size(), type_of<T>(), shape, device);
  }
  /// Takes `managed` over, also if it throws.
  [[nodiscard]] static Tensor from_dlpack(DLManagedTensor* managed);

  /// Shares the elements until the result's deleter is called.
  [[nodiscard]] DLManagedTensor* to_dlpack() const;
  /// Valid as long as this very handle.
  [[nodiscard]] DLTensor dl_tensor() const;

  /// This tensor if it lies on `device`, else a copy made after the work queued on `stream`.
  [[nodiscard]] Tensor to(Device device, Stream stream = nullptr) const;
  /// The values in row-major order, after the work queued on `stream`. `T` must be the tensor's type.
  template <class T>
  [[nodiscard]] std::vector<T> to_vector(Stream stream = nullptr) const {
    const Tensor host = download(type_of<T>(), stream);
    using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;  // Any byte but 0 is true.
    const auto* first = static_cast<const Stored*>(host.data());
    return std::vector<T>(first, first + host.size());
  }

  [[nodiscard]] const dsl::TensorView& view() const { return view_; }
  [[nodiscard]] void* data() const { return view_.data; }
  [[nodiscard]] Type type() const { return view_.type; }
  [[nodiscard]] const Shape& shape() const { return view_.shape; }
  [[nodiscard]] const Strides& strides() const { return view_.strides; }
  [[nodiscard]] Device device() const { return device_; }
  /// The number of elements.
  [[nodiscard]] int64_t size() const;

 private:
  [[nodiscard]] static Tensor from_elements(const void* elements, size_t count, Type type, const Shape& shape,
                                            Device device);
  [[nodiscard]] Tensor download(Type expected, Stream stream) const;

  dsl::TensorView view_;
  Device device_;
  std::shared_ptr<void> owner_;
};

}  // namespace tc
