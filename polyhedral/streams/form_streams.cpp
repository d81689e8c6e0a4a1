#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "dsl/bounds.h"
#include "polyhedral/algebra/rewrite.h"
#include "polyhedral/cost/traffic.h"
#include "polyhedral/dependences/distances.h"
#include "polyhedral/fusion/readers.h"
#include "polyhedral/streams/chains.h"
#include "polyhedral/streams/pooling.h"
#include "polyhedral/streams/stream.h"

namespace tc::polyhedral {
namespace {

constexpr int64_t kLongestTileSide = 8;
constexpr int64_t kLargestTile = 32;
constexpr double kShortestSegment = 32;
constexpr double kShortValue = 128;  // Instructions.

/// What the choice of a tile depends on.
struct TileCosts {
  Shape extents;                ///< Per dimension, the largest of any member.
  std::vector<Interval> reach;  ///< Per dimension.
  Shape pooled_runs;            ///< Per dimension; 1 without pooling.
  double instructions = 0;      ///< Per element.
  int64_t windows = 0;
  int64_t held_words = 0;            ///< Per element: of the earlier planes, and of the loads in flight.
  int64_t stored_row = 1;            ///< The last member's extent along the fastest dimension.
  std::vector<double> shared_loads;  ///< Per dimension: the loads per element that do not depend on it.
  double plane_count = 1;            ///< How many planes could be worked on at once.
  int64_t element_bytes = 4;
};

/// About the instructions per element that is wanted.
double cost_of(const Stream& stream, const TileCosts& costs) {
  constexpr double kStepInstructions = 24;  // Per window: a barrier, conditions and addresses.
  constexpr double kRegistersOnChip = 8e6;
  constexpr double kStoreInstructions = 40;  // What writing a word and reading it back costs in time.
  constexpr int64_t kHeldRegisters = 100;
  const int64_t size = dsl::element_count(stream.tile);
  const int64_t words = costs.element_bytes / 4;
  double waste = 1;
  double per_window = kStepInstructions / static_cast<double>(size);
  double pooled = 1;
  double shared_loads = 0;
  double threads = costs.plane_count;
  for (const size_t d : stream.plane) {
    const auto side = static_cast<double>(stream.tile[d]);
    waste *= side * static_cast<double>(dsl::ceil_quotient(costs.extents[d], stream.tile[d])) /
             static_cast<double>(costs.extents[d]);
    per_window += 3 * static_cast<double>(costs.reach[d].size() - 1) / side;
    pooled *= static_cast<double>(std::gcd(costs.pooled_runs[d], stream.tile[d]));
    threads *= static_cast<double>(dsl::ceil_quotient(costs.extents[d], stream.tile[d]));
    shared_loads += costs.shared_loads[d] / side;
  }
  const size_t fastest = stream.plane.back();
  const int64_t run_bytes = stream.tile[fastest] * costs.element_bytes;
  // A warp's access takes as long as the memory that it spans, not just as what it uses.
  const auto passes = [&](int64_t row) {
    return static_cast<double>(run_bytes) /
           static_cast<double>(std::gcd(std::gcd(run_bytes, row * costs.element_bytes), 16));
  };
  const double load = 4 * (passes(costs.extents[fastest]) + shared_loads);
  const double store =
      kStoreInstructions * static_cast<double>(words) * (1 + passes(costs.stored_row)) / 2 / pooled;
  const int64_t excess = std::max(size * costs.held_words - kHeldRegisters, (size * words - 16) * 4);
  const double crowding = 1 + static_cast<double>(std::max<int64_t>(0, excess)) / 100;
  // The last wave of threads is half empty on average.
  const double registers = static_cast<double>(size * (costs.held_words + 3 * words) + 24);
  const double tail = 1 + 0.5 * kRegistersOnChip / (threads * registers);
  return crowding * waste * tail *
         (costs.instructions + load + static_cast<double>(costs.windows) * per_window + store);
}

/// Tries every tile along the plane's dimensions from `next` on.
void search_tiles(Stream& stream, const TileCosts& costs, size_t next, std::pair<double, Shape>& best) {
  if (next == stream.plane.size()) {
    best = std::min(best, std::pair(cost_of(stream, costs), stream.tile));
    return;
  }
  int64_t& side = stream.tile[stream.plane[next]];
  for (; side <= std::min(kLongestTileSide, costs.extents[stream.plane[next]]) &&
         dsl::element_count(stream.tile) <= kLargestTile;
       ++side) {
    search_tiles(stream, costs, next + 1, best);
  }
  side = 1;
}

void choose_tile(Context& context, TensorId scope, Stream& stream, const TileCosts& costs) {
  std::pair best{std::numeric_limits<double>::infinity(), stream.tile};
  search_tiles(stream, costs, 0, best);
  for (const size_t d : stream.plane) {
    std::vector<int64_t> sides(std::min(kLongestTileSide, costs.extents[d]));
    std::iota(sides.begin(), sides.end(), 1);
    stream.tile[d] = context.pick(scope, fmt::format("tile{}", d), best.second[d], sides);
  }
  if (dsl::element_count(stream.tile) > kLargestTile)
    throw Refusal("a stream's tile has at most 32 elements");
}

void count_shared_loads(const Expr& term, const Stream& stream, std::vector<double>& loads) {
  for (const Expr& read : dsl::collect({term}, Kind::read)) {
    std::vector<Expr> reduced = dsl::collect({read}, Kind::variable);
    std::erase_if(reduced, [&](const Expr& variable) { return variable->id < std::ssize(stream.tile); });
    for (const size_t d : stream.plane) {
      if (std::ranges::count(read->variables, static_cast<int>(d)) == 0)
        loads[d] += static_cast<double>(count_of(reduced));
    }
  }
}

/// Walks the outermost class of dimensions, unless threads must run along it to make accesses contiguous.
Stream orient(const Flow& flow, const Stage& last, const Distances& distances) {
  const std::vector<Expr> order = in_memory_order(access_of(flow, last.tensor, last.indices), last.indices);
  const auto fastest = static_cast<size_t>(order.back()->id);
  Stream stream{.tile = Shape(order.size(), 1)};
  for (const std::vector<size_t>& alike : distances.classes) {
    if (stream.walked.empty() && std::ranges::count(alike, fastest) == 0) stream.walked = alike;
  }
  for (const Expr& index : order) {
    const auto d = static_cast<size_t>(index->id);
    const bool is_crossed = distances.reach[d] != Interval{0, 0};
    if (d == fastest || (is_crossed && std::ranges::count(stream.walked, d) == 0)) stream.plane.push_back(d);
  }
  return stream;
}

class StreamFormer {
 public:
  explicit StreamFormer(Context& context)
      : context_(context), flow_(context.flow), readers_(readers_of(flow_)) {}

