#pragma once

#include <string_view>

namespace tc::autotune {

/// The bytes of the worker's executable. Carrying it spares tcc, C++ programs and Python from finding it on
/// disk.
[[nodiscard]] std::string_view worker_image();

}  // namespace tc::autotune
