#include "schedule/gpu/sweeps/computing.h"

#include <algorithm>
#include <tuple>

#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "kernel/team_walk.h"
#include "schedule/gpu/sweeps/conditions.h"
#include "schedule/gpu/sweeps/early_loads.h"
#include "schedule/gpu/sweeps/long_sums.h"
#include "schedule/gpu/sweeps/one_step.h"
#include "schedule/gpu/sweeps/staged.h"
#include "transform/numerics/rare_cases.h"
#include "transform/products/product.h"

namespace tc::schedule::sweeps {
namespace {

/// What would be a constant if the sizes were, such as the logarithm of a length, is worked out but once.
void prepare_functions_of_sizes(const TileWalk& walk) {
  std::vector<Expr> values;
  std::ignore =
      replace(joined(walk.column_values.usual_terms, walk.sweep.terms()), [&](const Expr& node) -> Expr {
        if (!node->varies || !node->variables.empty() || !dsl::is_floating(node->type) || !is_early(node))
          return nullptr;
        return values.emplace_back(node);
      });
  walk.emitter.prepare(values);
}

/// One group's work on one tile whose columns are reduced over.
class Sweeper {
 public:
  Sweeper(const Group& group, const Results& results, const Tile& tile)
      : walk_(group.walk),
        sweep_(walk_.sweep),
        layout_(walk_.layout),
        emitter_(walk_.emitter),
        results_(results),
        tile_(tile),
        crosser_(group.crosser),
        points_(walk_, tile, group.number),
        multiplier_(group, points_),
        totals_(group, points_, multiplier_.scores()),
        flags_(walk_, points_) {
    for (auto phase = layout_.phases.end() - std::ssize(sweep_.mixes); phase != layout_.phases.end(); ++phase)
      mixes_.emplace_back(emitter_, layout_.strips, phase->columns);
  }

  void run() {
    if (!mixes_.empty()) prefetch_for_results();
    prepare_rates();
    const LongSums long_sums(walk_, totals_, mixes_);
    if (layout_.overlaps) {
      sweep_beside_mixes(long_sums);
    } else {
      walk_.for_each_step(tile_, 0, [&](const Expr& step) {
        multiplier_.compute_scores(step, [&] { work_ahead(step); });
        const std::vector<Tuple> before = totals_.held();
        take_step(step);
        repair_mixes(before);
        long_sums.put_aside(step);
        if (sweep_.has_limbs()) return mix_in_series(step);
        const std::vector<Words> words = all_words();
        post(words);
        if (sweep_.crossing) crosser_->publish(true);
        mix_at_once(step, words);
      });
    }
    if (!layout_.overlaps || sweep_.crossing) multiplier_.release_resident();
    long_sums.finish();
    store_totals();
  }

 private:
  [[nodiscard]] std::vector<Words> weight_words(size_t mix) const {
    return words_of(emitter_, sweep_.mixes[mix].product, totals_.weights()[mix].values());
  }

  /// What takes `double` and is the same for a whole tile, such as a rate for each head, is worked out once.
  void prepare_rates() const {
    std::vector<Expr> rates;
    std::ignore = replace(sweep_.terms(), [&](const Expr& node) -> Expr {
      const bool is_rate = is_apply(node, Op::cast) && node->operands[0]->type == Type::float64 &&
                           is_early(node) && !uses_any(node, joined(sweep_.rows, sweep_.columns));
      return is_rate ? rates.emplace_back(node) : nullptr;
    });
    emitter_.prepare(substitute(rates, sweep_.batch, tile_.batch));
  }

  /// What needs no scores is done while their products run.
  void work_ahead(const Expr& step) {
    usual_step_ = walk_.declare_whole(step);
    load_ahead(walk_, points_, usual_step_ ? usual_step_ : step);
    emitter_.prepare({walk_.is_full_by_tables(tile_, step)});
    flags_.work_out(step);
  }

