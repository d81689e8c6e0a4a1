#include "transform/memory/sections.h"

#include <algorithm>
#include <optional>
#include <span>
#include <utility>

#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "transform/analysis/readers.h"
#include "transform/analysis/traffic.h"
#include "transform/analysis/versions.h"

namespace tc::transform {
namespace {

/// Empty for a stage that is computed whole.
using Division = std::optional<CutAxis>;

CutAxis axis_along(const Expr& variable) { return {variable, std::nullopt, extent_of(variable)}; }

/// A section while it grows.
struct Draft {
  Extent extent = 1;
  std::map<size_t, Division> axes;
};

class Divider {
 public:
  Divider(const Flow& flow, double kept_bytes, double budget_bytes, size_t copy_rank)
      : flow_(flow),
        budget_bytes_(budget_bytes),
        copy_rank_(copy_rank),
        is_kept_(flow.stages.size()),
        is_done_(flow.stages.size()),
        sources_(flow.stages.size()),
        readers_before_(flow.stages.size()) {
    const std::vector<size_t> overwriters = overwriters_of(flow);
    for (size_t position = 0; position < flow.stages.size(); ++position) {
      const Stage& stage = flow.stages[position];
      is_kept_[position] = stage.tensor == kNoTensor || flow.tensors[stage.tensor].slot ||
                           std::holds_alternative<Scatter>(stage.form) || bytes_of(position) <= kept_bytes;
      for (const TensorId tensor : tensors_read(stage)) {
        if (writers_.contains(tensor)) sources_[position].push_back(writers_.at(tensor));
        // What an update in the caller's buffer overwrites cannot be read again later.
        const size_t update = overwriters[tensor];
        if (!flow.tensors[tensor].slot || update == flow.stages.size() || update == position) continue;
        is_kept_[position] = true;
        readers_before_[update].push_back(position);
      }
      if (stage.tensor != kNoTensor) writers_[stage.tensor] = position;
    }
    for (size_t update = 0; update < flow.stages.size(); ++update) {
      const auto is_later = [&](size_t reader) { return reader > update; };
      is_divisible_ = is_divisible_ && std::ranges::none_of(readers_before_[update], is_later);
    }
  }

  std::vector<Section> run() && {
    if (!is_divisible_) return {};
    std::vector<Section> sections;
    earlier_ = cuts_of_copied_sums();
    for (size_t first = 0; first < flow_.stages.size();) {
      if (!is_pending(first)) {
        ++first;
      } else if (!needs_transient(first)) {
        sections.push_back(take_plain_stages(first));
      } else if (std::optional<Section> section = take_cut_stages(first)) {
        sections.push_back(std::move(*section));
      } else {
        for (const size_t source : sources_[first]) is_kept_[source] = true;
        sections.clear();
        earlier_ = cuts_of_copied_sums();
        is_done_.assign(is_done_.size(), false);
        first = 0;
      }
    }
    return sections;
  }

 private:
  [[nodiscard]] std::map<size_t, Division> cuts_of_copied_sums() const {
    std::map<size_t, Division> cuts;
    for (size_t position = 0; position < flow_.stages.size(); ++position) {
      const Stage& stage = flow_.stages[position];
      if (is_copied_sum(flow_, stage)) cuts[position] = axis_of_copies(stage, copy_rank_);
    }
    return cuts;
  }

  [[nodiscard]] double bytes_of(size_t position) const {
    return polyhedral::bytes_of(flow_.tensors[flow_.stages[position].tensor]);
  }
  [[nodiscard]] bool is_pending(size_t position) const { return is_kept_[position] && !is_done_[position]; }
  [[nodiscard]] bool are_done(const std::vector<size_t>& positions) const {
    return std::ranges::all_of(positions, [&](size_t position) { return is_done_[position]; });
  }
  [[nodiscard]] bool needs_transient(size_t position) const {
    return std::ranges::any_of(sources_[position], [&](size_t source) { return !is_kept_[source]; });
  }

