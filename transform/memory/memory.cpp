#include "transform/memory/memory.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numeric>
#include <optional>
#include <span>
#include <tuple>

#include "dsl/algebra/floating.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "dsl/assumptions.h"
#include "transform/analysis/readers.h"
#include "transform/analysis/traffic.h"
#include "transform/memory/chunks.h"
#include "transform/numerics/one_value.h"

namespace tc::transform {
namespace {

/// The most memory that the flow's temporaries take at one time.
double peak_bytes(const Flow& flow, const std::set<TensorId>& on_chip) {
  const std::vector<std::set<size_t>> readers = readers_of(flow);
  std::vector<double> changes(flow.stages.size() + 1);
  // A stage that stays on chip runs, and needs what it reads, until its last reader has run.
  std::vector<size_t> ends(flow.stages.size());
  for (size_t position = flow.stages.size(); position-- > 0;) {
    const TensorId id = flow.stages[position].tensor;
    ends[position] = position;
    if (id == kNoTensor || flow.tensors[id].slot || readers[id].empty()) continue;
    const size_t end = ends[std::ranges::max(readers[id], {}, [&](size_t reader) { return ends[reader]; })];
    if (on_chip.contains(id)) {
      ends[position] = end;
    } else {
      changes[position] += bytes_of(flow.tensors[id]);
      changes[end + 1] -= bytes_of(flow.tensors[id]);
    }
  }
  std::partial_sum(changes.begin(), changes.end(), changes.begin());
  return std::ranges::max(changes);
}

double stored_bytes(Context trial, const Fuse& fuse) {
  const std::set<TensorId> on_chip = fuse(trial);
  return peak_bytes(trial.flow, on_chip);
}

/// Of the largest temporary that fusion leaves in memory.
Extent most_stored_elements(Context trial, const Fuse& fuse) {
  const std::set<TensorId> on_chip = fuse(trial);
  Tensor largest;
  for (const Stage& stage : trial.flow.stages) {
    if (stage.tensor == kNoTensor || on_chip.contains(stage.tensor)) continue;
    const Tensor& tensor = trial.flow.tensors[stage.tensor];
    if (!tensor.slot && bytes_of(tensor) > bytes_of(largest)) largest = tensor;
  }
  return count_of_elements(largest.shape);
}

/// Gives a stage of its own to each small part of a stage that draws on a large temporary: a reduction, which
/// can then accumulate, or a few elements, which can then be taken while the temporary is at hand.
void separate_summaries(Context& context, double large_bytes) {
  Flow& flow = context.flow;
  const auto is_large = [&](const Expr& read) {
    return !flow.tensors[read->id].slot && bytes_of(flow.tensors[read->id]) > large_bytes;
  };
  std::vector<Stage> stages;
  for (Stage stage : flow.stages) {
    int count = 0;
    const auto separate = [&](const std::vector<Expr>& parts) {
      for (const Expr& part : parts) {
        const std::vector<Expr> used = used_by(part, dsl::collect({part}, Kind::variable));
        const bool is_alone = part == stage.value && flow.tensors[stage.tensor].type == part->type;
        if (is_alone || points_of(used) * dsl::size_in_bytes(part->type) > large_bytes ||
            std::ranges::any_of(used, [](const Expr& variable) { return range_of(variable).min != 0; }) ||
            std::ranges::none_of(dsl::collect({part}, Kind::read), is_large))
          continue;
        const TensorId summary = context.derive_temporary(stage.tensor, "part" + std::to_string(count++),
                                                          part->type, extents_of(used));
        const std::vector<Expr> own = element_variables(extents_of(used));
        stages.push_back({summary, own, substitute(part, used, own)});
        stage.value = replace({stage.value}, {part}, {read_of(flow, summary, used)}).front();
      }
    };
    if (is_map(stage)) separate(dsl::collect({stage.value}, Kind::read));
    if (is_map(stage)) separate(free_reductions({stage.value}));
    stages.push_back(std::move(stage));
  }
  flow.stages = std::move(stages);
}

/// A long chunk whose rows would not be whole vectors leaves its odd end to the last, shorter one.
Extent in_whole_vectors(const ChunkLoop& loop) {
  constexpr int64_t kVector = 8;
  constexpr int64_t kTile = 128;
  const bool stays =
      loop.size == loop.extent || loop.size.typical() < 16 * kTile || loop.size.is_multiple_of(kVector);
  return stays ? loop.size : floor_quotient(loop.size, kTile) * kTile;
}

/// The points that whole chunks leave to a last one. If that varies, they always leave some.
Extent rest_of(const ChunkLoop& loop) {
  if (exact_quotient(loop.extent, loop.size)) return 0;
  const Extent rest = floor_remainder(loop.extent, loop.size);
  return rest.varies() ? floor_remainder(loop.extent - 1, loop.size) + 1 : rest;
}

/// Turns the sections of a flow into flows of their own.
class Sequencer {
 public:
  Sequencer(Context context, std::vector<Section> sections, const Fuse& fuse, double budget,
            std::span<const ChunkLoop> copy_loops)
      : whole_(std::move(context)), sections_(std::move(sections)), fuse_(fuse), budget_(budget) {
    for (const Section& section : sections_) {
      for (const size_t position : section.stages) ++copies_[position];
    }
    carry_temporaries();
    for (auto& [position, count] : copies_) {
      Stage& stage = whole_.flow.stages[position];
      if (is_copied_sum(whole_.flow, stage)) {
        ++count;
      } else if (count > 1) {
        stage.value = settled(stage.value, kShortReduction, whole_.target.is_strict);
      }
    }
    std::vector<std::vector<ChunkLoop>> loops;
    for (Section& section : sections_) loops.push_back(choose_loops(section));
    align_copies(loops, copy_loops);
    for (size_t k = 0; k < sections_.size(); ++k) add(sections_[k], loops[k]);
  }

