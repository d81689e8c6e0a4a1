#include "polyhedral/fusion/siblings.h"

#include <algorithm>
#include <map>

#include "polyhedral/algebra/rewrite.h"
#include "polyhedral/cost/traffic.h"
#include "polyhedral/fusion/readers.h"

namespace tc::polyhedral {
namespace {

constexpr size_t kMostSiblings = 8;

/// The largest read, if it is one that the direct mapping streams through once.
Expr streamed_read(const Flow& flow, const Stage& stage) {
  if (!is_map(stage)) return nullptr;
  const std::vector<Access> reads = reads_by_size(flow, {stage.value});
  if (reads.empty()) return nullptr;
  int64_t points = 1;
  for (const Expr& reduction : dsl::collect({stage.value}, Kind::reduce))
    points = std::max(points, point_count(reduction));
  const Access& read = reads.front();
  const double visits = static_cast<double>(count_of(stage.indices)) * static_cast<double>(points);
  return visits * read.element_bytes <= read.bytes ? dsl::make_read(read.tensor, Type::int64, {read.offset})
                                                   : nullptr;
}

}  // namespace

std::vector<Group> join_siblings(Context& context, const std::vector<Stage>& stages) {
  std::vector<Group> groups;
  std::map<TensorId, size_t> group_of;
  std::map<std::pair<Shape, Expr>, size_t> open;
  for (const Stage& stage : stages) {
    size_t position = groups.size();
    if (const Expr read = streamed_read(context.flow, stage)) {
      size_t& sibling = open.try_emplace({extents_of(stage.indices), read}, position).first->second;
      const auto is_ready = [&](TensorId source) {
        return !group_of.contains(source) || group_of.at(source) < sibling;
      };
      const bool can_join = sibling < position && groups[sibling].size() < kMostSiblings &&
                            std::ranges::all_of(tensors_read(stage), is_ready);
      if (can_join && context.pick_flag(stage.tensor, "join", true)) position = sibling;
      sibling = position;
    }
    if (position == groups.size()) groups.emplace_back();
    groups[position].push_back(stage);
    group_of[stage.tensor] = position;
  }
  return groups;
}

}  // namespace tc::polyhedral
