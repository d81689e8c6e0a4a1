#pragma once

#include <filesystem>
#include <ostream>

#include "tc/tensor.h"

namespace tc {

/// Reads a NumPy file of versions 1 to 3, in either memory order and byte order, to the host.
/// Elements of two opaque bytes, as `ml_dtypes` saves them, are `bfloat16`. Throws `ArgumentError`.
[[nodiscard]] Tensor load_npy(const std::filesystem::path& path);

/// As `load_npy`, but reads no elements: the tensor's address is null.
[[nodiscard]] Tensor inspect_npy(const std::filesystem::path& path);

/// Replaces the file at `path` only once all of `tensor` is written.
void save_npy(const std::filesystem::path& path, const Tensor& tensor);

void write_npy(std::ostream& stream, const Tensor& tensor);

}  // namespace tc