  Section take_plain_stages(size_t first) {
    Section section;
    for (size_t position = first; position < flow_.stages.size(); ++position) {
      if (!is_pending(position) || !are_done(sources_[position]) || !are_done(readers_before_[position]))
        continue;
      section.stages.insert(position);
      is_done_[position] = true;
    }
    return section;
  }

  /// The axes along which the kept stage at `position` can run in chunks, the simplest first.
  [[nodiscard]] std::vector<CutAxis> axes_to_cut(size_t position) const {
    const Stage& stage = flow_.stages[position];
    std::vector<Expr> variables = stage.indices;
    if (is_map(stage) && stage.value->kind == Kind::reduce &&
        flow_.tensors[stage.tensor].type == stage.value->type)
      std::ranges::copy(bound_variables(stage.value), std::back_inserter(variables));
    std::erase_if(variables, [](const Expr& variable) { return range_of(variable).min != 0; });
    std::vector<CutAxis> axes;
    std::ranges::transform(variables, std::back_inserter(axes), axis_along);
    if (is_map(stage) && stage.value->kind == Kind::read) {
      const Extents& shape = flow_.tensors[stage.value->id].shape;
      for (size_t d = 0; d < shape.size(); ++d) axes.push_back({nullptr, d, shape[d]});
    }
    std::erase_if(axes, [](const CutAxis& axis) { return axis.extent == 1; });
    return axes;
  }

  /// Whether the chunks of `stage` along `axis` are independent of each other's results.
  [[nodiscard]] bool is_separable(const Stage& stage, const CutAxis& axis) const {
    if (std::holds_alternative<Recurrence>(stage.form)) {
      const std::optional<int64_t> history = history_along(stage, axis);
      return history == 0 ||
             (history && 8 * *history <= axis.extent.typical() && !is_kept_[writers_.at(stage.tensor)]);
    }
    const auto* scatter = std::get_if<Scatter>(&stage.form);
    if (scatter == nullptr) return true;
    const auto is_ready = [&](const Expr& read) {
      return !writers_.contains(read->id) || is_done_[writers_.at(read->id)];
    };
    const auto is_overwritten = [&](const Expr& read) {
      return flow_.tensors[stage.tensor].slot &&
             flow_.tensors[read->id].slot == flow_.tensors[stage.tensor].slot;
    };
    std::vector<Expr> at_points = scatter->subscripts;
    at_points.insert(at_points.end(), {stage.value, scatter->condition});
    return std::ranges::all_of(dsl::collect({scatter->initial}, Kind::read), is_ready) &&
           std::ranges::none_of(dsl::collect(at_points, Kind::read), is_overwritten);
  }

  /// Adds the stage at `position`, cut along `axis`, and the transients that it needs.
  [[nodiscard]] bool add(Draft& draft, size_t position, const CutAxis& axis) const {
    std::map<size_t, Division> waiting{{position, axis}};
    while (!waiting.empty()) {
      const auto [next, own] = *waiting.rbegin();
      waiting.erase(next);
      const Stage& stage = flow_.stages[next];
      if (own && !is_separable(stage, *own)) return false;
      draft.axes[next] = own;
      for (const Expr& read : dsl::collect(expressions_of(stage), Kind::read)) {
        const auto writer = writers_.find(read->id);
        if (writer == writers_.end() || writer->second == next || is_done_[writer->second]) continue;
        const size_t source = writer->second;
        std::vector<size_t> along;
        if (own && own->variable) along = dimensions_along(flow_, read, own->variable);
        if (own && own->picked_dimension && read == stage.value) along = {*own->picked_dimension};
        const Stage& written = flow_.stages[source];
        if (!draft.axes.contains(source) && !waiting.contains(source)) {
          if (is_kept_[source]) return false;
          waiting[source] = along.empty() ? Division{} : axis_along(written.indices[along.front()]);
        }
        const Division& cut = (waiting.contains(source) ? waiting : draft.axes).at(source);
        if (cut ? accumulates(written, *cut) || std::ranges::count(along, cut->variable->id) == 0
                : !along.empty())
          return false;
      }
    }
    return true;
  }