  void take_step(const Expr& step) {
    if (!results_.pair_stores.empty())
      store_step(walk_, results_, results_.pair_stores, points_, multiplier_.scores(), step);
    flags_.hand_out(points_);
    totals_.take_step(step, usual_step_, flags_);
  }

  /// Limbs hand their sums over after each step.
  void mix_in_series(const Expr& step) {
    for (size_t k = 0; k < mixes_.size(); ++k) {
      const bool hands_over = sweep_.mixes[k].product.has_limbs();
      const RegisterTile running =
          hands_over ? RegisterTile(emitter_, layout_.strips, mixes_[k].columns()) : mixes_[k];
      multiplier_.start_mix(k, step, weight_words(k), running, !hands_over);
      multiplier_.finish_mixes(k, {running});
      if (hands_over) mixes_[k].add(running.values());
    }
  }

  /// For each mix, where none has limbs.
  [[nodiscard]] std::vector<Words> all_words() const {
    std::vector<Words> words;
    for (size_t k = 0; k < mixes_.size(); ++k) words.push_back(weight_words(k).front());
    return words;
  }

  void post(const std::vector<Words>& words) const {
    if (sweep_.crossing) crosser_->post(points_, words[sweep_.crossing->mix]);
  }

  void start_mixes(const Expr& step, const std::vector<Words>& words) {
    for (size_t k = 0; k < mixes_.size(); ++k) multiplier_.start_mix(k, step, {words[k]}, mixes_[k], true);
  }

  [[nodiscard]] RegisterTile start_crossing() const {
    return crosser_->start(points_, multiplier_.resident_left(sweep_.crossing.value().product));
  }

  /// A crossing comes last, so that the other groups have time to post their weights.
  void mix_at_once(
      const Expr& step, const std::vector<Words>& words, const std::function<void()>& meanwhile = [] {}) {
    if (mixes_.empty()) return;
    start_mixes(step, words);
    meanwhile();
    if (!sweep_.crossing) return multiplier_.finish_mixes(0, mixes_);
    const RegisterTile crossed = start_crossing();
    multiplier_.finish_mixes(0, mixes_, 1);
    crosser_->collect(points_, crossed);
    crosser_->publish(false);
    crosser_->send(points_, step);
  }

  /// The tensor cores mix one step's weights while the threads weigh the next step's scores.
  void sweep_beside_mixes(const LongSums& long_sums) {
    const Expr& opening = walk_.opening_step(tile_);
    multiplier_.compute_scores(opening, [&] { work_ahead(opening); });
    take_step(opening);
    std::vector<Words> words = all_words();
    for (Words& own : words) own = emitter_.make_registers(own);
    post(words);
    if (sweep_.crossing) crosser_->publish(true);
    const Expr earlier = emitter_.make_registers({cast(Type::int32, opening)}).front();
    const auto earlier_step = [&] {
      return emitter_.declare(cast(Type::int64, earlier), {0, layout_.column_tiles - 1});
    };
    walk_.for_each_step(tile_, 1, [&](const Expr& step) {
      multiplier_.compute_scores_beside_mixes(
          step, [&] { start_mixes(step, words); }, [&] { work_ahead(step); });
      const std::vector<Tuple> before = totals_.held();
      take_step(step);
      std::optional<RegisterTile> crossed;
      const std::function<void()> start = [&] { crossed = start_crossing(); };
      multiplier_.finish_mixes_after(totals_.weights(), mixes_, sweep_.crossing ? start : nullptr);
      repair_mixes(before);
      long_sums.put_aside(step);
      for (size_t k = 0; k < words.size(); ++k) emitter_.assign(words[k], weight_words(k).front());
      if (!crossed) return;
      post(words);
      crosser_->collect(points_, *crossed);
      crosser_->publish(true);
      crosser_->send(points_, earlier_step());
      emitter_.assign({earlier}, {cast(Type::int32, step)});
    });
    if (!sweep_.crossing) multiplier_.release_resident();
    mix_at_once(earlier_step(), words, [&] { prepare_results(); });
  }

