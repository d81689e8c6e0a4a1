#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <map>
#include <utility>

#include "dsl/algebra/floating.h"
#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "dsl/bounds.h"
#include "dsl/text.h"
#include "kernel/emitter.h"
#include "plan/cost.h"
#include "schedule/gpu/readouts/readout.h"
#include "transform/analysis/traffic.h"
#include "transform/products/product.h"

namespace tc::schedule {
namespace {

constexpr int64_t kThreads = 128;
constexpr int64_t kMostStates = 16;  ///< Of one track, in a thread's registers.

/// How many points of the last lane index a thread may have, so that the rest are a power of two within a
/// warp.
std::vector<int64_t> vectors_for(int64_t extent) {
  std::vector<int64_t> vectors;
  for (int64_t team = kWarp; team >= 1; team /= 2) {
    if (extent % team == 0 && extent / team <= kMostStates) vectors.push_back(extent / team);
  }
  return vectors;
}

/// A thread has a vector of the last lane index, the *inner* one. A block has all of that, and a run of the
/// *middle* one before it. Each step of a *batch* is written out.
struct ReadoutLayout {
  Expr inner;
  Expr middle;
  std::vector<Expr> outer;
  int64_t vector = 1;
  int64_t batch = 1;

  [[nodiscard]] int64_t team() const { return extent_of(inner).pinned() / vector; }
  [[nodiscard]] Extent runs() const { return dsl::ceil_quotient(extent_of(middle), kThreads / team()); }
  [[nodiscard]] Extent blocks() const { return count_of(outer) * runs(); }
};

bool adds_along(const Readout::Sum& sum, const Expr& index) {
  return std::ranges::count(sum.subscripts, index) == 0;
}

/// Whether several warps add to one element.
bool is_contended(const Readout::Sum& sum, const ReadoutLayout& layout) {
  return adds_along(sum, layout.middle) ||
         std::ranges::any_of(layout.outer, [&](const Expr& index) { return adds_along(sum, index); });
}

/// A contended sum has a second total for its tiny `float` terms, which are scaled up. Neither total can then
/// be subnormal. `atomic_add` would take a branch for such terms, which costs this kernel 80 registers.
constexpr double kTiny = 0x1p-101;
constexpr double kTinyScale = 0x1p48;

bool has_two_totals(const Expr& term) { return term->type == Type::float32; }

class ReadoutKernel {
 public:
  /// `targets` are where the sums go, and `marks` keep the states of the early tracks before each batch.
  ReadoutKernel(const Flow& flow, const Readout& readout, const ReadoutLayout& layout,
                std::vector<TensorId> targets, std::vector<TensorId> marks)
      : readout_(readout),
        layout_(layout),
        targets_(std::move(targets)),
        marks_(std::move(marks)),
        time_(readout.indices[readout.time]),
        batches_(dsl::ceil_quotient(extent_of(time_), layout.batch)),
        emitter_(flow, layout.blocks(), kThreads),
        middle_(emitter_.clamp(
            plus(times(floor_modulo(emitter_.block(), layout.runs()), kThreads / layout.team()),
                 floor_divide(emitter_.thread(), layout.team())),
            extent_of(layout.middle))) {}

  Part write() && {
    for (const TensorId mark : marks_) emitter_.will_write(mark);
    const auto zeros = [&](const Expr& value) {
      return emitter_.make_registers(std::vector(layout_.vector, identity(Op::add, value->type)));
    };
    for (const Readout::Track& track : readout_.tracks) carried_.push_back(zeros(track.value));
    for (const Readout::Sum& sum : readout_.sums)
      totals_.push_back(adds_along(sum, time_) ? zeros(sum.term) : Vector{});
    for_each_batch(false, [&] { go_forwards(); });
    if (!marks_.empty()) for_each_batch(true, [&] { go_backwards(); });
    for (size_t k = 0; k < totals_.size(); ++k) {
      if (!totals_[k].empty()) store_sum(k, totals_[k], integer(0));
    }
    flush();
    return std::move(emitter_).finish();
  }

 private:
  using Vector = std::vector<Expr>;
  /// Of each track, by step from the one before a batch to the one after it.
  using States = std::vector<std::map<int64_t, Vector>>;

  /// `expr` in this thread's lane with `place` in its vector, at a step that may lie past the end.
  [[nodiscard]] Expr at(const Expr& expr, const Expr& step, const Expr& place) const {
    const Expr time = readout_.direction > 0 ? step : minus(integer(range_of(time_).max), step);
    const Expr inner = plus(times(floor_modulo(emitter_.thread(), layout_.team()), layout_.vector), place);
    return substitute(
        expr, joined(layout_.outer, std::vector{layout_.middle, layout_.inner, time_}),
        joined(unflatten(floor_divide(emitter_.block(), layout_.runs()), extents_of(layout_.outer)),
               std::vector{middle_.index, inner, time}));
  }

