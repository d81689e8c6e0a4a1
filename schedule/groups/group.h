#pragma once

#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "kernel/part.h"
#include "schedule/groups/terms.h"
#include "transform/context.h"
#include "transform/declined.h"

namespace tc::schedule {

/// Parts that together compute some stages, in an order in which they can run.
using Parts = std::vector<Part>;
/// What a mapping returns if it may decline.
using Mapped = OrDeclined<Parts>;

struct Stream;

/// Stages that become one kernel, or one mapping's kernels.
struct Group {
  std::vector<Stage> stages;
  const Stream* stream = nullptr;  ///< Set if the stages are its members.
  bool is_cascade = false;         ///< Each stage feeds later ones alone (cascade/map_cascade.h).
};

/// Whether it has `Map` stages, and is neither a stream nor a cascade.
[[nodiscard]] bool is_plain(const Group& group);

/// What the mappings of one device share.
struct Context : transform::Context {
  using Mapper = Parts (*)(Context&, const Stage&);

  Context(transform::Context passes, Mapper device) : transform::Context(std::move(passes)), mapper(device) {}

  Mapper mapper;
  std::vector<std::pair<TensorId, std::string>> reasons;  ///< What `note_declined` has said of each tensor.
};

/// Maps `stage` by the first of the device's mappings that takes it. A mapping calls this for the stages that
/// it derives.
[[nodiscard]] inline Parts map_stage(Context& context, const Stage& stage) {
  return context.mapper(context, stage);
}

struct Mapping {
  std::string_view name;  ///< Follows "not" in the schedule's notes.
  std::function<Mapped()> map;
};

/// The parts from the first of `mappings` that takes the stage of `tensor`; the last takes any. The reason of
/// each one before it is noted, in place of whatever that one noted or assumed while it tried.
[[nodiscard]] Parts map_by_first(Context& context, TensorId tensor, std::initializer_list<Mapping> mappings);

/// Notes "TENSOR: not MAPPING: reason", once.
void note_declined(Context& context, TensorId tensor, std::string_view mapping, const Declined& declined);

/// Why the flag `knob` was picked as 0: an option said so, or else the heuristic did, for `by_default`.
/// That is empty where the heuristic wants the mapping.
[[nodiscard]] Declined turned_off(const Context& context, TensorId tensor, const std::string& knob,
                                  const std::optional<std::string>& by_default);
/// The reason of a mapping that loses by the cost model.
[[nodiscard]] std::string estimated_slower(double own_us, double other_us);

}  // namespace tc::schedule
