#pragma once

#include "schedule/gpu/sweeps/sweep.h"

// Where the factors of a sweep lie in memory.
namespace tc::schedule::sweeps {

/// `factor` as it lies in memory, if blocks can copy it from there. A temporary that holds only 16-bit values
/// counts as stored in 16 bits.
[[nodiscard]] std::optional<GlobalMatrix> as_matrix(const Flow& flow, const TileProduct& product,
                                                    const Factor& factor);

/// See `Sweep::pair_reads`. Their type is that of the first.
[[nodiscard]] std::vector<Factor> find_pair_reads(const Flow& flow, const Sweep& sweep);

/// Whether `value` is an element of a tensor, or a zero beyond its edge.
[[nodiscard]] bool is_stored(const Expr& value);

/// If `factor` reads overlapping windows, a summed variable that is a subscript of its own and fills whole
/// vectors. With that one last, a copy of the tensor serves in place of a copy of all the windows. Else null.
[[nodiscard]] Expr channel_of(const Flow& flow, const Factor& factor);

/// Pads the rows of a factor, if it is a temporary that comes from a product and they are not whole
/// vectors. One sweep can then store it in vectors, and the copy engine bring it to another.
void pad_source(Flow& flow, TensorId id);

/// Has the temporary that `factor` reads, if it is one, stored in `element`, which holds all its values.
void narrow_source(Flow& flow, const Expr& factor, Type element);

/// How many elements a copy of one limb of `factor` would have.
[[nodiscard]] double packed_count(const Flow& flow, const Sweep& sweep, const TileProduct& product,
                                  const Factor& factor);

/// Gives each factor that is not computed its matrices, and has the outputs and the scores read those.
/// Returns the stages that must come first, which store the factors that do not lie as matrices.
[[nodiscard]] std::vector<Stage> place_factors(Context& context, Sweep& sweep);

}  // namespace tc::schedule::sweeps