  [[nodiscard]] Expr step_of(const Expr& batch, int64_t k) const {
    return plus(times(batch, layout_.batch), k);
  }

  [[nodiscard]] bool is_of_track(const Expr& node) const {
    return node->kind == Kind::read &&
           std::ranges::count(readout_.tracks, node->id, &Readout::Track::tensor) > 0;
  }

  /// `value` at step `k` of this batch.
  [[nodiscard]] Vector evaluate(const Expr& value, int64_t k, const States& states) const {
    Vector values;
    for (int64_t v = 0; v < layout_.vector; ++v) {
      const Expr own = replace(value, [&](const Expr& node) -> Expr {
        if (!is_of_track(node)) return nullptr;
        const auto track = std::ranges::find(readout_.tracks, node->id, &Readout::Track::tensor);
        return states[track - readout_.tracks.begin()].at(k + readout_.lead_of(node))[v];
      });
      values.push_back(at(own, step_of(any_batch_, k), integer(v)));
    }
    return substitute(replace(values, reads_, loaded_), {any_batch_}, {batch_});
  }

  void advance(bool is_late, int64_t k, States& states) {
    for (size_t t = 0; t < states.size(); ++t) {
      if (readout_.tracks[t].is_late == is_late)
        states[t][k] = emitter_.hold(evaluate(readout_.tracks[t].value, k, states));
    }
  }

  /// The loads of the next batch are in flight during `work`.
  void for_each_batch(bool is_backwards, const std::function<void()>& work) {
    std::vector<Expr> placed;
    for (const Expr& read : dsl::collect(values_of(is_backwards || marks_.empty()), Kind::read)) {
      const std::vector<Expr> parts = dsl::collect({read}, Kind::read);
      if (!dsl::uses(read, time_) ||
          std::ranges::any_of(parts, [&](const Expr& part) { return is_of_track(part); }))
        continue;
      for (int64_t point = 0; point < layout_.batch * layout_.vector; ++point)
        placed.push_back(
            at(read, step_of(any_batch_, point / layout_.vector), integer(point % layout_.vector)));
    }
    reads_ = dsl::collect(placed, Kind::read);
    const auto batch_at = [&](const Expr& turn) {
      return is_backwards ? minus(integer(batches_ - 1), turn) : turn;
    };
    loaded_ = emitter_.make_registers(substitute(reads_, {any_batch_}, {batch_at(integer(0))}));
    emitter_.loop(batches_, 1, [&](const Expr& turn) {
      const Expr next = emitter_.declare(batch_at(clamped(plus(turn, 1), batches_).index));
      const std::vector<Expr> ahead = emitter_.hold(substitute(reads_, {any_batch_}, {next}));
      batch_ = batch_at(turn);
      work();
      flush();
      emitter_.assign(loaded_, ahead);
    });
  }

  /// Stores wait for the end of a batch, so that no branch parts its steps.
  void flush() {
    emitter_.store(std::exchange(stores_, {}));
    for (const Store& store : std::exchange(additions_, {})) {
      emitter_.will_write(store.array);
      emitter_.when(store.guard, [&] {
        const ir::Address total = emitter_.address(store.array, store.offset);
        if (has_two_totals(store.value)) return emitter_.call(Primitive::fetch_add, {total, store.value});
        emitter_.call(Primitive::atomic_add, {total, store.value}, {store.value->type});
      });
    }
  }

  [[nodiscard]] std::vector<Expr> values_of(bool has_all) const {
    std::vector<Expr> values;
    for (const Readout::Track& track : readout_.tracks) {
      if (has_all || !track.is_late) values.push_back(track.value);
    }
    for (size_t k = 0; has_all && k < readout_.sums.size(); ++k) values.push_back(readout_.sums[k].term);
    return values;
  }

  [[nodiscard]] Expr mark_offset(int64_t v) const {
    return plus(
        times(dot({batch_, emitter_.block(), emitter_.thread()}, {layout_.blocks() * kThreads, kThreads, 1}),
              layout_.vector),
        v);
  }

  void go_forwards() {
    States states(carried_.size());
    auto mark = marks_.begin();
    for (size_t t = 0; t < states.size(); ++t) {
      states[t][-1] = emitter_.hold(carried_[t]);
      if (marks_.empty() || readout_.tracks[t].is_late) continue;
      for (int64_t v = 0; v < layout_.vector; ++v)
        stores_.push_back({*mark, mark_offset(v), states[t][-1][v]});
      ++mark;
    }
    for (int64_t k = 0; k < layout_.batch; ++k) {
      advance(false, k, states);
      if (marks_.empty()) add_terms(k, states);
    }
    for (size_t t = 0; t < states.size(); ++t) {
      if (!readout_.tracks[t].is_late) emitter_.assign(carried_[t], states[t][layout_.batch - 1]);
    }
  }

