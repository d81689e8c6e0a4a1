#include "polyhedral/mapping/recurrence/chain.h"

#include <fmt/core.h>

#include <algorithm>

#include "dsl/bounds.h"
#include "polyhedral/algebra/linear.h"
#include "polyhedral/algebra/rewrite.h"
#include "polyhedral/algebra/simplify.h"
#include "polyhedral/cost/traffic.h"

namespace tc::polyhedral {
namespace {

using dsl::ceil_quotient;

struct ChainLayout {
  int64_t threads = 128;
  int64_t vector = 1;  ///< Neighbouring lanes per thread. Divides the lanes.
  int64_t batch = 1;   ///< Steps whose loads are in flight together.
};

ChainLayout choose_layout(Context& context, const Chain& chain, const std::vector<Expr>& reads) {
  // Memory runs at full speed with about this much in flight.
  const int64_t wanted_bytes = int64_t{40'000} * context.target.multiprocessors;
  const int64_t busy_threads = int64_t{256} * context.target.multiprocessors;
  constexpr int64_t kMostHeldLoads = 64;
  constexpr double kMostInstructions = 2048;
  const int64_t element_bytes = dsl::size_in_bytes(context.flow.tensors[chain.tensor].type);
  int64_t step_bytes = 0;
  for (const Expr& read : reads) step_bytes += dsl::size_in_bytes(context.flow.tensors[read->id].type);

  ChainLayout layout;
  const int64_t widest = std::min(16 / element_bytes, chain.lane_run & -chain.lane_run);
  layout.vector =
      context.pick(chain.tensor, "vector", std::min(widest, power_below(chain.lanes() / busy_threads)),
                   powers_of_two(1, widest));
  const int64_t per_multiprocessor = chain.lanes() / layout.vector / context.target.multiprocessors;
  layout.threads =
      context.pick(chain.tensor, "threads", std::clamp<int64_t>(power_below(per_multiprocessor / 2), 32, 128),
                   powers_of_two(32, 256));

  const int64_t words = std::max<int64_t>(1, std::ssize(reads) * dsl::size_in_bytes(chain.value->type) / 4);
  const auto affordable = static_cast<int64_t>(kMostInstructions / (1 + instruction_estimate({chain.value})));
  const int64_t deepest = std::min(power_below(std::min(kMostHeldLoads / words, affordable) / layout.vector),
                                   power_above(chain.steps()));
  // A thread that walks along memory should take whole cache lines.
  const int64_t least = chain.runs_along_memory ? 128 / element_bytes : 4;
  const int64_t enough = power_above(wanted_bytes / std::max<int64_t>(1, step_bytes * chain.lanes()));
  layout.batch = context.pick(chain.tensor, "batch", std::min(deepest, std::max(least, enough)),
                              powers_of_two(1, deepest));
  return layout;
}

class ChainKernel {
 public:
  ChainKernel(const Flow& flow, const Chain& chain, const ChainLayout& layout, std::vector<Expr> reads)
      : chain_(chain),
        layout_(layout),
        reads_(std::move(reads)),
        emitter_(flow, ceil_quotient(chain.lanes() / layout.vector, layout.threads),
                 static_cast<int>(layout.threads)) {
    // The value as a function of what is held in registers.
    for (const Expr& read : reads_)
      inputs_.push_back(dsl::make_symbol(fmt::format("input{}", inputs_.size()), read->type));
    value_ = with_values(chain.value, reads_, inputs_);
    inputs_.insert(inputs_.end(), chain.history.begin(), chain.history.end());
  }

  Part write(const Expr& is_wanted) && {
    const int64_t count = chain_.lanes() / layout_.vector;
    const Expr position = plus(times(emitter_.block(), layout_.threads), emitter_.thread());
    emitter_.when(in_range(position, count), [&] {
      const Expr first = times(emitter_.declare(position, {0, count - 1}), layout_.vector);
      std::vector<Expr> wanted;
      for (int64_t v = 0; v < layout_.vector; ++v) {
        lanes_.push_back(plus(first, v));
        wanted.push_back(substitute(is_wanted, {chain_.lane}, {lanes_.back()}));
      }
      emitter_.when(fold(Op::logical_or, wanted), [&] { walk(); });
    });
    return std::move(emitter_).finish();
  }

 private:
  /// By step, then lane, then read.
  [[nodiscard]] std::vector<Expr> reads_of_batch(const Expr& batch) const {
    std::vector<Expr> loads;
    for (int64_t k = 0; k < layout_.batch; ++k) {
      for (const Expr& lane : lanes_) {
        for (const Expr& read : reads_)
          loads.push_back(chain_.at(read, plus(times(batch, layout_.batch), k), lane));
      }
    }
    return loads;
  }

  /// Gives the history after the batch. Both are by lane, then age.
  std::vector<Expr> run_batch(const Expr& batch, const std::vector<Expr>& loaded, std::vector<Expr> history) {
    const auto window = std::ssize(chain_.history);
    std::vector<Store> stores;
    auto input = loaded.begin();
    for (int64_t k = 0; k < layout_.batch; ++k) {
      const Expr step = plus(times(batch, layout_.batch), k);
      auto own = history.begin();
      for (const Expr& lane : lanes_) {
        std::vector<Expr> values(input, input + std::ssize(reads_));
        values.insert(values.end(), own, own + window);
        const Expr result =
            emitter_.hold({with_values(chain_.at(value_, step, lane), inputs_, values)}).front();
        stores.push_back(chain_.store_at(step, lane, result, dsl::make_boolean(true)));
        std::shift_right(own, own + window, 1);
        *own = result;
        input += std::ssize(reads_);
        own += window;
      }
    }
    emitter_.store(stores);
    return history;
  }

  void walk() {
    const int64_t batches = ceil_quotient(chain_.steps(), layout_.batch);
    const std::vector<Expr> history = emitter_.make_registers(
        std::vector(lanes_.size() * chain_.history.size(), cast(value_->type, integer(0))));
    const std::vector<Expr> loaded = emitter_.make_registers(reads_of_batch(integer(0)));
    emitter_.loop(batches, 1, [&](const Expr& batch) {
      const std::vector<Expr> ahead =
          emitter_.hold(reads_of_batch(compute(Op::min, {plus(batch, 1), integer(batches - 1)})));
      emitter_.assign(history, run_batch(batch, loaded, history));
      emitter_.assign(loaded, ahead);
    });
  }

  const Chain& chain_;
  ChainLayout layout_;
  std::vector<Expr> reads_;
  Emitter emitter_;
  std::vector<Expr> inputs_;  ///< Symbols for the reads, then the history.
  Expr value_;
  std::vector<Expr> lanes_;
};

}  // namespace

Expr Chain::at(const Expr& expr, const Expr& one_step, const Expr& one_lane) const {
  return substitute(expr, {step, lane}, {one_step, one_lane});
}

Store Chain::store_at(const Expr& one_step, const Expr& one_lane, const Expr& result,
                      const Expr& guard) const {
  return {tensor, at(offset, one_step, one_lane), result,
          all_of({guard, in_range(one_step, steps()), at(is_point, one_step, one_lane)})};
}

std::optional<Chain> as_chain(const Flow& flow, const Timeline& timeline) {
  constexpr int64_t kLongestHistory = 16;
  if (timeline.times.size() > 1) return std::nullopt;
  const Stage& stage = timeline.stage;
  const auto symbol = [&](int64_t age) {
    return dsl::make_symbol(fmt::format("history{}", age), stage.value->type);
  };
  Chain chain{.tensor = stage.tensor, .step = timeline.times.front(), .history = {symbol(1)}};
  std::vector<Expr> reads;
  std::vector<Expr> states;
  for (const Timeline::OwnRead& own : timeline.own_reads) {
    if (std::ranges::count(own.keeps_lane, false) > 0 || own.distance.size() > 1 ||
        own.distance.max > kLongestHistory)
      return std::nullopt;
    while (std::ssize(chain.history) < own.distance.max)
      chain.history.push_back(symbol(std::ssize(chain.history) + 1));
    reads.push_back(own.read);
    states.push_back(symbol(own.distance.max));
  }

  const Access written = access_of(flow, stage.tensor, timeline.element);
  const std::vector<Expr> lanes = in_memory_order(written, timeline.lanes);
  chain.lane = dsl::make_variable(static_cast<int>(1 + lanes.size()), {0, count_of(lanes) - 1});
  chain.runs_along_memory =
      lanes.empty() || stride_along(written, chain.step) < stride_along(written, lanes.back());
  if (!lanes.empty() && stride_along(written, lanes.back()) == 1)
    chain.lane_run = lanes.back()->bounds.size();
  const std::vector<Expr> flat = substitute(
      {timeline.at_point(with_values(stage.value, reads, states)), written.offset, timeline.is_point}, lanes,
      unflatten(chain.lane, extents_of(lanes)));
  chain.value = flat[0];
  chain.offset = flat[1];
  chain.is_point = flat[2];
  return chain;
}

Part map_chain(Context& context, const Chain& chain, const Expr& is_wanted) {
  const std::vector<Expr> reads = early_reads(chain.value, chain.step, chain.tensor);
  const ChainLayout layout = is_true(is_wanted) ? choose_layout(context, chain, reads) : ChainLayout{};
  Part part = ChainKernel(context.flow, chain, layout, reads).write(is_wanted);
  part.description = fmt::format("{}: a chain per thread, {} lanes each, with loads {} steps ahead",
                                 context.name_of(chain.tensor), layout.vector, layout.batch);
  part.scopes = {context.scope_of(chain.tensor)};
  return part;
}

}  // namespace tc::polyhedral