  [[nodiscard]] double bytes() const {
    return static_cast<double>(result_.carried.total_bytes.typical()) + peak_bytes_;
  }
  [[nodiscard]] Sequence take() && { return std::move(result_); }

 private:
  [[nodiscard]] bool adds_up(const Section& section, size_t position) const {
    return std::ranges::any_of(section.cuts, [&](const Cut& cut) {
      return cut.axes.contains(position) && accumulates(whole_.flow.stages[position], cut.axes.at(position));
    });
  }

  void add_histories(std::vector<Lifetime>& lifetimes) {
    for (int number = 0; number < std::ssize(sections_); ++number) {
      for (Cut& cut : sections_[number].cuts) {
        for (const auto& [position, axis] : cut.axes) {
          const Stage& stage = whole_.flow.stages[position];
          const int64_t history = history_along(stage, axis).value_or(0);
          if (history == 0) continue;
          Extents shape = whole_.flow.tensors[stage.tensor].shape;
          shape[axis.variable->id] = history;
          cut.histories[position] =
              whole_.derive_temporary(stage.tensor, "history", stage.value->type, shape);
          lifetimes.push_back({cut.histories[position], number, number});
        }
      }
    }
  }

  /// Gives a slot to each temporary that outlives a chunk.
  void carry_temporaries() {
    Flow& flow = whole_.flow;
    std::map<TensorId, int> written_in;
    std::map<TensorId, int> last_read_in;
    for (int number = 0; number < std::ssize(sections_); ++number) {
      for (const size_t position : sections_[number].stages) {
        const Stage& stage = flow.stages[position];
        for (const TensorId tensor : tensors_read(stage)) {
          if (tensor != stage.tensor && written_in.contains(tensor) && written_in.at(tensor) != number)
            last_read_in[tensor] = number;
        }
        if (stage.tensor != kNoTensor && !flow.tensors[stage.tensor].slot) written_in[stage.tensor] = number;
      }
    }
    std::vector<Lifetime> lifetimes;
    for (const auto& [tensor, last] : last_read_in)
      lifetimes.push_back({tensor, written_in.at(tensor), last});
    // Another section cannot see that a value has only 16 bits, unless its type says so.
    for (const Stage& stage : flow.stages) {
      if (last_read_in.contains(stage.tensor) && std::holds_alternative<Map>(stage.form) &&
          has_free_type(flow, stage.tensor))
        flow.tensors[stage.tensor].type = rounding_of(stage.value).value_or(flow.tensors[stage.tensor].type);
    }
    add_histories(lifetimes);
    std::ranges::stable_sort(lifetimes, {}, &Lifetime::first);
    Scratch& carried = result_.carried;
    place_lifetimes(flow, lifetimes, carried);
    for (const auto& [tensor, offset] : carried.offset_bytes)
      flow.tensors[tensor].slot = whole_.add_inner_slot({Operand::Space::temporary, 0, offset});
  }

