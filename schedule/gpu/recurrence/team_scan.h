#pragma once

#include "kernel/team.h"
#include "schedule/gpu/recurrence/step_algebra.h"
#include "schedule/groups/group.h"

namespace tc::schedule {

/// Which of its block's teams `thread` belongs to.
[[nodiscard]] Expr seat_of(const Expr& thread, Team team);

[[nodiscard]] std::vector<Expr> members_of(const Summary& summary);
/// `summary` with other values for its members.
[[nodiscard]] Summary with_members(Summary summary, const std::vector<Expr>& values);
[[nodiscard]] Summary hold(Emitter& emitter, const Summary& summary);
[[nodiscard]] Summary choose(const Expr& condition, Summary chosen, const Summary& otherwise);
/// A temporary for each member of the algebra's summaries.
[[nodiscard]] std::vector<TensorId> add_summaries(Context& context, TensorId parent, const std::string& role,
                                                  const StepAlgebra& algebra, const Extents& shape);

struct TeamScan {
  Summary before;  ///< The carry, joined with the summaries of the members before this one.
  Summary after;   ///< The same with this member's own: bit for bit the next one's `before`.
  Summary total;   ///< The carry, joined with them all.
};

/// All threads of the block must come here. In a loop, `parity` must alternate between 0 and 1.
/// The team's stride is at most a warp.
[[nodiscard]] TeamScan scan_across(Emitter& emitter, Team team, const StepAlgebra& algebra,
                                   const Summary& carry, Summary own, const Expr& parity);

}  // namespace tc::schedule
