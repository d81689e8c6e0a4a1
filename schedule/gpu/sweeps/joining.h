#pragma once

#include "schedule/gpu/sweeps/sweep.h"

// How two sweeps become one. Neither asks whether a kernel can hold the result.
namespace tc::schedule::sweeps {

/// `host` with all that `guest` computes and stores, if both have the same axes and share a product.
[[nodiscard]] std::optional<Sweep> with_guest(const Sweep& host, Sweep guest);

/// A swept `host` that stores the one output of `guest` from its own scores, step by step, if it can.
[[nodiscard]] std::optional<Sweep> with_pair_output(const Flow& flow, const Sweep& host, const Sweep& guest);

/// `host` with the mix of `guest` as a crossing, if that has a weight of `host`, with the rows as its
/// columns.
[[nodiscard]] std::optional<Sweep> with_crossing(const Sweep& host, const Sweep& guest);

}  // namespace tc::schedule::sweeps