  /// Sets the tensors that `section` accumulates to their starting values.
  void add_starts(const Section& section) {
    Context context = whole_;
    context.flow.stages.clear();
    for (const size_t position : section.stages) {
      const Stage& stage = whole_.flow.stages[position];
      if (!adds_up(section, position) || (is_map(stage) && stage.value->kind == Kind::read)) continue;
      const Tensor& tensor = whole_.flow.tensors[stage.tensor];
      const auto* scatter = std::get_if<Scatter>(&stage.form);
      const Expr start = scatter != nullptr ? scatter->initial : identity(stage.value->op, stage.value->type);
      if (start->kind == Kind::read && whole_.flow.tensors[start->id].slot == tensor.slot) continue;
      context.flow.stages.push_back({stage.tensor, element_variables(tensor.shape), start});
      context.enter_phase(stage.tensor, "start");
    }
    if (!context.flow.stages.empty()) result_.sections.push_back(std::move(context));
  }

  /// Whether running a chunk twice would change a result.
  [[nodiscard]] bool adds_to_memory(const Section& section) const {
    return std::ranges::any_of(section.stages, [&](size_t position) {
      const TensorId tensor = whole_.flow.stages[position].tensor;
      if (adds_up(section, position)) return true;
      if (tensor == kNoTensor) return false;
      const std::optional<int>& slot = whole_.flow.tensors[tensor].slot;
      return (slot && std::ranges::count(whole_.flow.tensors, slot, &Tensor::slot) > 1);
    });
  }

  /// The loops that make a chunk about `share` of the whole, as even as the cuts allow.
  [[nodiscard]] static std::vector<ChunkLoop> loops_for(const std::vector<Cut>& cuts, double share) {
    double points = share;
    for (const Cut& cut : cuts) points *= static_cast<double>(cut.extent.typical());
    std::vector<ChunkLoop> loops;
    for (const Cut& cut : cuts) {
      const double side = std::pow(points, 1.0 / static_cast<double>(cuts.size() - loops.size()));
      const int64_t extent = cut.extent.typical();
      const int64_t size =
          chunk_size_near(std::clamp<int64_t>(static_cast<int64_t>(side), 1, extent), extent);
      loops.push_back({cut.extent, size < extent ? size : cut.extent});
      points /= static_cast<double>(size);
    }
    return loops;
  }

  /// A long sum that several sections compute is stored and mapped alike in each, so that it has the same
  /// bits.
  [[nodiscard]] Context context_for(const Section& section, const std::vector<ChunkLoop>& loops) const {
    Context context = whole_;
    context.flow.stages.clear();
    for (const size_t position : section.stages) {
      const Stage& stage = context.flow.stages.emplace_back(whole_.flow.stages[position]);
      if (copies_.at(position) == 1) continue;
      if (!long_reductions(stage).empty()) {
        context.flow.tensors[stage.tensor].must_be_stored = true;
      } else {
        context.enter_phase(stage.tensor, "copy" + std::to_string(&section - sections_.data()));
      }
    }
    const std::vector<size_t> positions(section.stages.begin(), section.stages.end());
    for (size_t k = 0; k < loops.size(); ++k) {
      if (loops[k].size != section.cuts[k].extent) apply_cut(context, positions, section.cuts[k], loops[k]);
    }
    // Not before the cuts, which go by the reads as they were when the sections were chosen.
    for (size_t k = 0; k < positions.size(); ++k) {
      Stage& stage = context.flow.stages[k];
      if (copies_.at(positions[k]) > 1 && long_reductions(stage).empty())
        stage.value = with_sums_written_out(stage.value);
    }
    return context;
  }

  [[nodiscard]] bool copies_long_sum(const Section& section) const {
    return std::ranges::any_of(section.stages, [&](size_t position) {
      return copies_.at(position) > 1 && !long_reductions(whole_.flow.stages[position]).empty();
    });
  }

  /// Whether the last chunk must be a shorter one, rather than overlap the one before.
  [[nodiscard]] bool must_divide(const Section& section) const {
    return adds_to_memory(section) || (!section.cuts.empty() && !section.cuts.front().histories.empty()) ||
           copies_long_sum(section);
  }

  [[nodiscard]] int64_t longest_history(const Cut& cut) const {
    int64_t longest = 0;
    for (const auto& [position, history] : cut.histories)
      longest =
          std::max(longest, whole_.flow.tensors[history].shape[cut.axes.at(position).variable->id].most());
    return longest;
  }