  /// Starts with the stage at `first`, and takes in each later one that shares some of the work and can run
  /// in the same chunks.
  [[nodiscard]] std::optional<Draft> grow(size_t first, const CutAxis& axis) const {
    Draft draft{axis.extent};
    if (!add(draft, first, axis)) return std::nullopt;
    std::vector<bool> shares(flow_.stages.size());
    // A stage may bring in transients that an earlier one needs too, so all are tried twice.
    for (size_t turn = 0; turn < 2 * flow_.stages.size(); ++turn) {
      const size_t position = turn % flow_.stages.size();
      shares[position] =
          draft.axes.contains(position) ||
          std::ranges::any_of(sources_[position], [&](size_t source) { return shares[source]; });
      if (draft.axes.contains(position) || !shares[position] || !is_pending(position) ||
          !are_done(readers_before_[position]))
        continue;
      for (const CutAxis& own : axes_to_cut(position)) {
        if (own.extent != draft.extent) continue;
        if (Draft larger = draft; add(larger, position, own) &&
                                  least_bytes(larger) <= std::max(least_bytes(draft), budget_bytes_)) {
          draft = std::move(larger);
          break;
        }
      }
    }
    return draft;
  }

  [[nodiscard]] bool accumulates_somewhere(const Draft& draft) const {
    return std::ranges::any_of(draft.axes, [&](const auto& entry) {
      const Stage& stage = flow_.stages[entry.first];
      return entry.second && (accumulates(stage, *entry.second) || history_along(stage, *entry.second) != 0);
    });
  }

  /// About the memory that the least chunk of `draft` takes.
  [[nodiscard]] double least_bytes(const Draft& draft) const {
    double bytes = 0;
    for (const auto& [position, axis] : draft.axes) {
      if (!is_kept_[position])
        bytes = std::max(bytes, bytes_of(position) / static_cast<double>(axis ? draft.extent.typical() : 1));
    }
    return bytes;
  }

  /// Whether `inner` cuts the same stages in another way, and so makes the largest transients smaller still.
  [[nodiscard]] bool may_nest(const Draft& outer, const Draft& inner) const {
    const auto fits = [&](const auto& entry) {
      const auto& [position, axis] = entry;
      if (!outer.axes.contains(position)) return false;
      const auto is_simple = [&, position = position](const Division& one) {
        return !one || (one->variable && history_along(flow_.stages[position], *one) == 0);
      };
      return (!axis || axis != outer.axes.at(position)) && is_simple(axis) &&
             is_simple(outer.axes.at(position));
    };
    return inner.axes.size() == outer.axes.size() && std::ranges::all_of(inner.axes, fits) &&
           least_bytes(inner) < least_bytes({1, inner.axes});
  }

  /// Leaves to later sections the stages that keep the first of `drafts` from nesting with any other.
  void keep_common_stages(std::vector<Draft>& drafts) const {
    const auto nests = [&](const Draft& other) { return may_nest(drafts.front(), other); };
    if (std::any_of(drafts.begin() + 1, drafts.end(), nests)) return;
    for (Draft inner : std::span(drafts).subspan(1)) {
      Draft outer = drafts.front();
      std::erase_if(outer.axes, [&](const auto& entry) { return !inner.axes.contains(entry.first); });
      std::erase_if(inner.axes, [&](const auto& entry) { return !outer.axes.contains(entry.first); });
      if (!may_nest(outer, inner)) continue;
      drafts = {outer, inner};
      return;
    }
  }

  static Cut cut_of(const Draft& draft) {
    Cut cut{draft.extent};
    for (const auto& [position, axis] : draft.axes) {
      if (axis) cut.axes.emplace(position, *axis);
    }
    return cut;
  }

