#include "schedule/groups/riders.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "dsl/algebra/linear.h"
#include "dsl/algebra/ragged.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "dsl/algebra/tuples.h"
#include "schedule/groups/siblings.h"
#include "transform/analysis/readers.h"
#include "transform/analysis/traffic.h"
#include "transform/products/product.h"

namespace tc::schedule {
namespace {

/// So many elements of a stage can be one thread's, and so share the work on their terms.
constexpr int64_t kFewElements = 4;
/// A team keeps a row of such a length in registers.
constexpr int64_t kShortestRow = 16;
constexpr int64_t kLongestRow = 1024;
/// With less, a pass of its own finds its data in the cache.
constexpr double kLeastElements = 1 << 22;

/// A group that computes a reduction once for many of its elements.
struct Host {
  size_t position = 0;
  std::vector<Expr> indices;  ///< Those that the reduction depends on.
};

/// `reduction` with its indices numbered from 0, so that it is the same node in any stage.
Expr renumbered(const Stage& stage, const Expr& reduction) {
  const std::vector<Expr> used = used_by(reduction, stage.indices);
  return substitute(reduction, used, element_variables(extents_of(used)));
}

/// Whether `host` has a few elements for each of `stage`, whose terms take nearly all the work of its own.
bool has_terms_of(const Stage& host, const Stage& stage) {
  constexpr double kMostAdded = 0.25;
  const std::vector<Expr> own = free_reductions({stage.value});
  const std::vector<Expr> wider = free_reductions({host.value});
  if (own.size() != 1 || wider.size() != 1 || host.indices.size() != stage.indices.size() + 1 ||
      !std::equal(stage.indices.begin(), stage.indices.end(), host.indices.begin()) ||
      used_by(wider[0], host.indices) != host.indices || used_by(own[0], stage.indices) != stage.indices ||
      bound_variables(own[0]) != bound_variables(wider[0]) || point_count(own[0]) <= kShortReduction ||
      has_tuples(own[0]) || has_tuples(wider[0]) || has_ragged_reduction(stage.value) ||
      has_ragged_reduction(host.value))
    return false;
  const Expr& term = own[0]->operands.back();
  const Expr& other = wider[0]->operands.back();
  return !dsl::collect({term}, Kind::apply).empty() &&
         instruction_estimate({term, other}) <=
             instruction_estimate({other}) + kMostAdded * instruction_estimate({term});
}

/// Whether one of `reads` has an element for each of those of `host`, which that loads or stores itself.
/// Nothing that large may be transposed: a kernel with teams would not stage it. Nor may they need the host's
/// other elements, since other threads may have stored those over the input that they come from.
bool shares_elements(const Flow& flow, const std::vector<Stage>& host, const std::vector<Expr>& reads) {
  const std::vector<Expr>& indices = host.front().indices;
  const auto is_by_rows = [&](TensorId tensor, const std::vector<Expr>& subscripts) {
    return stride_along(access_of(flow, tensor, subscripts), indices.back()) == 1;
  };
  const auto is_large = [&](const Expr& read) {
    return count_of(used_by(read, indices)) == count_of(indices);
  };
  const auto is_fit = [&](const Expr& read) {
    return !is_large(read) || is_by_rows(read->id, read->operands);
  };
  const auto runs_by_rows = [&](const Stage& stage) {
    return is_by_rows(stage.tensor, indices) &&
           std::ranges::all_of(dsl::collect({stage.value}, Kind::read), is_fit);
  };
  const auto is_shared = [&](const Expr& read) {
    return is_large(read) && std::ranges::any_of(host, [&](const Stage& stage) {
             return read->id == stage.tensor || std::ranges::count(reads_of(stage, read->id), read) > 0;
           });
  };
  const auto is_at_hand = [&](const Expr& read) {
    const auto source = std::ranges::find(host, read->id, &Stage::tensor);
    return source == host.end() || is_elementwise(flow, *source, read);
  };
  return std::ranges::any_of(reads, is_shared) && std::ranges::all_of(reads, is_fit) &&
         std::ranges::all_of(reads, is_at_hand) && std::ranges::all_of(host, runs_by_rows);
}

bool is_free_of_reductions(const Stage& stage) { return dsl::collect({stage.value}, Kind::reduce).empty(); }

class RiderJoiner {
 public:
  RiderJoiner(Context& context, std::vector<Group> groups)
      : context_(context), groups_(std::move(groups)), readers_(readers_of(context.flow)) {
    for (size_t position = 0; position < groups_.size(); ++position) {
      for (const Stage& stage : groups_[position].stages) group_of_[stage.tensor] = position;
      if (!is_plain(groups_[position])) continue;
      if (const Stage& first = groups_[position].stages.front();
          !first.indices.empty() && extent_of(first.indices.back()).most() <= kFewElements)
        wide_.emplace(position, first);
      if (const std::vector<Stage>& stages = groups_[position].stages;
          std::ranges::all_of(stages, is_free_of_reductions))
        elementwise_.emplace(position, stages);
      for (const Stage& stage : groups_[position].stages) {
        for (const Expr& reduction : free_reductions({stage.value})) {
          std::vector<Expr> used = used_by(reduction, stage.indices);
          if (points_of(used) < points_of(stage.indices))
            hosts_.emplace(renumbered(stage, reduction), Host{position, std::move(used)});
        }
      }
    }
  }

