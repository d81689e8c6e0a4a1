#include "schedule/gpu/streams/chains.h"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <utility>

#include "dsl/algebra/linear.h"
#include "dsl/algebra/ragged.h"
#include "dsl/algebra/rewrite.h"
#include "transform/analysis/readers.h"
#include "transform/analysis/traffic.h"

namespace tc::schedule {
namespace {

constexpr Interval kNearby{-8, 8};
/// A window that is not a box is written out.
constexpr int64_t kMostWindowPoints = 49;
/// More would leave too small a tile, or outgrow the instruction cache.
constexpr int64_t kMostWindows = 8;
constexpr int64_t kMostHistoryWords = 32;
constexpr size_t kMostLinks = 32;
constexpr double kMostInstructions = 1500;
constexpr size_t kMostCrossedDimensions = 6;

bool is_nearby(const Expr& offset) { return kNearby.contains(offset->bounds); }
bool moves(const std::vector<Expr>& offsets) {
  return std::ranges::any_of(offsets, [](const Expr& offset) { return as_integer(offset) != 0; });
}

Interval widened(Interval reach, const Expr& offset) {
  return {std::min(reach.min, offset->bounds.min), std::max(reach.max, offset->bounds.max)};
}

bool is_window(const Chain::Link& link) { return !link.offsets.empty(); }

/// The stage as it will read once its box window, if any, is separated.
std::vector<Stage> as_separated(const Stage& stage, const std::optional<BoxWindow>& box) {
  if (!box) return {stage};
  const Expr gone = dsl::make_symbol("window", box->reduction->type);
  return {{stage.tensor, element_variables(box->shape), box->term},
          {stage.tensor, stage.indices,
           replace(stage.value, [&](const Expr& expr) { return expr == box->reduction ? gone : nullptr; })}};
}

class ChainFinder {
 public:
  explicit ChainFinder(Context& context) : context_(context), flow_(context.flow) {}

  std::vector<Chain> find() && {
    for (size_t position = 0; position < flow_.stages.size(); ++position) place(position);
    std::erase_if(chains_, [&](const Chain& chain) { return chain.links.empty() || !pays(chain); });
    return std::move(chains_);
  }

 private:
  void place(size_t position) {
    const Stage& stage = flow_.stages[position];
    std::set<size_t> sources;
    for (const TensorId tensor : tensors_read(stage)) {
      if (chain_of_.contains(tensor)) sources.insert(chain_of_.at(tensor));
    }
    if (sources.size() > 1) merge(sources, position);
    std::optional<size_t> home;
    for (auto source = sources.rbegin(); source != sources.rend() && !home; ++source) {
      if (!closed_.contains(*source) && join(*source, position)) home = *source;
    }
    // What comes later may depend on this stage, and so could not run in one kernel with the stages that it
    // reads.
    for (const size_t source : sources) {
      if (source != home) closed_.insert(source);
    }
    if (home) return;
    if (std::optional<Chain::Link> link = link_of(position, std::nullopt); link && is_window(*link)) {
      chains_.emplace_back();
      add(chains_.size() - 1, std::move(*link));
    }
  }

  /// Makes one chain of two `sources` that run side by side, if the stage that reads both fits in too.
  void merge(std::set<size_t>& sources, size_t position) {
    std::vector<size_t> alike;
    std::ranges::copy_if(sources, std::back_inserter(alike), [&](size_t chain) {
      return !closed_.contains(chain) && link_of(position, chain) &&
             flow_.stages[chains_[chain].links.back().position].indices == flow_.stages[position].indices;
    });
    if (alike.size() != 2) return;
    Chain both = chains_[alike[0]];
    std::vector<Chain::Link> added = chains_[alike[1]].links;
    added.push_back(link_of(position, alike[0]).value());
    for (const Chain::Link& link : added) {
      if (!overgrowth(both, link).empty()) return;
      both.links.push_back(link);
    }
    for (Chain::Link& link : std::exchange(chains_[alike[1]].links, {})) add(alike[0], std::move(link));
    std::ranges::sort(chains_[alike[0]].links, {}, &Chain::Link::position);
    sources.erase(alike[1]);
  }

  bool join(size_t chain, size_t position) {
    std::optional<Chain::Link> link = link_of(position, chain);
    const TensorId tensor = flow_.stages[position].tensor;
    std::string objection =
        link ? overgrowth(chains_[chain], *link) : "it does not read it at short, fixed distances";
    if (objection.empty() && is_window(*link) && !context_.pick_flag(tensor, "fuse", true))
      objection = "an option says so";
    if (objection.empty()) add(chain, std::move(*link));
    if (!objection.empty() && chains_[chain].windows() > 1 && tensor != kNoTensor) {
      context_.notes.push_back(fmt::format("{} is not fused into the stream that it reads: {}",
                                           context_.name_of(tensor), objection));
    }
    return objection.empty();
  }

  [[nodiscard]] std::string overgrowth(const Chain& chain, const Chain::Link& link) const {
    if (chain.links.size() >= kMostLinks || (chain.windows() >= kMostWindows && is_window(link)))
      return "the kernel would grow too long";
    return chain.history_words() + link.history_words > kMostHistoryWords
               ? "the registers would not hold the earlier planes"
               : "";
  }

