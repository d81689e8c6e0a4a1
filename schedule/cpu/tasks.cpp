#include "schedule/cpu/tasks.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <numeric>
#include <utility>

#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/bounds.h"
#include "plan/processor.h"
#include "transform/analysis/traffic.h"

namespace tc::schedule::cpu {
namespace {

constexpr double kMostWorkspaceBytes = 64 << 20;
constexpr double kMostTasks = 1 << 30;

/// What the tiles of `index` must be multiples of, for the register tile of `nest`.
int64_t unit_of(const Nest& nest, const Expr& index) {
  const RegisterTile& tile = nest.tile;
  if (tile.transposes && index == tile.row) return tile.rows;
  if (std::ranges::count(tile.along, index) == 0) return 1;
  if (index != tile.along.front()) return extent_of(index).typical();
  return tile.step() / std::gcd(tile.step(), count_of({tile.along.begin() + 1, tile.along.end()}).divisor());
}

/// The least multiple of `axis.unit` that makes the tile of `index` a multiple of `unit`.
int64_t widened_unit(const Axis& axis, const Axis::Index& index, int64_t unit) {
  const int64_t own = index.per * (unit / std::gcd(unit, index.times));
  const int64_t whole = axis.extent.typical();
  return axis.unit >= whole || own >= whole ? whole
                                            : dsl::element_count({axis.unit / std::gcd(axis.unit, own), own});
}

/// Sets the halos of an axis.
class HaloFinder {
 public:
  HaloFinder(const Flow& flow, const std::vector<const Nest*>& nests, const std::set<TensorId>& local)
      : nests_(nests) {
    std::map<TensorId, size_t> writers;
    for (size_t n = 0; n < nests.size(); ++n) {
      for (const Expr& read : writers.empty() ? std::vector<Expr>{} : reads_in(flow, *nests[n])) {
        if (writers.contains(read->id)) reads_.push_back({writers.at(read->id), n, read});
      }
      for (const Write& write : nests[n]->writes) writers[write.tensor] = n;
      is_local_.push_back(std::ranges::all_of(
          nests[n]->writes, [&](const Write& write) { return local.contains(write.tensor); }));
    }
    std::ranges::reverse(reads_);
  }

  /// Whether tasks may compute only some of the nest's points, and some twice.
  [[nodiscard]] bool is_local(size_t nest) const { return is_local_[nest]; }

  /// False if a task would need what another one stores.
  [[nodiscard]] bool add_halos(Axis& axis) const {
    return std::ranges::all_of(reads_, [&](const Read& one) {
      const Axis::Index& reader = axis.indices[one.reader];
      Axis::Index& writer = axis.indices[one.writer];
      const auto pace = polyhedral::pace_of(one.read->operands[writer.variable->id], reader.variable);
      if (!pace || reader.times * pace->times * writer.per != writer.times * pace->per * reader.per)
        return false;
      const int64_t unit = unit_of(*nests_[one.writer], writer.variable);
      const auto widen = [&](int64_t& halo, int64_t of_reader, int64_t beyond) {
        halo = dsl::round_up(std::max(halo, dsl::ceil_quotient(of_reader * pace->times, pace->per) + beyond),
                             unit);
      };
      widen(writer.before, reader.before, -pace->offsets.min);
      widen(writer.after, reader.after, pace->offsets.max + 1 - pace->times);
      return is_local(one.writer) || writer.before + writer.after == 0;
    });
  }

 private:
  struct Read {
    size_t writer = 0;
    size_t reader = 0;
    Expr read;
  };

