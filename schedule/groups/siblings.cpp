#include "schedule/groups/siblings.h"

#include <algorithm>
#include <map>

#include "dsl/algebra/floating.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/tuples.h"
#include "transform/analysis/readers.h"
#include "transform/analysis/rows.h"
#include "transform/analysis/traffic.h"
#include "transform/fusion/inlining.h"

namespace tc::schedule {
namespace {

constexpr size_t kMostSiblings = 8;

/// The large reads of a stage that the direct mapping streams through once, and its long reductions.
std::vector<Expr> costly_parts(const Flow& flow, const Stage& stage) {
  if (!is_map(stage)) return {};
  double visits = points_of(stage.indices);
  for (const Expr& reduction : dsl::collect({stage.value}, Kind::reduce)) {
    visits = std::max(
        visits, points_of(used_by(reduction, stage.indices)) * static_cast<double>(point_count(reduction)));
  }
  std::vector<Expr> streamed;
  for (const Access& read : reads_by_size(flow, {stage.value})) {
    if (visits * read.element_bytes <= read.bytes)
      streamed.push_back(dsl::make_read(read.tensor, Type::int64, {read.offset}));
  }
  std::ranges::copy(long_reductions(stage), std::back_inserter(streamed));
  return streamed;
}

/// Stages that reduce rows of different dimensions have no mapping in common.
bool reduce_alike(const Stage& first, const Stage& second) {
  const std::vector<Expr> reductions = free_reductions({first.value, second.value});
  return std::ranges::all_of(reductions, [&](const Expr& reduction) {
    return reduction->variables == reductions.front()->variables;
  });
}

/// Whether `stage` can have what it reads of `sibling` from the threads that compute it.
bool can_take_from(const Context& context, const Stage& sibling, const Stage& stage) {
  return std::ranges::all_of(reads_of(stage, sibling.tensor), [&](const Expr& read) {
    return is_elementwise(context.flow, stage, read) && !has_too_few_rows(context, sibling);
  });
}

}  // namespace

void take_from(Stage& reader, Stage sibling) {
  if (dsl::is_floating(sibling.value->type)) sibling.value = rounded(sibling.value);
  inline_into(reader, sibling);
}

std::vector<Group> join_siblings(Context& context, std::vector<Group> singles,
                                 bool (*may_join)(const Stage&)) {
  std::vector<Group> groups;
  std::map<TensorId, size_t> group_of;
  std::map<std::pair<std::vector<Expr>, Expr>, size_t> open;
  for (Group& single : singles) {
    const Stage& stage = single.stages.front();
    size_t position = groups.size();
    const auto can_join = [&](const Expr& read, size_t sibling) {
      const auto is_ready = [&](TensorId source) {
        return !group_of.contains(source) || group_of.at(source) <= sibling;
      };
      // Without tuples, which only the direct mapping takes, a reduction may do better alone.
      const auto fits = [&](const Stage& other) {
        return reduce_alike(other, stage) &&
               (read->kind == Kind::read || has_tuples(stage.value) || has_tuples(other.value)) &&
               can_take_from(context, other, stage);
      };
      const std::vector<Stage>& others = groups[sibling].stages;
      return others.size() < kMostSiblings && std::ranges::all_of(tensors_read(stage), is_ready) &&
             std::ranges::all_of(others, fits);
    };
    const std::vector<Expr> shape = element_variables(extents_of(stage.indices));
    const auto reads =
        single.stream == nullptr && may_join(stage) ? costly_parts(context.flow, stage) : std::vector<Expr>{};
    const auto shared = std::ranges::find_if(reads, [&](const Expr& read) {
      return open.contains({shape, read}) && can_join(read, open.at({shape, read}));
    });
    if (shared != reads.end() && context.pick_flag(stage.tensor, "join", true))
      position = open.at({shape, *shared});
    for (const Expr& read : reads) open[{shape, read}] = position;
    for (const Stage& member : single.stages) group_of[member.tensor] = position;
    if (position == groups.size()) {
      groups.push_back(std::move(single));
    } else {
      Stage joining = stage;
      for (const Stage& other : groups[position].stages) take_from(joining, other);
      groups[position].stages.push_back(std::move(joining));
    }
  }
  return groups;
}

}  // namespace tc::schedule
