#include "transform/memory/recomputation.h"

#include <algorithm>
#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "dsl/algebra/rewrite.h"
#include "dsl/rewriter.h"
#include "transform/analysis/readers.h"
#include "transform/analysis/traffic.h"
#include "transform/numerics/exact_rounding.h"
#include "transform/numerics/one_value.h"

namespace tc::transform {
namespace {

/// How many times larger a temporary must be than all that is kept in its place.
constexpr double kLeastSaving = 4;

/// The tensor of `Phases::tensors` that a tensor of the phase's flow lies in, if any.
std::optional<TensorId> shared_of(const Phase& phase, TensorId tensor) {
  const std::optional<int> slot = phase.flow.tensors[tensor].slot;
  return slot ? std::optional(phase.links.at(*slot).tensor) : std::nullopt;
}

/// The tensors of the phase's flow that lie in `shared`, and that it reads without defining them.
std::set<TensorId> inputs_in(const Phase& phase, TensorId shared) {
  std::set<TensorId> inputs;
  for (const Stage& stage : phase.flow.stages) inputs.merge(tensors_read(stage));
  std::erase_if(inputs, [&](TensorId tensor) {
    return shared_of(phase, tensor) != shared || stage_of(phase.flow, tensor) != nullptr;
  });
  return inputs;
}

/// Gives `phase` a new slot, for all of `shared`.
TensorId add_linked(Phase& phase, const Tensor& tensor, TensorId shared) {
  const int slot = phase.links.empty() ? 0 : phase.links.rbegin()->first + 1;
  phase.links[slot] = {shared};
  const TensorId id = add_temporary(phase.flow, tensor.name, tensor.type, tensor.shape);
  phase.flow.tensors[id].slot = slot;
  return id;
}

void unlink(Phase& phase, TensorId shared) {
  for (TensorId id = 0; id < std::ssize(phase.flow.tensors); ++id) {
    if (shared_of(phase, id) == shared) phase.flow.tensors[id].slot.reset();
  }
  std::erase_if(phase.links, [&](const auto& entry) { return entry.second.tensor == shared; });
}

Stage with_reads_from(Stage stage, const std::map<TensorId, TensorId>& tensors) {
  dsl::Rewriter rename([&](const Expr& node) {
    return node->kind == Kind::read && tensors.contains(node->id)
               ? dsl::make_read(tensors.at(node->id), node->type, node->operands, node->is_checked)
               : node;
  });
  change_expressions(stage, [&](const Expr& expr) { return rename(expr); });
  return stage;
}

/// Some tensors of a flow, as formulas of others.
struct Recipe {
  std::set<TensorId> computed;
  std::set<TensorId> sources;
};

/// Frees one phase, the producer, of the large temporaries that it leaves to others.
class Recomputer {
 public:
  Recomputer(Recomputed& result, size_t producer, const Target& target)
      : result_(result),
        phases_(result.phases),
        producer_(producer),
        target_(target),
        long_sums_(result.long_sums[producer]) {}

  /// Whether it found any.
  bool run(bool takes_any_size) {
    Recipe all;
    std::map<TensorId, TensorId> dropped;  // By the shared tensor.
    for (const Stage& stage : own().flow.stages) {
      const std::optional<TensorId> shared = is_map(stage) ? shared_of(own(), stage.tensor) : std::nullopt;
      if (!shared || !is_written_once(*shared)) continue;
      const Tensor& tensor = own().flow.tensors[stage.tensor];
      Recipe recipe = recipe_for(stage.tensor);
      double kept_bytes = 0;
      for (const TensorId source : recipe.sources) kept_bytes += bytes_of(own().flow.tensors[source]);
      if (kLeastSaving * kept_bytes > bytes_of(tensor) || !(takes_any_size || is_too_large(tensor))) continue;
      dropped[*shared] = stage.tensor;
      all.computed.merge(recipe.computed);
      all.sources.merge(recipe.sources);
    }
    if (dropped.empty()) return false;
    std::erase_if(all.sources, [&](TensorId source) { return all.computed.contains(source); });
    keep_sources(all);
    settle(all.computed);
    for (size_t position = 0; position < phases_.list.size(); ++position) {
      if (position != producer_) copy_into(position, dropped);
    }
    for (Phase& phase : phases_.list) {
      for (const auto& entry : dropped) unlink(phase, entry.first);
    }
    drop_unread_stages(own().flow);
    std::erase_if(long_sums_,
                  [&](const auto& entry) { return stage_of(own().flow, entry.first) == nullptr; });
    return true;
  }

 private:
  [[nodiscard]] Phase& own() const { return phases_.list[producer_]; }

  [[nodiscard]] bool is_too_large(const Tensor& tensor) const {
    return !decide_at_most(count_of_elements(tensor.shape),
                           target_.scratch_bytes / dsl::size_in_bytes(tensor.type));
  }

  /// Whether `shared` is a temporary that all phases take whole, and that only one stage writes.
  [[nodiscard]] bool is_written_once(TensorId shared) const {
    int writers = 0;
    for (const Phase& phase : phases_.list) {
      for (const auto& [slot, link] : phase.links) {
        if (link.last_tensor == shared || (link.tensor == shared && (link.last_tensor || !link.rows.empty())))
          return false;
      }
      for (const Stage& stage : phase.flow.stages)
        writers += stage.tensor != kNoTensor && shared_of(phase, stage.tensor) == shared ? 1 : 0;
    }
    return writers == 1 && !phases_.tensors[shared].slot && inputs_in(own(), shared).empty();
  }