  std::vector<Group> join() && {
    std::vector<std::vector<Stage>> riders(groups_.size());
    for (size_t position = 0; position < groups_.size(); ++position) {
      if (!is_plain(groups_[position]) || !riders[position].empty()) continue;
      std::erase_if(groups_[position].stages, [&](const Stage& stage) {
        std::optional<std::pair<size_t, Stage>> seat = seat_of(stage);
        if (!seat) seat = seat_by_terms(stage);
        bool pays = seat.has_value();
        if (!seat) {
          seat = seat_by_row(stage);
          pays = seat && points_of(elementwise_.at(seat->first).front().indices) >= kLeastElements;
        }
        if (!seat || !context_.pick_flag(stage.tensor, "ride", pays)) return false;
        riders[seat->first].push_back(seat->second);
        group_of_[stage.tensor] = seat->first;
        wide_.erase(position);
        return true;
      });
    }
    std::vector<Group> joined;
    for (size_t position = 0; position < groups_.size(); ++position) {
      std::ranges::move(riders[position], std::back_inserter(groups_[position].stages));
      if (!groups_[position].stages.empty()) joined.push_back(std::move(groups_[position]));
    }
    return joined;
  }

 private:
  [[nodiscard]] bool is_ready(const Stage& stage, size_t position) const {
    return std::ranges::all_of(tensors_read(stage), [&](TensorId source) {
      return !group_of_.contains(source) || group_of_.at(source) < position;
    });
  }

  [[nodiscard]] std::optional<std::pair<size_t, Stage>> seat_by_terms(const Stage& stage) const {
    if (!readers_[stage.tensor].empty()) return std::nullopt;
    for (const auto& [position, host] : wide_) {
      if (!has_terms_of(host, stage) || !is_ready(stage, position)) continue;
      // Only the point that stores it has terms.
      const Expr own = free_reductions({stage.value}).front();
      const Expr term = masked(own->op, own->operands.back(), at_most(host.indices.back(), integer(0)));
      Stage rider = stage;
      rider.value = replace({stage.value}, {own}, {reduce_over(own->op, bound_variables(own), term)}).front();
      return std::pair(position, std::move(rider));
    }
    return std::nullopt;
  }

  /// Whether `stage` can run with the group at `position`, if that comes after its own.
  [[nodiscard]] bool can_wait(const Stage& stage, size_t position) const {
    const auto is_free = [&](const Stage& other) {
      return is_map(other) && reads_of(other, stage.tensor).empty();
    };
    for (size_t k = group_of_.at(stage.tensor); k <= position; ++k) {
      if (groups_[k].stream != nullptr || !std::ranges::all_of(groups_[k].stages, is_free)) return false;
    }
    return true;
  }

  /// For a reduction along the rows of what a group of elementwise stages loads or computes.
  [[nodiscard]] std::optional<std::pair<size_t, Stage>> seat_by_row(const Stage& stage) const {
    const std::vector<Expr> reductions = dsl::collect({stage.value}, Kind::reduce);
    if (reductions.size() != 1 || bound_variables(reductions[0]).size() != 1 || has_tuples(stage.value) ||
        has_ragged_reduction(stage.value) || groups_[group_of_.at(stage.tensor)].stages.size() > 1)
      return std::nullopt;
    const int64_t length = point_count(reductions[0]);
    if (length < kShortestRow || length > kLongestRow) return std::nullopt;
    const Expr column = bound_variables(reductions[0]).front();
    const Expr last = dsl::make_variable(static_cast<int>(stage.indices.size()), range_of(column));
    const std::vector<Expr> indices = joined(stage.indices, std::vector{last});
    const std::vector<Expr> reads =
        dsl::collect(substitute(dsl::collect({stage.value}, Kind::read), {column}, {last}), Kind::read);
    for (const auto& [position, host] : elementwise_) {
      if (host.front().indices != indices || !shares_elements(context_.flow, host, reads)) continue;
      Stage rider = stage;
      for (const Stage& member : host) take_from(rider, member);
      if (is_ready(rider, position) && can_wait(stage, position))
        return std::pair(position, std::move(rider));
    }
    return std::nullopt;
  }

  /// The host's position, and `stage` in terms of its indices.
  [[nodiscard]] std::optional<std::pair<size_t, Stage>> seat_of(const Stage& stage) const {
    const std::vector<Expr> reductions = free_reductions({stage.value});
    if (reductions.empty() || !readers_[stage.tensor].empty()) return std::nullopt;
    const auto is_whole = [&](const Expr& r) {
      return count_of(used_by(r, stage.indices)) == count_of(stage.indices);
    };
    const auto host = hosts_.find(renumbered(stage, reductions.back()));
    if (host == hosts_.end() || !std::ranges::all_of(reductions, is_whole)) return std::nullopt;
    const size_t position = host->second.position;
    const auto is_hosted = [&](const Expr& reduction) {
      const auto other = hosts_.find(renumbered(stage, reduction));
      return other != hosts_.end() && other->second.position == position &&
             other->second.indices == host->second.indices;
    };
    if (!std::ranges::all_of(reductions, is_hosted) || !is_ready(stage, position)) return std::nullopt;
    const std::vector<Expr> own = used_by(reductions.back(), stage.indices);
    Stage rider = stage;
    rider.value = substitute(stage.value, own, host->second.indices);
    for (Expr& index : rider.indices)
      index = extent_of(index) == 1 ? integer(0) : substitute(index, own, host->second.indices);
    return std::pair(position, std::move(rider));
  }

  Context& context_;
  std::vector<Group> groups_;
  std::vector<std::set<size_t>> readers_;
  std::map<TensorId, size_t> group_of_;
  std::map<size_t, Stage> wide_;  ///< By position, the first stages whose last dimension is short.
  std::map<size_t, std::vector<Stage>> elementwise_;  ///< By position, the groups without reductions.
  std::unordered_map<Expr, Host> hosts_;              ///< By renumbered reduction.
};

}  // namespace

std::vector<Group> join_riders(Context& context, std::vector<Group> groups) {
  return RiderJoiner(context, std::move(groups)).join();
}

}  // namespace tc::schedule
