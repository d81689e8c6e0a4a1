#pragma once

#include <string_view>

#include "tc/tensor.h"

namespace tc::api {

[[nodiscard]] DLDataType dlpack_type_of(Type type);
[[nodiscard]] DLDevice dlpack_device_of(Device device);

[[nodiscard]] inline void* address_of(const DLTensor& tensor) {
  return tensor.data == nullptr ? nullptr : static_cast<char*>(tensor.data) + tensor.byte_offset;
}

/// These throw an `ArgumentError` about `name` for a tensor that the language cannot take.
[[nodiscard]] dsl::TensorView view_of(const DLTensor& tensor, std::string_view name);
[[nodiscard]] Device device_of(const DLTensor& tensor, std::string_view name);

}  // namespace tc::api
