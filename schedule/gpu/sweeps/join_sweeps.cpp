#include "schedule/gpu/sweeps/join_sweeps.h"

#include <algorithm>
#include <functional>

#include "schedule/gpu/sweeps/joining.h"
#include "schedule/gpu/sweeps/sweep_layout.h"
#include "transform/analysis/readers.h"

namespace tc::schedule::sweeps {
namespace {

class Matcher {
 public:
  using Join = std::function<std::optional<Sweep>(const Sweep& host, const Sweep& guest)>;

  Matcher(Context& context, std::map<TensorId, Sweep>& sweeps, const std::set<TensorId>& needed)
      : context_(context), stages_(context.flow.stages), sweeps_(sweeps), needed_(needed) {}

  /// A union is taken if its estimate is at most `slack` times that of its parts.
  void join_all(const Join& join, const char* knob, double slack = 1) {
    for (auto guest = sweeps_.begin(); guest != sweeps_.end();) {
      const bool has_joined = std::ranges::any_of(sweeps_, [&](auto& host) {
        return host.first != guest->first && try_to_join(host.second, guest->second, join, knob, slack);
      });
      guest = has_joined ? sweeps_.erase(guest) : std::next(guest);
    }
  }

  [[nodiscard]] std::map<TensorId, TensorId> hosts() const {
    std::map<TensorId, TensorId> all;
    for (const auto& [first, sweep] : sweeps_) {
      for (const TensorId tensor : sweep.tensors()) all[tensor] = first;
    }
    return all;
  }

 private:
  [[nodiscard]] std::vector<Stage>::iterator find(TensorId tensor) const {
    return std::ranges::find(stages_, tensor, &Stage::tensor);
  }

  /// Other forms may overwrite what an earlier stage has read.
  static bool is_plain(const Stage& stage) { return !std::holds_alternative<Scatter>(stage.form); }

  /// Whether no stage from that of `early` to that of `late` needs the first.
  [[nodiscard]] bool can_wait(TensorId early, TensorId late) const {
    return std::none_of(find(early), find(late) + 1, [&](const Stage& stage) {
      const bool counts = stage.tensor == kNoTensor || context_.flow.tensors[stage.tensor].slot ||
                          needed_.contains(stage.tensor);
      return !is_plain(stage) || (counts && !reads_of(stage, early).empty());
    });
  }

  /// Whether the stage of `late` needs none from that of `early` on.
  [[nodiscard]] bool can_hurry(TensorId late, TensorId early) const {
    const std::set<TensorId> sources = tensors_read(*find(late));
    return std::none_of(find(early), find(late), [&](const Stage& stage) {
      return !is_plain(stage) || sources.contains(stage.tensor);
    });
  }

  /// Where the stages of two sweeps can meet: at the later ones, or else at the earlier. Gives the first
  /// there.
  [[nodiscard]] std::optional<TensorId> meeting_place(std::vector<TensorId> early,
                                                      std::vector<TensorId> late) const {
    if (find(late.front()) < find(early.front())) std::swap(early, late);
    if (std::ranges::all_of(early, [&](TensorId tensor) { return can_wait(tensor, late.back()); }))
      return late.front();
    if (std::ranges::all_of(late, [&](TensorId tensor) { return can_hurry(tensor, early.front()); }))
      return early.front();
    return std::nullopt;
  }

  [[nodiscard]] double time_of(const Sweep& sweep) const {
    return best_layout(sweep, context_.target)->estimate_us;
  }

  bool try_to_join(Sweep& host, const Sweep& guest, const Join& join, const char* knob, double slack) {
    std::optional<Sweep> both = join(host, guest);
    const std::optional<TensorId> place =
        both ? meeting_place(host.tensors(), guest.tensors()) : std::nullopt;
    if (!place) return false;
    const OrDeclined<SweepLayout> layout = best_layout(*both, context_.target);
    if (!layout || !context_.pick_flag(guest.outputs.front().tensor, knob,
                                       layout->estimate_us <= slack * (time_of(host) + time_of(guest))))
      return false;
    host = std::move(*both);
    const std::vector<TensorId> tensors = host.tensors();
    std::vector<Stage> moved;
    for (const TensorId tensor : tensors) moved.push_back(*find(tensor));
    const auto is_moved = [&](const Stage& stage) { return std::ranges::count(tensors, stage.tensor) > 0; };
    const auto position = std::count_if(stages_.begin(), find(*place), std::not_fn(is_moved));
    std::erase_if(stages_, is_moved);
    stages_.insert(stages_.begin() + position, moved.begin(), moved.end());
    return true;
  }

  Context& context_;
  std::vector<Stage>& stages_;
  std::map<TensorId, Sweep>& sweeps_;
  const std::set<TensorId>& needed_;
};

}  // namespace

std::map<TensorId, TensorId> join_sweeps(Context& context, std::map<TensorId, Sweep>& sweeps,
                                         const std::set<TensorId>& needed) {
  Matcher matcher(context, sweeps, needed);
  // Near a tie the union wins, since only it can share its weights with a crossing as well.
  constexpr double kSlack = 1.15;
  matcher.join_all(with_guest, "join", kSlack);
  matcher.join_all(std::bind_front(with_pair_output, std::cref(context.flow)), "ride");
  matcher.join_all(with_crossing, "cross");
  return matcher.hosts();
}

}  // namespace tc::schedule::sweeps