  std::vector<Stream> run() && {
    std::vector<Stream> streams;
    for (const Chain& chain : find_chains(context_)) {
      if (std::optional<Stream> stream = form(chain)) streams.push_back(std::move(*stream));
    }
    std::vector<Stage> stages;
    for (size_t position = 0; position < flow_.stages.size(); ++position) {
      if (!replacements_.contains(position)) stages.push_back(flow_.stages[position]);
      std::ranges::copy(replacements_[position], std::back_inserter(stages));
    }
    flow_.stages = std::move(stages);
    return streams;
  }

 private:
  std::optional<Stream> form(const Chain& chain) {
    const Stage& last = flow_.stages[chain.links.back().position];
    std::vector<std::vector<Expr>> offsets;
    for (const Chain::Link& link : chain.links)
      offsets.insert(offsets.end(), link.offsets.begin(), link.offsets.end());
    const Distances distances = distances_of(offsets);
    Stream stream = orient(flow_, last, distances);
    const TensorId scope = flow_.stages[chain.links.front().position].tensor;
    if (stream.plane.size() > 3) {
      context_.notes.push_back(fmt::format(
          "{} starts no stream: its planes would have more than 3 dimensions", context_.name_of(scope)));
      return std::nullopt;
    }
    stream.scope = scope;
    const std::optional<Pooling> pooling = pooling_after(last);
    stream.loaded_words = loaded_words(chain);
    choose_tile(context_, scope, stream, costs_of(chain, stream, distances, pooling));
    for (const Chain::Link& link : chain.links) {
      const Stage& stage = flow_.stages[link.position];
      const auto first = stream.walked.empty() ? std::nullopt : std::optional(stream.walked.front());
      replacements_[link.position] =
          link.box ? separate(context_, stage, *link.box, first) : std::vector{stage};
      for (const Stage& member : replacements_[link.position]) stream.members.push_back(member.tensor);
    }
    if (pooling) fold_pooling(stream, chain.links.back().position, *pooling);
    return stream;
  }

  /// A reader with a box window of its own may be a link of a later chain, which holds its value already.
  [[nodiscard]] std::optional<Pooling> pooling_after(const Stage& last) const {
    const std::set<size_t>& readers = readers_[last.tensor];
    if (flow_.tensors[last.tensor].slot || readers.size() != 1) return std::nullopt;
    const Stage& reader = flow_.stages[*readers.begin()];
    if (replacements_.contains(*readers.begin()) || !is_map(reader) || find_box_window(flow_, reader))
      return std::nullopt;
    return find_pooling(reader, last.tensor);
  }

