#include "polyhedral/ranges/inference.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <map>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "dsl/diagnostics.h"
#include "dsl/guard.h"
#include "dsl/rewriter.h"
#include "dsl/statement.h"
#include "polyhedral/ranges/scaling.h"
#include "polyhedral/ranges/sizes.h"

namespace tc::polyhedral {
namespace {

using dsl::Expr;
using dsl::Extent;
using dsl::IndexRange;
using dsl::Interval;
using dsl::Kind;

/// An affine subscript that must stay within `extent` where `guard` holds.
struct Limit {
  Expr access;
  Expr subscript;
  Extent extent;
  Expr guard;
  std::vector<int> indices;  ///< Those behind the subscript.

  [[nodiscard]] bool is_bare() const {
    return subscript->kind == Kind::variable && guard == dsl::make_boolean(true);
  }
};
using Limits = std::vector<const Limit*>;

/// `expr` with the ranges of the settled indices. Null unless each of those has a range of its own, which is
/// not empty.
Expr over_a_box(const Expr& expr, const Draft& draft) {
  const auto is_plain = [&](int id) {
    const Draft::Index& index = draft.indices[id];
    return index.constraints.empty() && !index.ragged && (!index.range || index.range->size() != 0);
  };
  if (!std::ranges::all_of(expr->variables, is_plain)) return nullptr;
  return dsl::Rewriter([&](const Expr& node) {
    return node->kind == Kind::variable && draft.indices[node->id].range ? draft.indices[node->id].ranged()
                                                                         : node;
  })(expr);
}

class Inference {
 public:
  Inference(Draft& draft, const Surroundings& surroundings, Elaboration& elaboration)
      : draft_(draft), surroundings_(surroundings), elaboration_(elaboration) {}

  void run() {
    settle_dependent_ranges();
    if (std::ranges::all_of(draft_.indices,
                            [](const Draft::Index& index) { return index.range.has_value(); }))
      return;
    gather_limits();
    while (run_round() || (surroundings_.may_borrow && (borrow(target_extents(), decide_lesser) ||
                                                        borrow(loose_extents_, decide_greater)))) {
      settle_dependent_ranges();
    }
    const auto has_no_range = [](const Draft::Index& index) { return !index.is_given && !index.range; };
    if (std::ranges::none_of(draft_.indices, has_no_range)) settle_dependent_ranges(/*ragged_too=*/true);
  }

 private:
  /// Extents that indices may take, each with the id of its index.
  using Offers = std::vector<std::pair<int, Extent>>;

  [[nodiscard]] const dsl::Extents& shape_of(const Expr& read) const {
    return read->id == draft_.statement.target->id ? surroundings_.earlier_extents
                                                   : elaboration_.graph.tensors[read->id].shape;
  }

  [[nodiscard]] bool is_open(int id) const {
    return !draft_.indices[id].is_given && !draft_.indices[id].range;
  }

  void gather_limits() {
    const dsl::Statement& statement = draft_.statement;
    for (const dsl::GuardedRead& use : guarded_reads(statement)) {
      if (!is_recurrent(statement, use.read)) add_read(use.read, use.condition);
    }
    std::vector<Expr> unread = draft_.exists;
    for (const Draft::Index& index : draft_.indices) {
      if (index.ragged) unread.insert(unread.end(), {index.ragged->lower, index.ragged->upper});
    }
    for (const Expr& read : unread) {
      for (const dsl::GuardedRead& use : dsl::guarded_reads(
               {.condition = statement.condition, .target = dsl::make_boolean(true), .value = read})) {
        add_read(use.read, use.condition);
      }
    }
    if (statement.reduction && !statement.restarts && surroundings_.follows_a_write && !draft_.is_padded) {
      add_read(statement.target, statement.condition);
    }
  }

