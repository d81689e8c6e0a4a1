#pragma once

#include "kernel/emitter.h"
#include "schedule/groups/group.h"

// Blocks of one launch that wait for each other's results draw tickets, and wait only for lower ones. A block
// thus waits only for blocks that are already running, however few fit on the device.
namespace tc::schedule {

/// Adds to `parts` the filling of a new tensor with `count` counters at 0, and after them the first ticket.
[[nodiscard]] TensorId add_counters(Context& context, TensorId parent, const Extent& count, Parts& parts);

struct Ticket {
  Expr number;    ///< In place of the block's own.
  Expr may_wait;  ///< False in a kernel that is timed alone, on counters that nothing has set.
};

/// For all threads of each of `blocks`.
[[nodiscard]] Ticket draw_ticket(Emitter& emitter, const Flow& flow, TensorId counters, const Extent& blocks);

}  // namespace tc::schedule