  const std::vector<const Nest*>& nests_;
  std::vector<Read> reads_;     ///< Those of the last nest first.
  std::vector<bool> is_local_;  ///< Per nest.
};

/// The loops of `band` that are worth cutting, in the order of the last nest. Those in turn come first.
std::vector<Axis> axes_of(const std::vector<const Nest*>& nests, const polyhedral::Band& band,
                          const HaloFinder& halos) {
  std::vector<Axis> axes;
  for (const Expr& index : nests.back()->indices) {
    const auto loop =
        std::ranges::find(band, index, [](const auto& one) { return one.rbegin()->second.variable; });
    if (loop == band.end()) continue;
    const int64_t last_grain = loop->rbegin()->second.grain;
    const bool is_in_turn = nests.back()->order_of(index) == Order::in_turn;
    Axis axis{{}, extent_of(index), 1, is_in_turn ? 1 : extent_of(index).typical(), is_in_turn};
    bool covers_all = true;  // The last nest's tiles count for all.
    for (const auto& [number, own] : *loop) {
      const auto& [variable, grain] = own;
      const Nest& nest = *nests[axis.indices.size()];
      const int64_t common = std::gcd(grain, last_grain);
      axis.indices.push_back({variable, grain / common, last_grain / common});
      axis.unit = widened_unit(axis, axis.indices.back(), unit_of(nest, variable));
      covers_all =
          covers_all && (halos.is_local(axis.indices.size() - 1) ||
                         ceil_quotient(extent_of(variable), grain) == ceil_quotient(axis.extent, last_grain));
    }
    if (covers_all && (is_in_turn || axis.unit < axis.extent.typical()) && halos.add_halos(axis))
      axes.push_back(std::move(axis));
  }
  std::ranges::stable_sort(axes, std::greater(), &Axis::is_in_turn);
  return axes;
}

/// From the whole axis down, about halving. They are whole register tiles where that is easy.
std::vector<int64_t> tiles_worth_trying(const Tasks& tasks, const Axis& axis) {
  constexpr int64_t kMostUnit = 192;
  if (axis.is_in_turn) return {1};
  Axis even = axis;
  for (size_t n = 0; n < tasks.nests.size(); ++n) {
    const RegisterTile& tile = tasks.nests[n]->tile;
    const int64_t unit =
        widened_unit(even, axis.indices[n], tile.row == axis.indices[n].variable ? tile.rows : 1);
    if (unit <= kMostUnit && unit < axis.extent.typical()) even.unit = unit;
  }
  std::vector<int64_t> tiles{axis.extent.typical()};
  for (int64_t length = tiles.front(); length > 1;) {
    length = dsl::ceil_quotient(length, 2);
    const int64_t tile = dsl::round_up(length, 2 * length > even.unit ? even.unit : axis.unit);
    if (tile < tiles.back()) tiles.push_back(tile);
  }
  return tiles;
}

double workspace_bytes(const Flow& flow, const Tasks& tasks) {
  double bytes = 0;
  for (const TensorId tensor : tasks.local)
    bytes += bytes_of(
        {.type = flow.tensors[tensor].type, .shape = dsl::as_extents(most_of(tasks.tile_of(flow, tensor)))});
  return bytes;
}

bool is_feasible(const Flow& flow, const Tasks& tasks) {
  return workspace_bytes(flow, tasks) <= kMostWorkspaceBytes &&
         static_cast<double>(tasks.count().most()) <= kMostTasks;
}

/// Adds up the arithmetic of a task, and the time that its bytes take from wherever they are.
class TaskTimer {
 public:
  TaskTimer(const Context& context, const Tasks& tasks)
      : flow_(context.flow), processor_(*context.target.processor), tasks_(tasks) {
    for (const Nest* nest : tasks.nests) {
      std::vector<Expr>& accesses = accesses_.emplace_back(reads_in(flow_, *nest));
      for (const Write& write : nest->writes) {
        if (write.tensor == kNoTensor) continue;
        accesses.push_back(target_of(flow_, write));
        written_.insert(write.tensor);
      }
    }
  }