  /// Follows the reads of `root` through the temporaries that are too large to keep in its place.
  [[nodiscard]] Recipe recipe_for(TensorId root) const {
    const Flow& flow = own().flow;
    const double kept_bytes = std::min(bytes_of(flow.tensors[root]) / (2 * kLeastSaving),
                                       static_cast<double>(target_.scratch_bytes) / 2);
    Recipe recipe{{}, {root}};
    for (auto stage = flow.stages.rbegin(); stage != flow.stages.rend(); ++stage) {
      if (!recipe.sources.contains(stage->tensor) || !is_map(*stage)) continue;
      const std::optional<TensorId> shared = shared_of(own(), stage->tensor);
      if (stage->tensor != root &&
          (bytes_of(flow.tensors[stage->tensor]) <= kept_bytes || (shared && !is_written_once(*shared))))
        continue;
      recipe.computed.insert(recipe.sources.extract(stage->tensor));
      recipe.sources.merge(tensors_read(*stage));
    }
    return recipe;
  }

  /// A source may change before the last reader has run, so each is copied before its first use.
  void keep_sources(const Recipe& recipe) {
    Flow& flow = own().flow;
    std::map<TensorId, TensorId> copies;
    for (const Stage& stage : std::exchange(flow.stages, {})) {
      if (!recipe.computed.contains(stage.tensor)) {
        flow.stages.push_back(stage);
        continue;
      }
      for (const TensorId source : tensors_read(stage)) {
        if (!recipe.sources.contains(source) || copies.contains(source)) continue;
        const Tensor tensor{flow.tensors[source].name, flow.tensors[source].type, flow.tensors[source].shape};
        phases_.tensors.push_back(tensor);
        const TensorId copy = add_linked(own(), tensor, static_cast<TensorId>(phases_.tensors.size() - 1));
        flow.tensors[copy].must_be_stored = true;
        const std::vector<Expr> element = element_variables(tensor.shape);
        flow.stages.push_back({copy, element, read_of(flow, source, element)});
        copies[source] = copy;
        kept_.insert(copy);
      }
      flow.stages.push_back(with_reads_from(stage, copies));
    }
  }

  /// No phase sees all the readers, so quotients and roots are exact in case one of them needs that.
  void settle(const std::set<TensorId>& computed) {
    Flow& flow = own().flow;
    Flow exact = flow;
    round_exactly_where_needed(exact, true);
    for (Stage& stage : flow.stages) {
      if (!computed.contains(stage.tensor) || long_sums_.contains(stage.tensor)) continue;
      stage.value = settled(stage_of(exact, stage.tensor)->value, kShortReduction, target_.is_strict);
      if (long_reductions(stage).empty()) {
        stage.value = with_sums_written_out(stage.value);
      } else {
        flow.tensors[stage.tensor].must_be_stored = true;
        long_sums_[stage.tensor] = result_.long_sum_count++;
      }
    }
  }

  /// Has a phase begin by computing those of the `dropped` tensors that it reads.
  void copy_into(size_t position, const std::map<TensorId, TensorId>& dropped) {
    Phase& phase = phases_.list[position];
    const Flow& flow = own().flow;
    std::set<TensorId> needed;
    for (const auto& [shared, tensor] : dropped) {
      if (!inputs_in(phase, shared).empty()) needed.insert(tensor);
    }
    for (auto stage = flow.stages.rbegin(); stage != flow.stages.rend(); ++stage) {
      if (needed.contains(stage->tensor) && !kept_.contains(stage->tensor))
        needed.merge(tensors_read(*stage));
    }
    std::vector<Stage> stages;
    std::map<TensorId, TensorId> copies;
    for (const Stage& stage : flow.stages) {
      if (!needed.contains(stage.tensor)) continue;
      const Tensor& tensor = flow.tensors[stage.tensor];
      if (kept_.contains(stage.tensor)) {
        copies[stage.tensor] = add_linked(phase, tensor, shared_of(own(), stage.tensor).value());
        continue;
      }
      const TensorId copy = add_temporary(phase.flow, tensor.name, tensor.type, tensor.shape);
      phase.flow.tensors[copy].must_be_stored = tensor.must_be_stored;
      stages.push_back(with_reads_from(stage, copies));
      stages.back().tensor = copies[stage.tensor] = copy;
      if (long_sums_.contains(stage.tensor)) result_.long_sums[position][copy] = long_sums_.at(stage.tensor);
    }
    std::map<TensorId, TensorId> inputs;
    for (const auto& [shared, tensor] : dropped) {
      for (const TensorId input : inputs_in(phase, shared)) inputs[input] = copies.at(tensor);
    }
    if (inputs.empty()) return;
    for (const Stage& stage : phase.flow.stages) stages.push_back(with_reads_from(stage, inputs));
    phase.flow.stages = std::move(stages);
  }

  Recomputed& result_;
  Phases& phases_;
  size_t producer_;
  const Target& target_;
  // By the tensors of the producer's flow.
  std::set<TensorId> kept_;  ///< The copies of the sources.
  std::map<TensorId, int>& long_sums_;
};

}  // namespace

std::optional<Recomputed> recompute_in_each_phase(const Phases& phases, const Target& target,
                                                  const Options& options) {
  const auto chunks = options.find("plan.chunks");
  const bool takes_any_size = chunks != options.end() && chunks->second > 1;
  Recomputed result{phases};
  bool has_found = false;
  for (size_t producer = 0; producer < phases.list.size(); ++producer)
    has_found = Recomputer(result, producer, target).run(takes_any_size) || has_found;
  return has_found ? std::optional(std::move(result)) : std::nullopt;
}

}  // namespace tc::transform