  void add_read(const Expr& read, const Expr& condition) {
    if (read->variables.empty() || std::ranges::count(surroundings_.unsettled, read->id) > 0) return;
    const dsl::Guard guard = read->is_padded ? dsl::Guard{} : elaboration_.scalars.guard_of(condition);
    const dsl::Extents& shape = shape_of(read);
    for (size_t d = 0; d < shape.size(); ++d) {
      const Expr& subscript = read->operands[d];
      if (shape[d] != kOpenExtent && !read->is_padded && !is_affine(subscript))
        note_offset(subscript, shape[d]);
      if (shape[d] == kOpenExtent || !is_affine(subscript)) continue;
      if (subscript->kind == Kind::variable) loose_extents_.emplace_back(subscript->id, shape[d]);
      if (read->is_padded || guard.is_opaque) continue;
      const std::vector<int> behind = draft_.indices_behind({subscript});
      const bool is_ragged =
          std::ranges::any_of(behind, [&](int id) { return draft_.indices[id].ragged.has_value(); });
      (is_ragged ? ragged_limits_ : limits_).push_back({read, subscript, shape[d], guard.may_hold, behind});
    }
  }

  /// In `X(Offset(r) + p)`, `p` cannot take more values than `X` has elements.
  void note_offset(const Expr& subscript, const Extent& extent) {
    for (size_t side = 0; is_apply(subscript, dsl::Op::add) && side < 2; ++side) {
      const Expr& index = subscript->operands[side];
      if (index->kind == Kind::variable && !uses(subscript->operands[1 - side], index))
        most_values_.emplace(index->id, extent);
    }
  }

  /// A bound that comes from a tensor gets the end that the accesses allow, or else that of an `int32`.
  void settle_ragged(int id) {
    constexpr int64_t kFarthest = std::numeric_limits<int32_t>::max();
    Draft::Index& index = draft_.indices[id];
    Draft::Index::Ragged& ragged = *index.ragged;
    const auto is_data = [](const Expr& bound) { return !dsl::collect({bound}, Kind::read).empty(); };
    IndexRange range = elaboration_.solver.range_of(
        index.variable, draft_.domain_of(draft_.indices_behind({index.variable})));
    const auto narrow = [&](const IndexRange& allowed, const std::string& reason) {
      if (is_data(ragged.lower) && !decide_at_most(allowed.min, range.min))
        std::tie(range.min, ragged.below) = std::pair(allowed.min, reason);
      if (is_data(ragged.upper) && !decide_at_most(range.max, allowed.max))
        std::tie(range.max, ragged.above) = std::pair(allowed.max, reason);
    };
    for (const Limit& limit : ragged_limits_) {
      std::vector<int> others = limit.indices;
      if (std::erase(others, id) == 0 || !draft_.is_settled(others) || limit.guard != dsl::make_boolean(true))
        continue;
      const Expr fits = dsl::make_both(draft_.domain_of(others, Draft::Empty::as_first_value),
                                       dsl::lies_within(limit.subscript, limit.extent));
      narrow(elaboration_.solver.range_of(index.variable, fits), quote(draft_.span_of(limit.access)));
    }
    if (most_values_.contains(id) && as_extent(ragged.lower))
      narrow({range.min, range.min + most_values_.at(id) - 1}, "the tensor that it subscripts");
    narrow({range.min == Interval{}.min ? -kFarthest : range.min,
            range.max == Interval{}.max ? kFarthest - 1 : range.max},
           "an index that no tensor limits");
    settle(id, decide_emptiness(range));
  }

  /// Each index sees only what earlier rounds settled.
  bool run_round() {
    std::map<int, Limits> limits_by_index;
    for (const Limit& limit : limits_) {
      const auto is_open_index = [&](int id) { return is_open(id); };
      if (std::ranges::count_if(limit.indices, is_open_index) != 1) continue;
      limits_by_index[*std::ranges::find_if(limit.indices, is_open_index)].push_back(&limit);
    }
    std::map<int, IndexRange> runs;
    for (auto& [id, limits] : limits_by_index) {
      drop_disjoint_continuation(id, limits);
      const IndexRange run = run_allowed_by(id, limits);
      if (run.max == Interval{}.max) continue;
      check_window_is_whole(id, limits, run);
      runs.emplace(id, run);
    }
    for (const auto& [id, run] : runs) settle(id, run);
    return !runs.empty();
  }

