#include "schedule/groups/group.h"

#include <fmt/core.h>

#include <algorithm>

#include "dsl/assumptions.h"
#include "tc/error.h"
#include "transform/analysis/readers.h"

namespace tc::schedule {

bool is_plain(const Group& group) {
  return group.stream == nullptr && !group.is_cascade && !group.stages.empty() &&
         is_map(group.stages.front());
}

Parts map_by_first(Context& context, TensorId tensor, std::initializer_list<Mapping> mappings) {
  for (const Mapping& mapping : mappings) {
    const size_t note_count = context.notes.size();
    const size_t reason_count = context.reasons.size();
    dsl::Attempt attempt;
    Mapped mapped = mapping.map();
    if (mapped) {
      attempt.keep();
      return std::move(*mapped);
    }
    context.notes.resize(note_count);
    context.reasons.resize(reason_count);
    note_declined(context, tensor, mapping.name, mapped.declined());
  }
  throw InternalError("no mapping takes " + context.name_of(tensor));
}

void note_declined(Context& context, TensorId tensor, std::string_view mapping, const Declined& declined) {
  if (declined.is_unrelated()) return;
  std::pair reason(tensor, fmt::format("not {}: {}", mapping, declined.reason()));
  std::string note = context.name_of(tensor) + ": " + reason.second;
  // The tensor may have come by in an earlier phase, or under this name in an earlier section.
  if (std::ranges::count(context.reasons, reason) > 0 || std::ranges::count(context.notes, note) > 0) return;
  context.reasons.push_back(std::move(reason));
  context.notes.push_back(std::move(note));
}

Declined turned_off(const Context& context, TensorId tensor, const std::string& knob,
                    const std::optional<std::string>& by_default) {
  if (context.is_given(tensor, knob))
    return Declined(fmt::format("the option {}.{} turns it off", context.scope_of(tensor), knob));
  return Declined(by_default.value_or("it is mapped as it was in an earlier section"));
}

std::string estimated_slower(double own_us, double other_us) {
  return fmt::format("estimated at {:.1f} us, against {:.1f} us without", own_us, other_us);
}

}  // namespace tc::schedule
