#include "polyhedral/mapping/recurrence/map_recurrence.h"

#include "polyhedral/mapping/recurrence/scan.h"
#include "polyhedral/mapping/recurrence/wavefront.h"

namespace tc::polyhedral {

Parts map_recurrence(Context& context, const Stage& stage) {
  const Timeline timeline = timeline_of(stage);
  const std::optional<Chain> chain = as_chain(context.flow, timeline);
  if (!chain) return map_wavefront(context, timeline);
  Parts parts = map_scan(context, *chain);
  if (parts.empty()) parts.push_back(map_chain(context, *chain, dsl::make_boolean(true)));
  return parts;
}

}  // namespace tc::polyhedral