  std::optional<Section> take_cut_stages(size_t first) {
    std::vector<Draft> drafts;
    for (const CutAxis& axis : axes_to_cut(first)) {
      if (std::optional<Draft> draft = grow(first, axis)) drafts.push_back(std::move(*draft));
    }
    if (drafts.empty()) return std::nullopt;
    constexpr double kThickChunk = 64;  // Thinner ones leave a matrix product no reuse.
    const auto is_small_enough = [&](const Draft& draft) { return least_bytes(draft) <= budget_bytes_; };
    std::ranges::stable_sort(drafts, std::greater{}, [&](const Draft& draft) {
      const auto differs = [&](const auto& entry) {
        return earlier_.contains(entry.first) && earlier_.at(entry.first) != entry.second;
      };
      return std::tuple(is_small_enough(draft), std::ranges::none_of(draft.axes, differs), draft.axes.size(),
                        kThickChunk * least_bytes(draft) <= budget_bytes_);
    });
    if (least_bytes(drafts.front()) > budget_bytes_) keep_common_stages(drafts);
    Section section;
    for (const auto& [position, axis] : drafts.front().axes) section.stages.insert(position);
    section.cuts.push_back(cut_of(drafts.front()));
    for (const Draft& draft : std::span(drafts).subspan(1)) {
      if (!may_nest(drafts.front(), draft)) continue;
      if (!section.inner_cut) section.inner_cut = cut_of(draft);
      if (section.cuts.size() == 1 && !accumulates_somewhere(draft) && !accumulates_somewhere(drafts.front()))
        section.cuts.push_back(cut_of(draft));
    }
    earlier_.insert(drafts.front().axes.begin(), drafts.front().axes.end());
    for (const size_t position : section.stages) is_done_[position] = is_kept_[position];
    return section;
  }

  const Flow& flow_;
  double budget_bytes_;
  size_t copy_rank_;
  bool is_divisible_ = true;
  std::map<TensorId, size_t> writers_;
  std::map<size_t, Division>
      earlier_;  ///< How transients were first cut. Copies that are cut alike round alike.
  // Per stage.
  std::vector<bool> is_kept_;
  std::vector<bool> is_done_;
  std::vector<std::vector<size_t>> sources_;
  std::vector<std::vector<size_t>> readers_before_;  ///< Of the memory that it updates.
};

}  // namespace

bool is_copied_sum(const Flow& flow, const Stage& stage) {
  return is_map(stage) && flow.tensors[stage.tensor].must_be_stored && !long_reductions(stage).empty();
}

std::optional<CutAxis> axis_of_copies(const Stage& stage, size_t rank) {
  std::vector<Expr> indices = stage.indices;
  std::ranges::stable_sort(indices, {}, [](const Expr& index) { return -extent_of(index).typical(); });
  return rank < indices.size() ? std::optional(axis_along(indices[rank])) : std::nullopt;
}

bool accumulates(const Stage& stage, const CutAxis& axis) {
  return std::holds_alternative<Scatter>(stage.form) || std::ranges::count(stage.indices, axis.variable) == 0;
}

std::optional<int64_t> history_along(const Stage& stage, const CutAxis& axis) {
  const Expr& variable = axis.variable;
  // A chunk counts its steps from 0, which keeps their order only where the times are linear in them.
  if (const auto* recurrence = std::get_if<Recurrence>(&stage.form)) {
    for (const Expr& time : recurrence->times) {
      if (dsl::uses(minus(time, times(variable, slope_of(time, variable))), variable)) return std::nullopt;
    }
  }
  int64_t history = 0;
  for (const Expr& read :
       std::holds_alternative<Recurrence>(stage.form) ? reads_of(stage, stage.tensor) : std::vector<Expr>{}) {
    const Interval back = minus(variable, read->operands[variable->id])->bounds;
    const auto& ring = std::get<Recurrence>(stage.form).ring;
    if (back.min < 0 || (ring && std::cmp_equal(ring->dimension, variable->id))) return std::nullopt;
    history = std::max(history, back.max);
  }
  return history;
}

std::vector<size_t> dimensions_along(const Flow& flow, const Expr& read, const Expr& variable) {
  std::vector<size_t> dimensions;
  for (size_t d = 0; d < read->operands.size(); ++d) {
    if (read->operands[d] == variable && decide_at_most(extent_of(variable), flow.tensors[read->id].shape[d]))
      dimensions.push_back(d);
  }
  return dimensions;
}

std::vector<Section> divide_into_sections(const Flow& flow, double kept_bytes, double budget_bytes,
                                          size_t copy_rank) {
  return Divider(flow, kept_bytes, budget_bytes, copy_rank).run();
}

}  // namespace tc::transform