  IndexRange run_allowed_by(int id, const Limits& limits) {
    const Expr& variable = draft_.indices[id].variable;
    IndexRange allowed{.min = 0};
    std::vector<Expr> faults;
    for (const Limit* limit : limits) {
      if (const std::optional<IndexRange> values = solve_directly(*limit, variable)) {
        // Kernels are simpler for the shorter end, but a formula for a shape should serve either.
        allowed = elaboration_.need == Need::shapes
                      ? IndexRange{greater(allowed.min, values->min), lesser(allowed.max, values->max)}
                      : decide_intersection(allowed, *values);
      } else {
        faults.push_back(fault_of(*limit));
      }
    }
    return elaboration_.solver.first_run(variable, allowed, faults);
  }

  /// The values of `variable` that `limit` allows, where isl is not needed or would pin a size.
  [[nodiscard]] std::optional<IndexRange> solve_directly(const Limit& limit, const Expr& variable) const {
    if (limit.guard != dsl::make_boolean(true)) return std::nullopt;
    const IndexRange within{0, limit.extent - 1};
    if (limit.subscript == variable) return within;
    const Expr subscript =
        dsl::scales_by_size(limit.subscript) ? over_a_box(limit.subscript, draft_) : nullptr;
    return subscript ? values_keeping(subscript, variable, within) : std::nullopt;
  }

  /// An empty range counts as its first value here. Otherwise it would allow the open index everything.
  [[nodiscard]] Expr fault_of(const Limit& limit) const {
    const Expr outside = make_apply(dsl::Op::logical_not, {dsl::lies_within(limit.subscript, limit.extent)});
    const Expr domain =
        draft_.domain_of(draft_.indices_behind({limit.subscript, limit.guard}), Draft::Empty::as_first_value);
    return dsl::make_both(dsl::make_both(domain, limit.guard), outside);
  }

  /// `O(N + j) += B(j)` meets nothing that was written before it, so it extends `O` and continues nothing.
  void drop_disjoint_continuation(int id, Limits& limits) {
    std::erase_if(limits, [&](const Limit* limit) {
      return draft_.statement.reduction && limit->access == draft_.statement.target && limit->extent != 0 &&
             !limit->is_bare() && run_allowed_by(id, {limit}) == IndexRange{0, -1};
    });
  }

  void check_window_is_whole(int id, const Limits& limits, const IndexRange& run) {
    if (uses(draft_.statement.target, draft_.indices[id].variable)) return;
    for (const Limit* mixed : limits) {
      if (std::ranges::none_of(mixed->indices, [&](int other) { return draft_.indices[other].is_given; }))
        continue;
      Limits bare = limits;
      std::erase_if(bare, [&](const Limit* limit) {
        return !limit->is_bare() || limit->subscript->id != id || limit->access->id == mixed->access->id;
      });
      if (bare.empty()) return;
      const Limit& shortest = **std::ranges::min_element(bare, [](const Limit* a, const Limit* b) {
        return decide_lesser(a->extent, b->extent) != b->extent;
      });
      if (decide_equal(run_allowed_by(id, {mixed, &shortest}).size(), shortest.extent)) continue;
      const dsl::Span& span = draft_.span_of(mixed->access);
      fail(span,
           fmt::format("{} stays in range only if `{}` is cut to {}:{}, though {} gives it 0:{}", quote(span),
                       draft_.indices[id].name.text, run.min, run.max + 1,
                       quote(draft_.span_of(shortest.access)), shortest.extent),
           "wrap the read in `pad(..., 0)`, or shorten the range that `where` gives");
    }
  }

  [[nodiscard]] Offers target_extents() const {
    Offers offers;
    const Expr& target = draft_.statement.target;
    const dsl::Extents& shape = elaboration_.graph.tensors[target->id].shape;
    for (size_t d = 0; d < shape.size(); ++d) {
      if (target->operands[d]->kind == Kind::variable && shape[d] != kOpenExtent)
        offers.emplace_back(target->operands[d]->id, shape[d]);
    }
    return offers;
  }

