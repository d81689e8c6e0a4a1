#pragma once

#include <functional>
#include <map>
#include <set>
#include <vector>

#include "transform/context.h"
#include "transform/memory/lifetimes.h"

namespace tc::transform {

/// Fuses a flow, and tells which of the temporaries that remain are not stored.
using Fuse = std::function<std::set<TensorId>(Context&)>;

/// How all the flows that compute copies of a long sum cut it.
struct CopyCuts {
  size_t rank = 0;               ///< For `axis_of_copies`.
  std::vector<ChunkLoop> loops;  ///< The chunks that any flow has taken. None may be longer than these.
};

/// What lowering a flow learns of the long sums that others compute too (transform/memory/recomputation.h).
struct CopiedSums {
  CopyCuts cuts;                               ///< Gains the chunks that the flow takes.
  std::map<TensorId, std::set<Shape>> shapes;  ///< Of the chunks in this flow, at the typical sizes.
};

/// The flows that carry out a call one after another, each perhaps in chunks.
struct Sequence {
  std::vector<Context> sections;
  Scratch carried;  ///< The temporaries that pass between them, at the start of scratch memory.
  std::vector<ChunkLoop> copy_loops;  ///< The chunks of the sections that compute a copy of a long sum.
};

/// Leaves `context` whole unless its temporaries would exceed `Target::scratch_bytes`, or an option asks for
/// chunks. Then large temporaries are computed a chunk at a time, and again wherever that saves keeping them,
/// and reductions over them accumulate across the chunks. `fuse` is what will next be done to each section.
///
/// A long sum that must be stored has copies in other flows, and is cut as `copies` says.
[[nodiscard]] Sequence bound_memory(Context context, const Fuse& fuse, const CopyCuts& copies);

/// Assumes that the scratch memory of `plan` keeps within the bound that it meets at the typical sizes. A
/// call with other sizes is then divided anew.
void assume_bounded_memory(const Plan& plan, const Target& target);

}  // namespace tc::transform