  void fold_pooling(Stream& stream, size_t last, const Pooling& pooling) {
    Shape box;
    for (size_t d = 0; d < stream.tile.size(); ++d) box.push_back(std::gcd(stream.tile[d], pooling.runs[d]));
    if (dsl::element_count(box) == 1 || !context_.pick_flag(stream.scope, "pool_ahead", true)) return;
    const Stage pooled =
        pool_ahead(context_, flow_.stages[*readers_[pooling.read->id].begin()], pooling, box);
    replacements_[last].push_back(pooled);
    stream.members.push_back(pooled.tensor);
    stream.folds[pooled.tensor] = box;
  }

  /// Per element of `stage`, from tensors that are about as large and not among `held`. Looks into a
  /// temporary that is likely to be inlined.
  [[nodiscard]] double words_read(const Stage& stage, const std::set<TensorId>& held,
                                  bool looks_inside) const {
    const auto elements = static_cast<double>(count_of(stage.indices));
    double words = 0;
    for (const Access& read : reads_by_size(flow_, {stage.value})) {
      if (held.contains(read.tensor) || 2 * read.bytes < elements * read.element_bytes) continue;
      const auto source = std::ranges::find(flow_.stages, read.tensor, &Stage::tensor);
      const bool is_inlined = looks_inside && source != flow_.stages.end() && is_map(*source) &&
                              !flow_.tensors[read.tensor].slot && readers_[read.tensor].size() == 1 &&
                              instruction_estimate({source->value}) < kShortValue;
      words += is_inlined ? words_read(*source, {}, false) : read.bytes / elements / 4;
    }
    return words;
  }

  [[nodiscard]] int64_t loaded_words(const Chain& chain) const {
    std::set<TensorId> held;
    double words = 0;
    for (const Chain::Link& link : chain.links) {
      words += words_read(flow_.stages[link.position], held, true);
      for (const TensorId tensor : tensors_read(flow_.stages[link.position])) held.insert(tensor);
      held.insert(flow_.stages[link.position].tensor);
    }
    return std::llround(words);
  }

  [[nodiscard]] TileCosts costs_of(const Chain& chain, const Stream& stream, const Distances& distances,
                                   const std::optional<Pooling>& pooling) const {
    const size_t rank = distances.reach.size();
    TileCosts costs{Shape(rank, 1),
                    distances.reach,
                    pooling ? pooling->runs : Shape(rank, 1),
                    0,
                    chain.windows,
                    chain.history_words + stream.loaded_words};
    costs.stored_row = flow_.stages[chain.links.back().position].indices[stream.plane.back()]->bounds.size();
    costs.shared_loads.resize(rank);
    for (const Chain::Link& link : chain.links) {
      const Stage& stage = flow_.stages[link.position];
      for (size_t d = 0; d < rank; ++d)
        costs.extents[d] =
            std::max({costs.extents[d], stage.indices[d]->bounds.size(), link.box ? link.box->shape[d] : 0});
      costs.instructions +=
          link.box ? 4 + instruction_estimate({link.box->term}) : instruction_estimate({stage.value}) / 2;
      if (link.box) count_shared_loads(link.box->term, stream, costs.shared_loads);
      costs.element_bytes = std::max<int64_t>(costs.element_bytes, dsl::size_in_bytes(stage.value->type));
    }
    for (size_t d = 0; d < rank; ++d) {
      const auto extent = static_cast<double>(costs.extents[d]);
      if (!stream.walked.empty() && d == stream.walked.front()) {
        costs.plane_count *= std::max(1.0, extent / kShortestSegment);
      } else if (std::ranges::count(stream.plane, d) == 0) {
        costs.plane_count *= extent;
      }
    }
    return costs;
  }

  Context& context_;
  Flow& flow_;
  std::vector<std::set<size_t>> readers_;
  std::map<size_t, std::vector<Stage>> replacements_;  ///< By position.
};

}  // namespace

std::vector<Stream> form_streams(Context& context) { return StreamFormer(context).run(); }

std::set<TensorId> kept_on_chip(const Flow& flow, const std::vector<Stream>& streams) {
  const std::vector<std::set<size_t>> readers = readers_of(flow);
  std::set<TensorId> kept;
  for (const Stream& stream : streams) {
    const auto is_member = [&](size_t reader) {
      return std::ranges::count(stream.members, flow.stages[reader].tensor) > 0;
    };
    for (const TensorId member : stream.members) {
      if (!flow.tensors[member].slot && std::ranges::all_of(readers[member], is_member)) kept.insert(member);
    }
  }
  return kept;
}

}  // namespace tc::polyhedral
