#include "schedule/gpu/recurrence/map_recurrence.h"

#include "schedule/gpu/recurrence/scan.h"
#include "schedule/gpu/recurrence/selection.h"
#include "schedule/gpu/recurrence/staircase.h"
#include "schedule/gpu/recurrence/wavefront.h"

namespace tc::schedule {

Parts map_recurrence(Context& context, const Stage& stage, const std::vector<Stage>& followers) {
  if (followers.empty()) {
    if (Mapped selection = map_selection(context, stage)) return std::move(*selection);
  }
  std::vector<Stage> stages{stage};
  stages.insert(stages.end(), followers.begin(), followers.end());
  const OrDeclined<Chain> chain = as_chain(context.flow, stages);
  if (chain) {
    return map_by_first(
        context, stage.tensor,
        {{"a scan", [&] { return map_scan(context, *chain); }},
         {"chains", [&] { return Parts{map_chain(context, *chain, dsl::make_boolean(true))}; }}});
  }
  note_declined(context, stage.tensor, "a scan or chains", chain.declined());
  const Timeline timeline = timeline_of(stage);
  return map_by_first(context, stage.tensor,
                      {{"a staircase", [&] { return map_staircase(context, timeline); }},
                       {"a wavefront", [&] { return map_wavefront(context, timeline); }}});
}

}  // namespace tc::schedule
