#pragma once

#include "runtime/device.h"
#include "tc/tensor.h"

namespace tc::api {

/// The runtime's side of `device`. The cpu stands in for `reference`, whose memory it shares.
[[nodiscard]] runtime::Device& backend_of(Device device);

}  // namespace tc::api