  void go_backwards() {
    States states(carried_.size());
    auto mark = marks_.begin();
    for (size_t t = 0; t < states.size(); ++t) {
      states[t][layout_.batch] = emitter_.hold(carried_[t]);
      if (readout_.tracks[t].is_late) continue;
      Vector loads;
      for (int64_t v = 0; v < layout_.vector; ++v) loads.push_back(emitter_.load(*mark, mark_offset(v)));
      states[t][-1] = emitter_.hold(loads);
      ++mark;
    }
    for (int64_t k = 0; k < layout_.batch; ++k) advance(false, k, states);
    for (int64_t k = layout_.batch; k-- > 0;) {
      advance(true, k, states);
      add_terms(k, states);
    }
    for (size_t t = 0; t < states.size(); ++t) emitter_.assign(carried_[t], states[t][0]);
  }

  void add_terms(int64_t k, const States& states) {
    const Expr step = step_of(batch_, k);
    for (size_t s = 0; s < totals_.size(); ++s) {
      Vector terms = evaluate(readout_.sums[s].term, k, states);
      if (totals_[s].empty()) {
        store_sum(s, terms, step);
        continue;
      }
      for (size_t v = 0; v < terms.size(); ++v)
        terms[v] = select(in_range(step, extent_of(time_)), compute(Op::add, {totals_[s][v], terms[v]}),
                          totals_[s][v]);
      emitter_.assign(totals_[s], terms);
    }
  }

  /// Adds `values` up over the lanes of a warp that differ in the bit `stride`. Of an even number, each lane
  /// keeps half, which moves its `place`. Else only one of the two is to store them.
  void add_across(int64_t stride, Vector& values, Expr& place, Expr& guard) {
    const Expr bit = floor_modulo(floor_divide(emitter_.thread(), stride), 2);
    const bool halves = values.size() % 2 == 0;
    const size_t count = halves ? values.size() / 2 : values.size();
    values = emitter_.hold(values);
    for (size_t v = 0; v < count; ++v) {
      const Expr& other = values[halves ? v + count : v];
      const Expr got = emitter_.call(other->type, Primitive::shuffle_xor,
                                     {select(in_range(bit, 1), other, values[v]), integer(stride)});
      values[v] = compute(Op::add, {select(in_range(bit, 1), values[v], other), got});
    }
    values.resize(count);
    if (halves) place = plus(place, times(bit, static_cast<int64_t>(count)));
    if (!halves) guard = all_of({guard, in_range(bit, 1)});
  }

  void store_sum(size_t s, Vector values, const Expr& step) {
    const Readout::Sum& sum = readout_.sums[s];
    Expr place = integer(0);
    Expr guard = in_range(step, extent_of(time_));
    if (adds_along(sum, layout_.inner)) {
      values = {fold(Op::add, values)};
      for (int64_t stride = 1; stride < layout_.team(); stride *= 2) add_across(stride, values, place, guard);
    }
    if (adds_along(sum, layout_.middle)) {
      for (Expr& value : values) value = masked(Op::add, value, middle_.is_valid);
      for (int64_t stride = layout_.team(); stride < kWarp; stride *= 2)
        add_across(stride, values, place, guard);
    } else {
      guard = all_of({guard, middle_.is_valid});
    }
    values = emitter_.hold(values);
    for (int64_t v = 0; v < std::ssize(values); ++v) {
      const auto here = [&](const Expr& expr) { return at(expr, step, plus(place, v)); };
      const auto offset = [&](const std::vector<Expr>& total) {
        return here(emitter_.offset_of(targets_[s], joined(total, sum.subscripts)));
      };
      const Expr& value = values[v];
      if (!is_contended(sum, layout_)) {
        stores_.push_back({targets_[s], offset({}), with_members(here(sum.result), {value}, {}), guard});
      } else if (has_two_totals(value)) {
        const Expr is_tiny = compute(Op::less, {compute(Op::abs, {value}), real(value->type, kTiny)});
        const Expr scaled = compute(Op::multiply, {value, real(value->type, kTinyScale)});
        additions_.push_back({targets_[s], select(is_tiny, offset({integer(1)}), offset({integer(0)})),
                              select(is_tiny, scaled, value), guard});
      } else {
        additions_.push_back({targets_[s], offset({integer(0)}), value, guard});
      }
    }
  }