  /// What does not shrink with the chunk makes the first guess too large. No loops if they would save little.
  [[nodiscard]] std::vector<ChunkLoop> choose_loops(Section& section) {
    if (must_divide(section) && section.cuts.size() > 1) section.cuts.pop_back();
    std::ranges::stable_sort(section.cuts, {}, [](const Cut& cut) { return cut.extent.typical(); });
    std::vector<ChunkLoop> best;
    double bytes = stored_bytes(context_for(section, {}), fuse_);
    double least = 0.75 * bytes;
    for (double share = budget_ / bytes; bytes > budget_ && !section.cuts.empty();) {
      std::vector<ChunkLoop> loops = loops_for(section.cuts, share);
      if (must_divide(section)) loops.front().size = in_whole_vectors(loops.front());
      if (longest_history(section.cuts.front()) > loops.front().size.typical()) break;
      const double trial = stored_bytes(context_for(section, loops), fuse_);
      if (trial > budget_ && trial > 0.95 * least) break;
      best = loops;
      bytes = least = trial;
      share *= 0.8 * budget_ / trial;
    }
    if (best.size() == 1 && best.front().size == 1 && section.inner_cut) cut_again(section, best, bytes);
    peak_bytes_ = std::max(peak_bytes_, bytes);
    if (!best.empty() && std::ranges::any_of(whole_.flow.tensors, dsl::varies, &Tensor::shape))
      adapt_to_sizes(best, most_stored_elements(context_for(section, {}), fuse_),
                     longest_history(section.cuts.front()), must_divide(section));
    return best;
  }

  /// Adds the inner cut, if even the one point of `loops` takes too many `bytes`.
  void cut_again(Section& section, std::vector<ChunkLoop>& loops, double& bytes) const {
    Section nested = section;
    const Cut& inner = nested.cuts.emplace_back(*section.inner_cut);
    for (double share = budget_ / bytes; bytes > budget_;) {
      const std::vector<ChunkLoop> both{loops.front(), loops_for({inner}, share).front()};
      const double trial = stored_bytes(context_for(nested, both), fuse_);
      if (trial > budget_ && trial > 0.95 * bytes) return;
      section = nested;
      loops = both;
      bytes = trial;
      share *= 0.8 * budget_ / trial;
    }
  }

  /// Gives the sections that copy long sums chunks of one size, for which those are then mapped alike.
  void align_copies(std::vector<std::vector<ChunkLoop>>& loops, std::span<const ChunkLoop> elsewhere) {
    std::vector<ChunkLoop>& all = result_.copy_loops;  // The shortest chunks first.
    all.assign(elsewhere.begin(), elsewhere.end());
    for (size_t k = 0; k < loops.size(); ++k) {
      if (!loops[k].empty() && copies_long_sum(sections_[k])) all.push_back(loops[k].front());
    }
    std::ranges::stable_sort(all, {}, [](const ChunkLoop& loop) { return loop.size.typical(); });
    for (size_t k = 0; k < loops.size(); ++k) {
      const auto shortest = copies_long_sum(sections_[k])
                                ? std::ranges::find(all, sections_[k].cuts.front().extent, &ChunkLoop::extent)
                                : all.end();
      if (shortest == all.end()) continue;
      loops[k].resize(std::max<size_t>(loops[k].size(), 1));
      loops[k].front() = *shortest;
    }
  }

  void add(const Section& section, std::vector<ChunkLoop> loops) {
    if (!loops.empty()) add_starts(section);
    const Extent rest = must_divide(section) && !loops.empty() ? rest_of(loops.back()) : 0;
    if (rest == 0) return result_.sections.push_back(context_for(section, loops));
    ChunkLoop& loop = loops.back();
    const Extent extent = std::exchange(loop.extent, floor_quotient(loop.extent - 1, loop.size) * loop.size);
    result_.sections.push_back(context_for(section, loops));
    loop = {extent, rest, loop.extent};
    Context& last = result_.sections.emplace_back(context_for(section, loops));
    for (const Stage& stage : last.flow.stages) {
      if (stage.tensor != kNoTensor) last.enter_phase(stage.tensor, "rest");
    }
  }

