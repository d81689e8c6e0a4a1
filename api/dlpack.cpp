#include "api/dlpack.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "dsl/syntax.h"

namespace tc::api {
namespace {

constexpr uint8_t kBoolCode = 6;  // `kDLBool`, which headers before DLPack 0.8 lack.

// `kDLFloat8_e4m3fn` and `kDLFloat8_e5m2`, from DLPack 1.1.
constexpr uint8_t kE4M3Code = 10;
constexpr uint8_t kE5M2Code = 12;

uint8_t code_of(Type type) {
  if (type == Type::boolean) return kBoolCode;
  if (type == Type::bfloat16) return kDLBfloat;
  if (type == Type::float8_e4m3) return kE4M3Code;
  if (type == Type::float8_e5m2) return kE5M2Code;
  if (dsl::is_complex(type)) return kDLComplex;
  if (dsl::is_floating(type)) return kDLFloat;
  return dsl::is_unsigned(type) ? kDLUInt : kDLInt;
}

Type element_type_of(DLDataType given, std::string_view name) {
  static const std::vector<Type> kTypes = dsl::all_types();
  for (const Type type : kTypes) {
    const DLDataType known = dlpack_type_of(type);
    if (known.code == given.code && known.bits == given.bits && given.lanes == 1) return type;
  }

  throw ArgumentError(
      fmt::format("`{}` has a type that the language lacks (DLPack code {}, {} bits, {} lanes)", name,
                  given.code, given.bits, given.lanes));
}

/// Whether counts and offsets in bytes stay well within `int64_t`.
bool is_addressable(const dsl::TensorView& view) {
  constexpr double kMaxElements = 0x1p59;
  double span = 0;
  for (size_t d = 0; d < view.shape.size(); ++d) {
    span += std::abs(static_cast<double>(view.strides[d])) * static_cast<double>(view.shape[d] - 1);
  }
  const auto count = static_cast<double>(dsl::element_count(view.shape));
  return count == 0 || std::max(count, span) < kMaxElements;
}

}  // namespace

DLDataType dlpack_type_of(Type type) {
  return {code_of(type), static_cast<uint8_t>(8 * dsl::size_in_bytes(type)), 1};
}

DLDevice dlpack_device_of(Device device) { return {device.is_cuda() ? kDLCUDA : kDLCPU, device.index}; }

dsl::TensorView view_of(const DLTensor& tensor, std::string_view name) {
  const auto rank = static_cast<size_t>(tensor.ndim);
  if (rank > dsl::kMaxRank) {
    throw ArgumentError(fmt::format("`{}` has rank {}; the limit is {}", name, tensor.ndim, dsl::kMaxRank));
  }
  dsl::TensorView view{address_of(tensor), element_type_of(tensor.dtype, name),
                       Shape(tensor.shape, tensor.shape + rank)};
  view.strides = tensor.strides == nullptr ? dsl::row_major_strides(view.shape)
                                           : Strides(tensor.strides, tensor.strides + rank);
  const auto refuse = [&](std::string_view reason) {
    throw ArgumentError(fmt::format("`{}` is {}, which {}", name, describe(view.type, view.shape), reason));
  };
  if (std::ranges::any_of(view.shape, [](int64_t extent) { return extent < 0; })) {
    refuse("has a negative extent");
  }
  if (!is_addressable(view)) refuse("is too large to address");
  return view;
}

Device device_of(const DLTensor& tensor, std::string_view name) {
  switch (tensor.device.device_type) {
    case kDLCPU:
    case kDLCUDAHost:
      return Device::cpu();
    case kDLCUDA:
    case kDLCUDAManaged:
      return Device::cuda(tensor.device.device_id);
    default:
      throw ArgumentError(fmt::format("`{}` is neither on the host nor on a CUDA device (DLPack device {})",
                                      name, static_cast<int>(tensor.device.device_type)));
  }
}

}  // namespace tc::api