  bool borrow(const Offers& offers, Extent (*choose)(const Extent&, const Extent&)) {
    std::map<int, Extent> chosen;
    for (const auto& [id, extent] : offers) {
      if (is_open(id)) chosen[id] = chosen.contains(id) ? choose(chosen.at(id), extent) : extent;
    }
    for (const auto& [id, extent] : chosen) settle(id, {0, extent - 1});
    return !chosen.empty();
  }

  /// A range follows those on which it depends, in the order of ids.
  void settle_dependent_ranges(bool ragged_too = false) {
    for (int id = 0; id < std::ssize(draft_.indices); ++id) {
      const Draft::Index& index = draft_.indices[id];
      if (index.range || !index.is_given) continue;
      const std::vector<int> behind = draft_.indices_behind({index.variable});
      const auto waits = [&](int other) {
        return is_open(other) || (draft_.indices[other].ragged && !ragged_too);
      };
      if (std::ranges::any_of(behind, waits)) continue;
      index.ragged ? settle_ragged(id)
                   : settle(id, elaboration_.solver.range_of(index.variable, draft_.domain_of(behind)));
    }
  }

  void settle(int id, IndexRange range) {
    constexpr Interval kAllowed{-kLargestExtent, kLargestExtent};
    Draft::Index& index = draft_.indices[id];
    if (!kAllowed.contains({range.min.least(), range.max.most()}))
      range = {range.min.pinned(), range.max.pinned()};
    if (!kAllowed.contains({range.min.least(), range.max.most()})) {
      fail(index.name.span, fmt::format("the range of `{}` is too large", index.name.text),
           "keep it within 2^60, with `where`");
    }
    index.range = range;
  }

  Draft& draft_;
  const Surroundings& surroundings_;
  Elaboration& elaboration_;
  std::vector<Limit> limits_;
  std::vector<Limit>
      ragged_limits_;  ///< Those with an index whose bounds come from a tensor. They limit only that.
  std::map<int, Extent> most_values_;
  Offers loose_extents_;  ///< Of the dimensions whose bare subscript an index is. Padded reads count.
};

/// The least and the greatest value of `subscript` while the indices `ids`, which are settled, are in range.
IndexRange reach_of(const Expr& subscript, const std::vector<int>& ids, const Draft& draft, Solver& solver) {
  const bool is_own = ids == subscript->variables;
  const Expr ranged = is_own && dsl::scales_by_size(subscript) ? over_a_box(subscript, draft) : nullptr;
  const std::optional<IndexRange> ends = ranged ? exact_ends_of(ranged) : std::nullopt;
  return ends ? *ends : solver.range_of(subscript, draft.domain_of(ids));
}

}  // namespace

void infer_ranges(Draft& draft, const Surroundings& surroundings, Elaboration& elaboration) {
  Inference(draft, surroundings, elaboration).run();
}

dsl::Extents written_extents(const Draft& draft, Solver& solver) {
  const std::vector<Expr>& subscripts = draft.statement.target->operands;
  const std::vector<int> all = draft.indices_behind(subscripts);
  const auto depends = [&](int id) { return !draft.indices[id].constraints.empty(); };
  const bool is_coupled = std::ranges::any_of(all, depends) && draft.is_settled(all);
  dsl::Extents extents;
  for (const Expr& subscript : subscripts) {
    const std::vector<int> own = draft.indices_behind({subscript});
    if (!is_affine(subscript) || !draft.is_settled(own) || draft.is_padded) {
      extents.push_back(kOpenExtent);
      continue;
    }
    // Where nothing is written, each dimension still has the extent that its own indices give it.
    IndexRange reach = is_coupled ? reach_of(subscript, all, draft, solver) : IndexRange{0, -1};
    if (reach == IndexRange{0, -1}) {
      reach = subscript->kind == Kind::variable ? *draft.indices[subscript->id].range
                                                : reach_of(subscript, own, draft, solver);
    }
    const bool is_empty = !decide_at_most(reach.min, reach.max) || !decide_at_most(0, reach.max);
    extents.push_back(is_empty ? 0 : decide_lesser(reach.max, kLargestExtent) + 1);
  }
  return extents;
}

}  // namespace tc::polyhedral
