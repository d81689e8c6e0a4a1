#include "schedule/gpu/direct/column_sums.h"

#include <algorithm>
#include <optional>

#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "dsl/algebra/tuples.h"
#include "kernel/capacity.h"
#include "schedule/groups/siblings.h"
#include "transform/analysis/readers.h"
#include "transform/analysis/traffic.h"
#include "transform/fusion/windows.h"

namespace tc::schedule {
namespace {

/// The running sums of a team fill a quarter of the registers at most.
constexpr int64_t kMostSums = kRegisters / 4;
constexpr int64_t kMostSumsPerColumn = 8;
constexpr int64_t kLeastColumns = 16;
constexpr int64_t kMostHeads = 256;  ///< Each needs a team at least.
/// Neighbouring teams take different heads. Where those lie far apart, a row must fill a cache line.
constexpr int64_t kLeastColumnsApart = 64;
/// With less, a pass of its own finds its data in the cache, or the rows are too few to repay their pieces.
constexpr int64_t kLeastElements = 1 << 22;
constexpr int64_t kLeastRows = 2048;
constexpr int64_t kLeastRowsOfHead = 128;

std::vector<Expr> long_indices(std::vector<Expr> indices) {
  std::erase_if(indices, [](const Expr& index) { return index->bounds.count() == 1; });
  return indices;
}

/// `guest` in terms of the indices of `host`, if its `read` is the very element that `element` is there.
std::optional<ColumnSum> seat_by(const Flow& flow, const Stage& host, const Expr& element, const Stage& guest,
                                 const Expr& reduction, const Expr& read) {
  const std::vector<Expr> own = long_indices(read->operands);
  const std::vector<Expr> places = long_indices(element->operands);
  const std::vector<Expr> order =
      in_memory_order(access_of(flow, host.tensor, host.indices), long_indices(host.indices));
  const std::vector<Expr> summed = bound_variables(reduction);
  std::vector<Expr> columns = own;
  std::erase_if(columns, [&](const Expr& index) { return std::ranges::count(guest.indices, index) == 0; });
  std::vector<Expr> all = summed;
  std::ranges::copy(columns, std::back_inserter(all));
  const std::vector<Expr> others = unused_by(read, long_indices(guest.indices));
  if (read->id != element->id || !std::ranges::is_permutation(places, order) ||
      !std::ranges::is_permutation(own, all) ||
      !std::ranges::equal(own, places, {}, dsl::range_of, dsl::range_of) || count_of(others).varies() ||
      count_of(others).most() > kMostSumsPerColumn)
    return std::nullopt;
  const std::vector<Expr> kept = substitute(columns, own, places);
  const auto is_kept = [&](const Expr& index) { return std::ranges::count(kept, index) > 0; };
  const auto first_column = std::find_if_not(order.rbegin(), order.rend(), is_kept).base();
  ColumnSum sum{.stage = guest, .reduction = reduction, .columns = {first_column, order.end()}};
  std::copy_if(order.begin(), first_column, std::back_inserter(sum.heads), is_kept);
  if (!sum.heads.empty() && count_of(sum.columns).typical() < kLeastColumnsApart) return std::nullopt;
  std::vector<Expr> point = own;
  std::ranges::copy(others, std::back_inserter(point));
  for (int64_t k = 0; k < count_of(others).most(); ++k) {
    std::vector<Expr> values = places;
    std::ranges::copy(flattened(others, others, integer(k)), std::back_inserter(values));
    sum.terms.push_back({name_bound_variables(substitute(reduction->operands.back(), point, values)),
                         substitute(guest.indices, point, values)});
  }
  return sum;
}

/// Makes heads of the columns on which the host's reductions or riders depend. A team then works those out
/// before it stores their row, which may lie where their terms did.
void take_heads(const Group& host, ColumnSum& sum) {
  for (const Stage& stage : host.stages) {
    const bool is_rider = stage.indices != host.stages.front().indices;
    for (const Expr& of_row : is_rider ? stage.indices : long_reductions(stage)) {
      while (!used_by(of_row, sum.columns).empty()) {
        sum.heads.push_back(sum.columns.front());
        sum.columns.erase(sum.columns.begin());
      }
    }
  }
}

/// Its reductions must be those of whole rows, which each team works out once.
bool has_room(const Group& host, const ColumnSums& others, const ColumnSum& sum) {
  if (count_of(sum.heads).typical() > kMostHeads || count_of(sum.columns).typical() < kLeastColumns)
    return false;
  int64_t terms = std::ssize(sum.terms);
  for (const ColumnSum& other : others) {
    if (other.columns != sum.columns || other.heads != sum.heads) return false;
    terms += std::ssize(other.terms);
  }
  const auto is_of_row = [&](const Expr& reduction) {
    return point_count(reduction) <= count_of(sum.columns).typical();
  };
  // The columns of a host that slides its windows may go to several blocks.
  const Expr sliding = costly_sliding_index(host.stages);
  const bool is_divided = sliding && std::ranges::count(sum.columns, sliding) == 0;
  return terms <= kMostSumsPerColumn &&
         (is_divided ? sum.heads.empty() : terms * capacity_for(count_of(sum.columns)) <= kMostSums) &&
         std::ranges::all_of(host.stages, [&](const Stage& stage) {
           return std::ranges::all_of(long_reductions(stage), is_of_row);
         });
}

/// The variables of `read` that are no indices of `stage`.
std::vector<Expr> bound_in(const Stage& stage, const Expr& read) {
  std::vector<Expr> variables = dsl::collect({read}, Kind::variable);
  std::erase_if(variables, [&](const Expr& one) { return std::ranges::count(stage.indices, one) > 0; });
  return variables;
}

std::optional<ColumnSum> seat_in(const Flow& flow, const Group& host, const Stage& guest,
                                 const Expr& reduction) {
  const Stage& first = host.stages.front();
  std::vector<Expr> elements;
  for (const Stage& stage : host.stages) {
    if (stage.indices != first.indices) continue;
    elements.push_back(simplify(read_of(flow, stage.tensor, stage.indices)));
    for (const Expr& read : dsl::collect({stage.value}, Kind::read)) {
      // One place of a window may be the stage's own.
      const std::vector<Expr> offsets =
          sliding_index(stage, read) ? bound_in(stage, read) : std::vector<Expr>{};
      std::ranges::copy(instances(read, offsets), std::back_inserter(elements));
    }
  }
  for (const Expr& read : dsl::collect({reduction}, Kind::read)) {
    for (const Expr& element : elements) {
      std::optional<ColumnSum> sum =
          read->id == element->id ? seat_by(flow, first, element, guest, reduction, read) : std::nullopt;
      if (sum) return sum;
    }
  }
  return std::nullopt;
}

/// Has the terms take what they read of the host from the thread that computes it, if they can.
bool take_from_host(const Flow& flow, const Group& host, ColumnSum& sum) {
  for (ColumnSum::Term& term : sum.terms) {
    Stage reader{host.stages.front().tensor, host.stages.front().indices, term.value};
    for (const Stage& stage : host.stages) {
      const auto is_own = [&](const Expr& read) { return is_elementwise(flow, reader, read); };
      if (!std::ranges::all_of(reads_of(reader, stage.tensor), is_own)) return false;
      take_from(reader, stage);
    }
    term.value = reader.value;
  }
  return true;
}

/// Whether `moved`, of `groups[guest]`, can run just after `groups[host]`.
bool can_move(const std::vector<Group>& groups, const Stage& moved, size_t guest, size_t host) {
  const std::set<TensorId> sources = tensors_read(moved);
  for (size_t k = std::min(guest, host) + 1; k < std::max(guest, host + 1); ++k) {
    for (const Stage& stage : groups[k].stages) {
      if (std::holds_alternative<Scatter>(stage.form) || sources.contains(stage.tensor) ||
          !reads_of(stage, moved.tensor).empty())
        return false;
    }
  }
  return true;
}

/// Whether `moved` reads a sum that rides on `groups[host]` or on a later group.
bool needs_later_sum(const std::vector<Group>& groups, const std::map<TensorId, ColumnSums>& sums,
                     const Stage& moved, size_t host) {
  const auto is_read = [&](const ColumnSum& sum) { return !reads_of(moved, sum.stage.tensor).empty(); };
  return std::any_of(groups.begin() + static_cast<ptrdiff_t>(host), groups.end(), [&](const Group& group) {
    const auto riders = group.stages.empty() ? sums.end() : sums.find(group.stages.front().tensor);
    return riders != sums.end() && std::ranges::any_of(riders->second, is_read);
  });
}

/// `guest` is the position of the group of `stage`.
bool try_to_join(Context& context, const std::vector<Group>& groups, size_t guest, const Stage& stage,
                 std::map<TensorId, ColumnSums>& sums) {
  const std::vector<Expr> reductions = free_reductions({stage.value});
  if (reductions.size() != 1 || long_reductions(stage) != reductions) return false;
  const Expr& reduction = reductions.front();
  const int64_t rows = point_count(reduction);
  if (reduction->op != Op::add || !dsl::is_floating(reduction->type) || has_tuples(reduction) ||
      rows <= kShortReduction)
    return false;
  for (size_t host = 0; host < groups.size(); ++host) {
    if (host == guest || !is_plain(groups[host])) continue;
    std::optional<ColumnSum> sum = seat_in(context.flow, groups[host], stage, reduction);
    if (sum) take_heads(groups[host], *sum);
    const TensorId first = groups[host].stages.front().tensor;
    if (!sum || !has_room(groups[host], sums.contains(first) ? sums.at(first) : ColumnSums{}, *sum) ||
        !can_move(groups, stage, guest, host) || needs_later_sum(groups, sums, stage, host) ||
        !take_from_host(context.flow, groups[host], *sum))
      continue;
    const int64_t all_rows = rows * count_of(sum->heads).typical();
    const bool pays = rows >= kLeastRowsOfHead && all_rows >= kLeastRows &&
                      all_rows * count_of(sum->columns).typical() >= kLeastElements;
    if (!context.pick_flag(stage.tensor, "ride", pays)) return false;
    sums[first].push_back(std::move(*sum));
    return true;
  }
  return false;
}

}  // namespace

std::map<TensorId, ColumnSums> take_column_sums(Context& context, std::vector<Group>& groups) {
  std::map<TensorId, ColumnSums> sums;
  for (size_t guest = 0; guest < groups.size(); ++guest) {
    if (!is_plain(groups[guest]) || sums.contains(groups[guest].stages.front().tensor)) continue;
    // A rider needs the stages that it rides on.
    std::vector<Stage> staying = groups[guest].stages;
    if (staying.front().indices != staying.back().indices) continue;
    std::erase_if(staying,
                  [&](const Stage& stage) { return try_to_join(context, groups, guest, stage, sums); });
    groups[guest].stages = std::move(staying);
  }
  std::erase_if(groups, [](const Group& group) { return group.stages.empty(); });
  return sums;
}

}  // namespace tc::schedule