  Context whole_;
  std::vector<Section> sections_;
  const Fuse& fuse_;
  double budget_;
  std::map<size_t, int> copies_;  ///< Per stage, how many sections compute it, here or in other flows.
  double peak_bytes_ = 0;
  Sequence result_;
};

bool is_one_plain_loop(const Flow& flow, const std::vector<Section>& sections) {
  return sections.size() == 1 && !sections.front().cuts.empty() &&
         std::ranges::none_of(sections.front().cuts.front().axes, [&](const auto& entry) {
           return accumulates(flow.stages[entry.first], entry.second) ||
                  history_along(flow.stages[entry.first], entry.second) != 0;
         });
}

/// Whether a large temporary with a long sum is computed in several sections, or whole for each chunk.
bool repeats_long_sum(const Flow& flow, const std::vector<Section>& sections, double budget) {
  std::set<size_t> seen;
  for (const Section& section : sections) {
    for (const size_t position : section.stages) {
      const Stage& stage = flow.stages[position];
      if (stage.tensor == kNoTensor || long_reductions(stage).empty() ||
          bytes_of(flow.tensors[stage.tensor]) <= budget)
        continue;
      const bool is_whole = !section.cuts.empty() && !section.cuts.front().axes.contains(position);
      if (!seen.insert(position).second || is_whole) return true;
    }
  }
  return false;
}

bool cuts_copies_alike(const Flow& flow, const std::vector<Section>& sections, size_t rank) {
  return std::ranges::all_of(sections, [&](const Section& section) {
    return std::ranges::all_of(section.stages, [&](size_t position) {
      const Stage& stage = flow.stages[position];
      return !is_copied_sum(flow, stage) ||
             (!section.cuts.empty() && section.cuts.front().axes.contains(position) &&
              section.cuts.front().axes.at(position) == axis_of_copies(stage, rank));
    });
  });
}

/// One way to divide a flow.
struct Trial {
  double kept_share = 0;  ///< Of the budget, for the largest temporary that outlives a chunk.
  double transients = 1;  ///< How many a chunk should have room for. A deep gradient needs many at once.
  std::optional<bool> repeats;  ///< What `repeats_long_sum` must say of its sections, if that matters.
};

/// The best first. Keeping no temporary at all is best if one section then does everything. Otherwise few
/// should be kept. Repeating a long sum is worse than keeping more.
constexpr std::array<Trial, 8> kTrials{{{0, 1, false},
                                        {1.0 / 16, 1, false},
                                        {0.5, 1, false},
                                        {0, 1, true},
                                        {1.0 / 16, 1, true},
                                        {0.5, 1, true},
                                        {1.0 / 1024, 1},
                                        {1.0 / 16, 16}}};

}  // namespace

Sequence bound_memory(Context context, const Fuse& fuse, const CopyCuts& copies) {
  const auto limit = static_cast<double>(context.target.scratch_bytes);
  const double unfused = peak_bytes(context.flow, {});
  const int64_t least_chunks = unfused > 0 ? context.pick_for_plan("chunks", 1, {1, 4, 16}) : 1;
  const double whole = unfused <= limit && least_chunks == 1 ? 0 : stored_bytes(context, fuse);
  const double budget = std::min(limit, whole / static_cast<double>(least_chunks));
  Sequence best{{context}};
  if (whole <= budget) return best;
  double least = 0.75 * whole;
  for (const auto& [kept_share, transients, repeats] : kTrials) {
    dsl::Attempt attempt;
    Context trial = context;
    if (kept_share > 0) separate_summaries(trial, kept_share * budget);
    std::vector<Section> sections =
        divide_into_sections(trial.flow, kept_share * budget, budget / transients, copies.rank);
    if (!cuts_copies_alike(trial.flow, sections, copies.rank)) continue;
    if (sections.empty() || (kept_share == 0 && !is_one_plain_loop(trial.flow, sections))) continue;
    if (repeats && *repeats != repeats_long_sum(trial.flow, sections, budget)) continue;
    Sequencer sequencer(std::move(trial), std::move(sections), fuse, budget, copies.loops);
    if (sequencer.bytes() >= least) continue;
    attempt.keep();
    least = sequencer.bytes();
    best = std::move(sequencer).take();
    if (least <= 1.5 * budget) break;
  }
  return best;
}

void assume_bounded_memory(const Plan& plan, const Target& target) {
  const int64_t typical = plan.temporary_bytes.typical();
  // Chunks may overshoot this far. What cannot be made to fit is looked at again once it has doubled.
  const int64_t tolerated = target.scratch_bytes / 5 * 8;
  const int64_t bound = typical <= target.scratch_bytes && plan.chunk_loops.empty() ? target.scratch_bytes
                        : typical <= tolerated                                      ? tolerated
                                                                                    : 2 * typical;
  std::ignore = decide_at_most(plan.temporary_bytes, bound);
}

}  // namespace tc::transform
