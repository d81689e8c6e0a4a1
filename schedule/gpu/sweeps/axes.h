#pragma once

#include <optional>

#include "schedule/gpu/sweeps/sweep.h"

namespace tc::schedule::sweeps {

/// Decides which factor of each product is the left, and which of the stage's `indices`, given in the order
/// of its memory, are the batch, the rows and the columns. Gives why not, if it cannot.
[[nodiscard]] std::optional<Declined> assign_axes(const Flow& flow, Sweep& sweep, const Variables& indices);

/// A sweep that only stores, and has no leads, with its rows and columns exchanged.
[[nodiscard]] Sweep transposed(Sweep sweep);

}  // namespace tc::schedule::sweeps