  [[nodiscard]] double cycles() const {
    constexpr double kTaskCycles = 150;
    constexpr double kWakingCycles = 12'000;
    constexpr double kRoundCycles = 3000;
    constexpr double kUnhiddenShare = 0.5;  // Of the lesser of arithmetic and traffic.
    const double live = live_share();
    double arithmetic = 0;
    for (size_t n = 0; n < tasks_.nests.size(); ++n) {
      const Nest& nest = *tasks_.nests[n];
      const bool is_trimmed = nest.live || tasks_.local.contains(nest.writes.front().tensor);
      arithmetic += nest.tile.cycles * share_of(n) * (is_trimmed ? live : 1);
    }
    const auto [less, more] = std::minmax({arithmetic, memory_cycles() * live});
    const double task = kTaskCycles * processor_.fixed_costs + more + kUnhiddenShare * less;
    double rounds = 1;
    double together = 1;  // The last tile of an axis may be short.
    for (const Axis& axis : tasks_.axes)
      (axis.is_in_turn ? rounds : together) *=
          static_cast<double>(axis.extent.typical()) / static_cast<double>(axis.tile);
    const auto threads = static_cast<double>(processor_.threads);
    if (together == 1 || threads == 1) return rounds * together * task;
    // At the end, the other cores wait for about half a task.
    return (kWakingCycles + rounds * kRoundCycles) * processor_.fixed_costs +
           rounds * task * std::max(1.0, (together + (threads - 1) / 2) / threads);
  }

 private:
  struct Traffic {
    double bytes = 0;
    double run_bytes = 0;  ///< How many lie side by side.
    int nests = 0;
  };

  [[nodiscard]] int64_t extent_in_task(size_t nest, const Expr& variable) const {
    for (const Axis& axis : tasks_.axes) {
      if (axis.indices[nest].variable != variable) continue;
      // The first tile and the last have a halo on one side only.
      const int64_t reach = axis.reach_in(nest).typical();
      return reach -
             (reach - axis.tile_in(nest).typical()) / dsl::ceil_quotient(axis.extent.typical(), axis.tile);
    }
    const Nest& own = *tasks_.nests[nest];
    const bool is_reduced = own.reduction && std::ranges::count(own.reduction->operands, variable) > 0;
    const int64_t whole = extent_of(variable).typical();
    return is_reduced ? std::min(whole, point_count(own.reduction)) : whole;
  }

  [[nodiscard]] double share_of(size_t n) const {
    const Nest& nest = *tasks_.nests[n];
    double share = 1;
    for (const Expr& index : nest.indices) {
      const int64_t rows = index == nest.tile.row ? nest.tile.rows : 1;
      share *= static_cast<double>(dsl::round_up(extent_in_task(n, index), rows)) /
               static_cast<double>(dsl::round_up(extent_of(index).typical(), rows));
    }
    return share;
  }

  /// A task computes the terms that are live anywhere in its tile. A mask is taken to be a triangle.
  [[nodiscard]] double live_share() const {
    double share = 1;
    for (const Axis& axis : tasks_.axes) {
      for (size_t n = 0; n < tasks_.nests.size(); ++n) {
        const std::optional<LiveTerms>& live = tasks_.nests[n]->live;
        if (live && dsl::uses(live->condition, axis.indices[n].variable))
          share = std::min(
              share, (1 + static_cast<double>(axis.tile) / static_cast<double>(axis.extent.typical())) / 2);
      }
    }
    return share;
  }

  /// About how many values `subscript` takes in a task.
  [[nodiscard]] double reach_of(size_t nest, const Expr& subscript) const {
    if (subscript->kind == Kind::variable) return static_cast<double>(extent_in_task(nest, subscript));
    if (const std::optional<int64_t> divisor = divisor_of(subscript, Op::divide))
      return std::ceil(reach_of(nest, subscript->operands[0]) / static_cast<double>(*divisor));
    if (subscript->is_size) return 1;
    if (is_apply(subscript, Op::multiply) && subscript->operands[0]->is_size)
      return 1 + (reach_of(nest, subscript->operands[1]) - 1) *
                     std::abs(static_cast<double>(subscript->operands[0]->typical));
    double reach = 1;
    // A condition adds no values, and a search's conditions share so much that a walk of them would not end.
    for (size_t k = is_apply(subscript, Op::select) ? 1 : 0; k < subscript->operands.size(); ++k) {
      const double own = reach_of(nest, subscript->operands[k]);
      reach = subscript->kind == Kind::linear
                  ? reach + (own - 1) * std::abs(static_cast<double>(subscript->coefficients[k]))
              : subscript->kind == Kind::read ? reach * own
                                              : std::max(reach, own);
    }
    return reach;
  }

