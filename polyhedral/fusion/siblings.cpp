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

std::vector<Group> group_streams(const Flow& flow, const std::vector<Stream>& streams) {
  std::map<TensorId, const Stream*> stream_of;
  for (const Stream& stream : streams) {
    for (const TensorId member : stream.members) stream_of[member] = &stream;
  }
  std::vector<Group> groups;
  std::map<const Stream*, size_t> group_of;
  for (auto stage = flow.stages.rbegin(); stage != flow.stages.rend(); ++stage) {
    const Stream* stream = stream_of[stage->tensor];
    const size_t position =
        stream == nullptr ? groups.size() : group_of.emplace(stream, groups.size()).first->second;
    if (position == groups.size()) groups.push_back({{}, stream});
    groups[position].stages.insert(groups[position].stages.begin(), *stage);
  }
  std::ranges::reverse(groups);
  return groups;
}

std::vector<Group> join_siblings(Context& context, std::vector<Group> singles) {
  std::vector<Group> groups;
  std::map<TensorId, size_t> group_of;
  std::map<std::pair<Shape, Expr>, size_t> open;
  for (Group& single : singles) {
    const Stage& stage = single.stages.front();
    size_t position = groups.size();
    if (const Expr read = single.stream == nullptr ? streamed_read(context.flow, stage) : nullptr) {
      size_t& sibling = open.try_emplace({extents_of(stage.indices), read}, position).first->second;
      const auto is_ready = [&](TensorId source) {
        return !group_of.contains(source) || group_of.at(source) < sibling;
      };
      const bool can_join = sibling < position && groups[sibling].stages.size() < kMostSiblings &&
                            std::ranges::all_of(tensors_read(stage), is_ready);
      if (can_join && context.pick_flag(stage.tensor, "join", true)) position = sibling;
      sibling = position;
    }
    for (const Stage& member : single.stages) group_of[member.tensor] = position;
    if (position == groups.size()) {
      groups.push_back(std::move(single));
    } else {
      groups[position].stages.push_back(stage);
    }
  }
  return groups;
}

}  // namespace tc::polyhedral