  const Readout& readout_;
  const ReadoutLayout& layout_;
  std::vector<TensorId> targets_;
  std::vector<TensorId> marks_;
  Expr time_;
  Extent batches_;
  Emitter emitter_;
  Position middle_;
  Expr any_batch_ = emitter_.placeholder(batches_);
  Expr batch_;
  std::vector<Expr> reads_;   ///< Those of `any_batch_` that are loaded ahead.
  std::vector<Expr> loaded_;  ///< Their registers.
  std::vector<Store> stores_;
  std::vector<Store> additions_;
  std::vector<Vector> carried_;  ///< Per track, registers for the state that the last batch has left.
  std::vector<Vector> totals_;   ///< Per sum that runs along the time, its registers.
};

ReadoutLayout choose_layout(Context& context, const Readout& readout, bool has_late) {
  const TensorId tensor = readout.tracks.front().tensor;
  ReadoutLayout layout{.outer = readout.lanes()};
  for (Expr* index : {&layout.inner, &layout.middle}) {
    *index = layout.outer.back();
    layout.outer.pop_back();
  }
  const std::vector<int64_t> vectors = vectors_for(extent_of(layout.inner).pinned());
  // Shorter vectors leave registers for longer batches, and so for fewer marks.
  const auto enough = std::ranges::lower_bound(vectors, has_late ? 2 : 4);
  layout.vector = context.pick(tensor, "states", enough != vectors.end() ? *enough : vectors.back(), vectors);
  const int64_t most = std::min(power_below((has_late ? 1 : 2) * kMostStates / layout.vector),
                                power_above(extent_of(readout.indices[readout.time]).typical()));
  layout.batch =
      context.pick(tensor, "batch", std::max<int64_t>(1, std::ssize(readout.tracks) > 2 ? most / 2 : most),
                   powers_of_two(1, 2 * most));
  return layout;
}

}  // namespace

bool has_readout_layout(int64_t extent) { return !vectors_for(extent).empty(); }

Parts map_readout(Context& context, const Readout& readout) {
  const bool has_late = std::ranges::any_of(readout.tracks, &Readout::Track::is_late);
  const ReadoutLayout layout = choose_layout(context, readout, has_late);
  const Extent batches = dsl::ceil_quotient(extent_of(readout.indices[readout.time]), layout.batch);
  std::vector<TensorId> marks;
  for (const Readout::Track& track : readout.tracks) {
    if (has_late && !track.is_late)
      marks.push_back(context.derive_temporary(track.tensor, "marks", track.value->type,
                                               {batches, layout.blocks(), kThreads, layout.vector}));
  }
  Parts parts;
  std::vector<TensorId> targets;
  for (const Readout::Sum& sum : readout.sums) {
    const Extents shape =
        joined(Extents{has_two_totals(sum.term) ? 2 : 1}, context.flow.tensors[sum.tensor].shape);
    const bool is_added = is_contended(sum, layout);
    targets.push_back(is_added ? context.derive_temporary(sum.tensor, "sums", sum.term->type, shape)
                               : sum.tensor);
    if (is_added)
      parts = joined(std::move(parts), map_stage(context, {targets.back(), element_variables(shape),
                                                           identity(Op::add, sum.term->type)}));
  }
  Part& part = parts.emplace_back(ReadoutKernel(context.flow, readout, layout, targets, marks).write());
  const auto name = [&](const auto& one) { return context.name_of(one.tensor); };
  part.description =
      fmt::format("{}: read out from {}, with {} states per thread{}", dsl::join(readout.sums, ", ", name),
                  dsl::join(readout.tracks, ", ", name), layout.vector,
                  has_late ? fmt::format(", kept every {} steps", layout.batch) : "");
  std::vector<Expr> values;
  for (const Readout::Track& track : readout.tracks) values.push_back(track.value);
  for (const Readout::Sum& sum : readout.sums) values.push_back(sum.term);
  part.estimate_us = instructions_us(
      context.target, points_of(readout.indices) * instruction_estimate(values) * (has_late ? 2 : 1));
  part.scopes = {context.scope_of(readout.tracks.front().tensor)};
  for (size_t k = 0; k < targets.size(); ++k) {
    if (targets[k] == readout.sums[k].tensor) continue;
    const Readout::Sum& sum = readout.sums[k];
    const std::vector<Expr> elements = element_variables(context.flow.tensors[sum.tensor].shape);
    Variables used;
    std::vector<Expr> places;
    for (size_t d = 0; d < elements.size(); ++d) {
      if (sum.subscripts[d]->kind != Kind::variable) continue;
      used.push_back(sum.subscripts[d]);
      places.push_back(elements[d]);
    }
    const auto part_of_total = [&](int64_t number) {
      return simplify(read_of(context.flow, targets[k], joined(std::vector{integer(number)}, elements)));
    };
    Expr total = part_of_total(0);
    if (has_two_totals(total))
      total = compute(Op::fma, {part_of_total(1), real(total->type, 1 / kTinyScale), total});
    const Expr value = with_members(substitute(sum.result, used, places), {total}, {});
    parts = joined(std::move(parts), map_stage(context, {sum.tensor, elements, value}));
  }
  return parts;
}

}  // namespace tc::schedule