  [[nodiscard]] Traffic traffic_of(size_t nest, const Expr& access) const {
    const Tensor& tensor = flow_.tensors[access->id];
    const double element_bytes = dsl::size_in_bytes(tensor.type);
    std::multimap<int64_t, double> reaches;  // By stride.
    for (size_t d = 0; d < tensor.shape.size(); ++d)
      reaches.emplace(
          std::abs(tensor.strides[d].typical()),
          std::min(reach_of(nest, access->operands[d]), static_cast<double>(tensor.shape[d].typical())));
    Traffic traffic{element_bytes, element_bytes};
    for (const auto& [stride, reach] : reaches) {
      traffic.bytes *= stride == 0 ? 1 : reach;
      if (static_cast<double>(stride) * element_bytes == traffic.run_bytes) traffic.run_bytes *= reach;
    }
    return traffic;
  }

  [[nodiscard]] double memory_cycles() const {
    constexpr double kCachedCyclesPerByte = 0.015;
    constexpr double kSharedCyclesPerByte = 0.04;
    constexpr double kFarCyclesPerByte = 0.12;
    constexpr double kRunBytes = 256;  // What starting a run costs.
    std::map<TensorId, Traffic> all;
    for (size_t n = 0; n < accesses_.size(); ++n) {
      std::set<TensorId> seen;
      for (const Expr& access : accesses_[n]) {
        const Traffic own = traffic_of(n, access);
        Traffic& known = all[access->id];
        if (own.bytes > known.bytes) known = {own.bytes, own.run_bytes, known.nests};
        known.nests += seen.insert(access->id).second ? 1 : 0;
      }
    }
    const auto cache_bytes = static_cast<double>(processor_.l2_bytes);
    double kept = 0;
    for (const auto& [tensor, traffic] : all) kept += traffic.nests > 1 ? traffic.bytes / cache_bytes : 0;
    const double again = kCachedCyclesPerByte +
                         std::clamp(kept - 0.5, 0.0, 1.0) * (kSharedCyclesPerByte - kCachedCyclesPerByte) +
                         std::min(kept / kLastCacheShare, 4.0) * kSharedCyclesPerByte;
    const auto count = static_cast<double>(tasks_.count().typical());
    double cycles = 0;
    for (const auto& [tensor, traffic] : all) {
      const double bytes = bytes_of(flow_.tensors[tensor]);
      const bool is_written = written_.contains(tensor);
      // What several tasks read comes from memory once, and then from the last cache.
      const double reuse = is_written || traffic.bytes > kLastCacheShare * cache_bytes
                               ? 1
                               : std::max(1.0, traffic.bytes * count / bytes);
      const double outside = 2 * bytes <= cache_bytes
                                 ? kCachedCyclesPerByte
                                 : kSharedCyclesPerByte + (kFarCyclesPerByte - kSharedCyclesPerByte) / reuse;
      const double first = tasks_.local.contains(tensor)
                               ? again
                               : outside * (is_written ? 2 : 1) * (1 + kRunBytes / traffic.run_bytes);
      cycles += traffic.bytes * (first + (traffic.nests - 1) * again);
    }
    return cycles;
  }