  void repair_mixes(std::vector<Tuple> before) const {
    for (size_t k = 0; k < mixes_.size(); ++k) {
      TileValues values = mixes_[k].values();
      for (int64_t r = 0; r < points_.row_count(); ++r) {
        before[r].emplace_back();
        for (Expr& total : values[r]) {
          before[r].back() = total;
          total = with_members(sweep_.mixes[k].repair, before[r], totals_.registers()[r]);
        }
      }
      mixes_[k].set(values);
    }
  }

  /// Of a gate or a residual, each lane of a quad asks for a quarter of the row.
  void prefetch_for_results() const {
    for (const Store& result : results_.stores) {
      const Variables& mixed = sweep_.mixes[sweep_.mix_of(result.value)].product.right.own;
      const Expr place = times(floor_modulo(emitter_.thread(), kQuadLanes), width_of(mixed) / kQuadLanes);
      for (const Expr& read : early_reads({result.value})) {
        for (int64_t r = 0; r < points_.row_count() && uses_any(read, mixed); ++r)
          emitter_.prefetch(flattened(points_.in_own_row({read}, r), mixed, place).front());
      }
    }
  }

  [[nodiscard]] Span span_of_mix(size_t mix) const {
    return {sweep_.mixes[mix].product.right.own, mixes_[mix].columns()};
  }

  /// A gate is worked out beside the last mix, in the registers of the scores.
  void prepare_results() const {
    for (size_t mix = 0; mix < mixes_.size(); ++mix) {
      std::vector<Expr> values;
      for (const Store& result : results_.stores) {
        if (sweep_.mix_of(result.value) == mix) values.push_back(result.value);
      }
      const Span span = points_.span_to_store(span_of_mix(mix));
      std::vector<Expr> all;
      for (const Expr& part : early_parts(points_, values, span, {})) {
        for (const std::vector<Expr>& row : points_.everywhere(part, span)) all = joined(all, row);
      }
      emitter_.prepare(all);
    }
  }

  void store_totals() {
    std::vector<Share> shares;
    for (const Tuple& totals : totals_.registers()) shares.push_back({sweep_.members, totals});
    merge_across(emitter_, {kQuadLanes}, shares);
    std::vector<Tuple> totals;
    for (const Share& share : shares) totals.push_back(share.merged);
    const auto write = [&](size_t mix, const Span& span) {
      for (const Store& result : results_.stores) {
        if (sweep_.mix_of(result.value) == mix) results_.write(emitter_, result, points_, span, totals);
      }
    };
    if (mixes_.empty()) {
      Span span = points_.span_of(integer(0));
      span.variables = sweep_.stored_column ? Variables{sweep_.stored_column} : Variables{};
      write(0, span);
    }
    const Expr symbol = dsl::make_symbol("mix", Type::float32);
    for (size_t k = 0; k < mixes_.size(); ++k) {
      for (Tuple& row : totals) row.push_back(symbol);
      write(k, points_.bind_to_store(symbol, mixes_[k], span_of_mix(k)));
    }
  }

  const TileWalk& walk_;
  const Sweep& sweep_;
  const SweepLayout& layout_;
  Emitter& emitter_;
  const Results& results_;
  const Tile& tile_;
  const Crosser* crosser_;
  Points points_;
  Multiplier multiplier_;
  Totals totals_;
  Flags flags_;
  Expr usual_step_;  ///< Of the latest step: see `TileWalk::declare_whole`.
  std::vector<RegisterTile> mixes_;
};

}  // namespace

void write_computing(const Group& group, const Results& results) {
  const Sweep& sweep = group.walk.sweep;
  prepare_functions_of_sizes(group.walk);
  group.walk.for_each_tile([&](const Tile& tile) {
    if (sweep.is_swept) return Sweeper(group, results, tile).run();
    (sweep.reduces() ? sum_over_batch : store_scores)(group, results, tile);
  });
  if (group.crosser != nullptr) group.crosser->drain();
}

}  // namespace tc::schedule::sweeps