  void add(size_t chain, Chain::Link link) {
    chain_of_[flow_.stages[link.position].tensor] = chain;

    chains_[chain].links.push_back(std::move(link));
  }

  [[nodiscard]] int64_t history_words(const Chain::Link& link) const {
    int64_t planes = 0;
    for (const std::vector<Expr>& offsets : link.offsets) {
      for (const Expr& offset : offsets) planes = std::max(planes, widened({0, 0}, offset).count() - 1);
    }
    return planes * std::max(1, dsl::size_in_bytes(flow_.stages[link.position].value->type) / 4);
  }

  /// The stage as a link of `chain`, or as the first of a new one.
  [[nodiscard]] std::optional<Chain::Link> link_of(size_t position, std::optional<size_t> chain) const {
    const Stage& stage = flow_.stages[position];
    // A member's reductions are written out, or walked by one thread. A ragged one may have any length.
    if (!is_map(stage) || stage.indices.empty() || has_ragged_reduction(stage.value)) return std::nullopt;
    Chain::Link link{position, find_box_window(flow_, stage)};
    if (link.box) {
      std::ranges::transform(link.box->offsets, std::back_inserter(link.offsets.emplace_back()),
                             algebra::at_typical_sizes);
      if (!std::ranges::all_of(link.offsets.back(), is_nearby)) return std::nullopt;
    }
    for (const Stage& piece : as_separated(stage, link.box)) {
      if (instruction_estimate({piece.value}) > kMostInstructions) return std::nullopt;
      const std::vector<Expr> reductions = dsl::collect({piece.value}, Kind::reduce);
      const bool is_short =
          std::ranges::all_of(reductions, [](const Expr& r) { return point_count(r) <= kMostWindowPoints; });
      for (const Expr& read : dsl::collect({piece.value}, Kind::read)) {
        const std::optional<std::vector<Expr>> offsets = is_short ? offsets_of(piece, read) : std::nullopt;
        const bool is_member = chain_of_.contains(read->id) && chain_of_.at(read->id) == chain;
        if (is_member && !offsets) return std::nullopt;
        if (offsets && moves(*offsets)) link.offsets.push_back(*offsets);
      }
    }
    const auto crossed = [](const std::vector<Expr>& offsets) {
      return offsets.size() - std::ranges::count(offsets, integer(0));
    };
    if (std::ranges::any_of(link.offsets,
                            [&](const auto& offsets) { return crossed(offsets) > kMostCrossedDimensions; }))
      return std::nullopt;
    link.history_words = history_words(link);
    return link;
  }

  /// A walk has a long latency. It pays by what it keeps out of memory, or by the terms that a large box
  /// shares.
  bool pays(const Chain& chain) {
    constexpr int64_t kLargeStage = int64_t{1} << 22;
    const Chain::Link& first = chain.links.front();
    const Stage& stage = flow_.stages[first.position];
    const bool shares_terms = first.box && point_count(first.box->reduction) > 4 &&
                              count_of(stage.indices).typical() >= kLargeStage;
    return context_.pick_flag(stage.tensor, "stream", chain.windows() > 1 || shares_terms);
  }

  Context& context_;
  const Flow& flow_;
  std::vector<Chain> chains_;
  std::map<TensorId, size_t> chain_of_;
  std::set<size_t> closed_;
};

}  // namespace

int64_t Chain::windows() const { return std::ranges::count_if(links, is_window); }

int64_t Chain::history_words() const {
  int64_t words = 0;
  for (const Link& link : links) words += link.history_words;
  return words;
}

Interval reach_of(std::span<const std::vector<Expr>> offsets, size_t dimension) {
  Interval reach{0, 0};
  for (const std::vector<Expr>& one : offsets) reach = widened(reach, one[dimension]);
  return reach;
}

Interval Chain::halo(size_t dimension) const {
  Interval total{0, 0};
  for (const Link& link : links) {
    const Interval reach = reach_of(link.offsets, dimension);
    total = {total.min + reach.min, total.max + reach.max};
  }
  return total;
}

std::array<Chain, 2> halves_of(const Chain& chain) {
  auto middle = chain.links.begin();
  for (int64_t k = 0; k < chain.windows() / 2; ++k)
    middle = std::find_if(middle + 1, chain.links.end(), is_window);
  return {Chain{{chain.links.begin(), middle}}, Chain{{middle, chain.links.end()}}};
}

std::vector<Chain> find_chains(Context& context) { return ChainFinder(context).find(); }

std::optional<std::vector<Expr>> offsets_of(const Stage& stage, const Expr& read) {
  if (read->operands.size() != stage.indices.size()) return std::nullopt;
  std::vector<Expr> offsets;
  for (size_t d = 0; d < stage.indices.size(); ++d) {
    offsets.push_back(at_typical_sizes(minus(read->operands[d], stage.indices[d])));
    const auto is_reduced = [&](const Sum::Term& term) {
      return term.atom->kind == Kind::variable &&
             std::ranges::count(stage.indices, term.atom->id, &dsl::Node::id) == 0;
    };
    if (!is_nearby(offsets.back()) || !std::ranges::all_of(as_sum(offsets.back()).terms, is_reduced))
      return std::nullopt;
  }
  return offsets;
}

}  // namespace tc::schedule