  const Flow& flow_;
  const Processor& processor_;
  const Tasks& tasks_;
  std::vector<std::vector<Expr>> accesses_;  ///< Per nest.
  std::set<TensorId> written_;
};

/// Halves one tile after another, always the one that does least harm, and keeps the best on the way.
std::optional<Tasks> with_best_tiles(const Context& context, Tasks tasks) {
  const TaskTimer timer(context, tasks);
  std::vector<std::vector<int64_t>> tiles;
  for (const Axis& axis : tasks.axes) tiles.push_back(tiles_worth_trying(tasks, axis));
  std::optional<Tasks> best;
  while (true) {
    tasks.cycles = timer.cycles();
    if ((!best || tasks.cycles < best->cycles) && is_feasible(context.flow, tasks)) best = tasks;
    std::optional<std::pair<double, size_t>> next;
    for (size_t a = 0; a < tiles.size(); ++a) {
      if (tiles[a].size() == 1) continue;
      tasks.axes[a].tile = tiles[a][1];
      const std::pair own(timer.cycles(), a);
      next = std::min(next.value_or(own), own);
      tasks.axes[a].tile = tiles[a][0];
    }
    if (!next) return best;
    tiles[next->second].erase(tiles[next->second].begin());
    tasks.axes[next->second].tile = tiles[next->second][0];
  }
}

}  // namespace

Extent Axis::tile_in(size_t nest) const {
  const Index& index = indices[nest];
  const Extent whole = extent_of(index.variable);
  return is_cut() ? std::min(tile * index.times / index.per, whole.most()) : whole;
}

Extent Axis::reach_in(size_t nest) const {
  const Index& index = indices[nest];
  if (!is_cut()) return tile_in(nest);
  return std::min(tile_in(nest).most() + index.before + index.after, extent_of(index.variable).most());
}

Extent Tasks::rounds() const {
  Extent all = 1;
  for (const Axis& axis : axes) all *= axis.is_in_turn ? axis.extent : 1;
  return all;
}

Extent Tasks::count_per_round() const {
  Extent all = 1;
  for (const Axis& axis : axes) all *= axis.is_in_turn ? 1 : axis.tile_count();
  return all;
}

Extents Tasks::tile_of(const Flow& flow, TensorId tensor) const {
  Extents shape = flow.tensors[tensor].shape;
  for (size_t n = 0; n < nests.size(); ++n) {
    if (std::ranges::count(nests[n]->writes, tensor, &Write::tensor) == 0) continue;
    for (const Axis& axis : axes) shape[axis.indices[n].variable->id] = axis.reach_in(n);
  }
  return shape;
}

std::optional<Tasks> plan_tasks(const Context& context, const std::vector<const Nest*>& nests,
                                const polyhedral::Band& band, std::set<TensorId> local) {
  std::vector<Axis> axes = axes_of(nests, band, HaloFinder(context.flow, nests, local));
  return with_best_tiles(context, {nests, std::move(axes), std::move(local)});
}

void pick_tiles(Context& context, Tasks& tasks) {
  constexpr int64_t kFarthest = 8;
  const TensorId owner = tasks.nests.back()->owner;
  if (std::ranges::count(tasks.nests.back()->orders, Order::lockstep) > 0) {
    polyhedral::Band all_loops;
    for (const Expr& index : tasks.nests.back()->indices) all_loops.push_back({{0, {index}}});
    std::optional<Tasks> in_rounds = plan_tasks(context, tasks.nests, all_loops, {});
    if (in_rounds && context.pick_flag(owner, "rounds", in_rounds->cycles < tasks.cycles))
      tasks = *std::move(in_rounds);
  }
  for (size_t a = 0; a < tasks.axes.size() && owner != kNoTensor; ++a) {
    Axis& axis = tasks.axes[a];
    if (axis.is_in_turn) continue;
    const auto is_legal = [&](int64_t tile) {
      const int64_t whole = axis.extent.typical();
      if (tile < 1 || tile > whole || (tile % axis.unit != 0 && tile != whole)) return false;
      Tasks trial = tasks;
      trial.axes[a].tile = tile;
      return is_feasible(context.flow, trial);
    };
    std::vector<int64_t> tiles = tiles_worth_trying(tasks, axis);
    std::erase_if(tiles, [&](int64_t tile) {
      return tile / kFarthest > axis.tile || tile < axis.tile / kFarthest || !is_legal(tile);
    });
    std::ranges::reverse(tiles);
    // A scatter shares its scope with the map of its initial values.
    axis.tile = context.pick(owner, fmt::format("{}{}", tasks.nests.back()->is_map ? "tile" : "points", a),
                             axis.tile, tiles, is_legal);
  }
  tasks.cycles = TaskTimer(context, tasks).cycles();
}

}  // namespace tc::schedule::cpu
