#pragma once

#include <vector>

#include "schedule/gpu/recurrence/team_scan.h"
#include "schedule/gpu/recurrence/tickets.h"

namespace tc::schedule {

/// Where the blocks of a scan in one pass post their summaries. Each tensor is (lane, chunk), and there is
/// one for each member of a summary.
struct LookBack {
  TensorId counters = 0;  ///< 1 once a chunk's summary is there, and 2 once its exit is.
  std::vector<TensorId> summaries;
  std::vector<TensorId> exits;  ///< Of all steps up to a chunk's end. Only the last of a group posts this.
};

[[nodiscard]] LookBack add_look_back(Context& context, TensorId parent, const StepAlgebra& algebra,
                                     const Extents& shape, Parts& parts);

struct ChunkEnds {
  Summary entry;  ///< Of all steps before the chunk.
  Summary exit;   ///< Bit for bit the next chunk's entry.
};

/// Posts `own`, the summary of this block's chunk, and waits for those before it. The chunks form groups of
/// one for each thread. The block scans its group's summaries from the exit of the group before, so the order
/// of the joins does not depend on which blocks were quicker. All threads must come here.
[[nodiscard]] ChunkEnds look_back(Emitter& emitter, const StepAlgebra& algebra, const LookBack& posts,
                                  const Expr& lane, const Expr& chunk, const Expr& may_wait,
                                  const Summary& own);

}  // namespace tc::schedule
