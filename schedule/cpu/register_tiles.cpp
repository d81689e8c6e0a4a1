#include "schedule/cpu/register_tiles.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <functional>
#include <set>
#include <tuple>
#include <unordered_set>
#include <utility>

#include "dsl/algebra/linear.h"
#include "dsl/algebra/ragged.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "dsl/algebra/tuples.h"
#include "dsl/bounds.h"
#include "dsl/op_table.h"
#include "kernel/ir.h"
#include "plan/processor.h"
#include "schedule/cpu/operands.h"
#include "schedule/cpu/reductions.h"
#include "transform/analysis/traffic.h"
#include "transform/products/product.h"

namespace tc::schedule::cpu {
namespace {

// In cycles of a core that starts two operations on vectors in each, as most do.
constexpr double kOperationCycles = 0.5;
constexpr double kNearLoadCycles = 0.5;  ///< From the first cache.
constexpr double kFarLoadCycles = 1.5;
constexpr double kShuffledLoadCycles = 4;
constexpr double kCyclesPerGatheredLane = 1.25;
/// They are masked, and wait for masked loads. Measured on Zen 5, with a sparse matrix times a vector.
constexpr double kSlowdownOfRaggedGathers = 4;
constexpr double kScatteringPerGathering = 1.6;  ///< Measured on Zen 5.
constexpr double kLatencyCycles = 4;
constexpr double kRoundTripCycles = 8;  ///< From one value of a recurrence to the next.
constexpr double kLoopCycles = 2;
constexpr double kCyclesAcrossLanes = 8;  ///< To reduce a vector.
/// Each row is one more stream for the prefetchers.
constexpr double kSlowdownPerRow = 0.005;
/// Code must be compiled and fetched. This keeps the tiles of small nests small.
constexpr double kCyclesPerInstructionOfCode = 16;

/// For each vector. A round of shuffles halves what is left to do.
double transposing_cycles(int64_t lanes) {
  constexpr double kRoundCycles = 1.5;
  return kRoundCycles * std::log2(static_cast<double>(lanes));
}

/// What some expressions cost at one point.
struct Work {
  double instructions = 0;
  double operations = 0;
  double load_cycles = 0;
  double gathers = 0;
};

/// By whether it differs from vector to vector (1) and from row to row (2).
using TileWork = std::array<Work, 4>;

Work total_of(const TileWork& work, int64_t vectors, int64_t rows) {
  Work total;
  for (size_t kind = 0; kind < work.size(); ++kind) {
    const auto copies = static_cast<double>((kind % 2 != 0 ? vectors : 1) * (kind / 2 != 0 ? rows : 1));
    total.instructions += copies * work[kind].instructions;
    total.operations += copies * work[kind].operations;
    total.load_cycles += copies * work[kind].load_cycles;
    total.gathers += copies * work[kind].gathers;
  }
  return total;
}

double cycles_of(const Work& work, int64_t lanes) {
  constexpr double kUnhiddenShare = 0.1;
  const double load_cycles =
      work.load_cycles + work.gathers * kCyclesPerGatheredLane * static_cast<double>(lanes);
  const auto [less, more] = std::minmax({work.operations * kOperationCycles, load_cycles});
  return more + kUnhiddenShare * less;
}

/// Most of the work on indices and conditions leaves the innermost loop.
double operations_of(const Expr& node) {
  constexpr double kOnIndices = 0.25;
  if (node->type == Type::boolean || node->type == Type::int64) return kOnIndices;
  if (is_apply(node, Op::roots)) return 0;
  if (is_apply(node, Op::clamp_unit)) return 2;
  return is_apply(node, Op::word_product) || is_apply(node, Op::pack_bfloat16)
             ? 1
             : info_of(node->op).instructions;
}

/// Such a `select` becomes the mask of a load, and most of its condition is settled outside the loop.
bool is_padded_read(const Expr& node) {
  return is_apply(node, Op::select) && node->operands[1]->kind == Kind::read &&
         node->operands[2]->kind == Kind::constant && dsl::collect({node->operands[0]}, Kind::read).empty();
}

/// Only such a stride lets a vector be loaded by whole registers.
std::optional<int64_t> fixed_stride(const Flow& flow, const Expr& read, const Expr& variable) {
  const std::optional<Extent> stride = exact_stride(flow, read, variable);
  return stride ? stride->constant() : std::nullopt;
}

class WorkCounter {
 public:
  WorkCounter(const Context& context, const RegisterTile& tile, const std::vector<Table>& tables,
              std::vector<Expr> transposed = {})
      : context_(context),
        lane_(tile.lane_variable()),
        row_(tile.row),
        lanes_(tile.lanes),
        tables_(tables),
        transposed_(std::move(transposed)) {}

  /// Leaves out what is the same for all values of `loops`, if there are any.
  void add(const Expr& node, double repeats, const std::vector<Expr>& loops = {}) {
    if (node->variables.empty() || node->kind == Kind::variable ||
        (!loops.empty() && used_by(node, loops).empty()) || !seen_.insert(node).second)
      return;
    if (std::ranges::count(tables_, node, &Table::part) > 0) return add_load(node, repeats, kFarLoadCycles);
    if (std::ranges::count(transposed_, node) > 0) {
      add_operations(node, repeats, instruction_estimate({node}));
      return add_load(node, repeats, transposing_cycles(lanes_));
    }
    if (node->kind == Kind::read) return add_access(node, repeats);
    if (node->kind == Kind::reduce)
      return add_terms(node, repeats * static_cast<double>(point_count(node)),
                       loops.empty() ? loops : joined(loops, bound_variables(node)));
    if (node->kind == Kind::apply) add_operations(node, repeats, operations_of(node));
    if (is_padded_read(node)) return add(node->operands[1], repeats, loops);
    for (const Expr& operand : node->operands) add(operand, repeats, loops);
  }

  void add_terms(const Expr& reduction, double repeats, const std::vector<Expr>& loops) {
    const Expr& body = reduction->operands.back();
    if (reduction->op != Op::add || !(is_apply(body, Op::multiply) || is_apply(body, Op::word_product)))
      add_operations(body, repeats, 1);
    add(body, repeats, loops);
  }

  void add_access(const Expr& read, double repeats, bool is_store = false) {
    const int64_t stride = lane_ ? fixed_stride(context_.flow, read, lane_).value_or(Interval{}.max) : 0;
    if (stride == 2 || stride == -1) return add_load(read, repeats, kShuffledLoadCycles);
    if (stride != 0 && stride != 1) {
      work_of(read).gathers += repeats * (is_store ? kScatteringPerGathering : 1);
      work_of(read).instructions += repeats * kShortReduction;
      return;
    }
    const bool is_near = access_of(context_.flow, read->id, read->operands).bytes <=
                         static_cast<double>(context_.target.processor->l1_bytes);
    add_load(read, repeats, is_near ? kNearLoadCycles : kFarLoadCycles);
  }

  void skip(const std::vector<Expr>& nodes) { seen_.insert(nodes.begin(), nodes.end()); }
  [[nodiscard]] const TileWork& work() const { return work_; }

 private:
  Work& work_of(const Expr& node) {
    return work_[(lane_ && dsl::uses(node, lane_) ? 1 : 0) + (row_ && dsl::uses(node, row_) ? 2 : 0)];
  }

  void add_load(const Expr& node, double repeats, double vector_cycles) {
    work_of(node).load_cycles +=
        repeats * (lane_ && dsl::uses(node, lane_) ? vector_cycles : kNearLoadCycles);
    work_of(node).instructions += repeats;
  }

  void add_operations(const Expr& node, double repeats, double count) {
    work_of(node).operations += repeats * count;
    work_of(node).instructions += repeats * count;
  }

  const Context& context_;
  Expr lane_;
  Expr row_;
  int64_t lanes_;
  const std::vector<Table>& tables_;
  std::vector<Expr> transposed_;
  std::unordered_set<Expr> seen_;
  TileWork work_;
};

class TileLister {
 public:
  TileLister(const Context& context, const Nest& nest, bool may_store_totals)
      : context_(context),
        flow_(context.flow),
        processor_(*context.target.processor),
        nest_(nest),
        reduced_(nest.reduced()),
        accesses_(dsl::collect(nest.expressions(), Kind::read)),
        may_store_totals_(may_store_totals && nest.reduction) {
    for (const Write& write : nest.writes) {
      if (write.tensor != kNoTensor) accesses_.push_back(target_of(flow_, write));
    }
  }

  std::vector<RegisterTile> list() && {
    add_tiles_along({});
    for (const Expr& variable : joined(free_indices(), reduced_)) add_tiles_along(merged_with(variable));
    return std::move(tiles_);
  }

 private:
  /// The innermost few of which a tile may take several values.
  [[nodiscard]] std::vector<Expr> free_indices() const {
    constexpr size_t kMostIndices = 8;
    const std::vector<Expr> fixed = indices_of_ends(nest_);
    std::vector<Expr> indices;
    for (size_t k = nest_.indices.size(); k-- > 0 && indices.size() < kMostIndices;) {
      if (nest_.orders[k] != Order::in_turn && std::ranges::count(fixed, nest_.indices[k]) == 0)
        indices.push_back(nest_.indices[k]);
    }
    return indices;
  }

  /// A short variable would leave lanes empty, so it takes in those that continue it in every access.
  [[nodiscard]] std::vector<Expr> merged_with(const Expr& variable) const {
    constexpr int64_t kWholeTile = 64;
    constexpr int64_t kLongRow = 256;
    const bool is_reduced = std::ranges::count(reduced_, variable) > 0;
    std::vector<Expr> along{variable};
    while (count_of(along).typical() < kLongRow && !count_of(along).is_multiple_of(kWholeTile) &&
           is_only_a_subscript(along.front())) {
      const std::vector<Expr> others = is_reduced ? reduced_ : free_indices();
      const auto outer = std::ranges::find_if(others, [&](const Expr& other) {
        return std::ranges::count(along, other) == 0 &&
               (is_reduced || nest_.order_of(other) == nest_.order_of(variable)) && continues(other, along) &&
               is_only_a_subscript(other);
      });
      if (outer == others.end()) break;
      along.insert(along.begin(), *outer);
    }
    return along;
  }

  [[nodiscard]] bool continues(const Expr& outer, const std::vector<Expr>& along) const {
    return std::ranges::all_of(accesses_, [&](const Expr& access) {
      return is_dense_along(flow_, access, along.back()) &&
             exact_stride(flow_, access, outer) ==
                 *exact_stride(flow_, access, along.back()) * count_of(along);
    });
  }

  /// Whether each use of `variable` runs over a whole dimension.
  [[nodiscard]] bool is_only_a_subscript(const Expr& variable) const {
    bool is_so = !nest_.live || !dsl::uses(nest_.live->condition, variable);
    dsl::visit(joined(nest_.expressions(), accesses_), [&](const Expr& node) {
      for (size_t k = 0; k < node->operands.size() && node->kind != Kind::reduce; ++k) {
        if (node->operands[k] == variable)
          is_so =
              is_so && node->kind == Kind::read && flow_.tensors[node->id].shape[k] == extent_of(variable);
      }
    });
    return is_so && std::ranges::count(nest_.writes, variable, &Write::value) == 0 &&
           !(nest_.reduction && nest_.reduction->operands.back() == variable);
  }

  /// A vector of the widest type that differs from lane to lane fills a register.
  [[nodiscard]] int64_t most_lanes(const Expr& lane) const {
    int bytes = sizeof(float);
    dsl::visit(nest_.expressions(), [&](const Expr& node) {
      const bool is_total = node->kind == Kind::member && std::ranges::count(reduced_, lane) > 0;
      if ((dsl::uses(node, lane) || is_total) && node->kind != Kind::linear && node->kind != Kind::variable)
        bytes = std::max(bytes, dsl::size_in_bytes(ir::local_type(node)));
    });
    return processor_.vector_bytes / bytes;
  }

  void add_tiles_along(const std::vector<Expr>& along) {
    constexpr int64_t kLeastLanes = 4;
    tables_ = tables_for(context_, nest_, along);
    RegisterTile tile{.along = along};
    most_lanes_ = along.empty() ? 1 : most_lanes(along.back());
    tile.lanes = std::min(most_lanes_, std::max(kLeastLanes, power_above(count_of(along).typical())));
    add_tiles_like(tile);
    for (const Expr& row : free_indices()) {
      tile.row = row;
      if (std::ranges::count(along, row) > 0) continue;
      if (nest_.reduction ? dsl::uses(nest_.reduction, row) : along.empty() && waits_for_itself())
        add_tiles_like(tile);
      if (!nest_.reduction && along.size() == 1) add_transposing_tiles(tile);
    }
  }

  void add_transposing_tiles(RegisterTile tile) {
    constexpr double kLongFormula = 32;
    if (instruction_estimate(nest_.expressions()) > kLongFormula || !tables_.empty() ||
        parts_to_transpose(flow_, nest_, tile.along.back(), tile.row).empty())
      return;
    tile.transposes = true;
    for (; tile.lanes >= 4; tile.lanes /= 2) {
      tile.rows = tile.lanes;
      const auto [step, rest] = work_of(tile);
      add_estimated(tile, step, rest);
    }
  }

  void add_tiles_like(RegisterTile tile) {
    constexpr int64_t kMostVectors = 8;
    constexpr int64_t kMostRows = 8;
    constexpr double kMostInstructions = 256;
    const auto [step, rest] = work_of(tile);
    const bool reduces_lanes = std::ranges::count(reduced_, tile.lane_variable()) > 0;
    const int64_t members = nest_.reduction ? std::ssize(members_of(nest_.reduction)) : 0;
    const int64_t most_vectors =
        tile.along.empty() ? 1
                           : std::min(nest_.reduction ? kMostVectors : kMostVectors / 2,
                                      dsl::ceil_quotient(count_of(tile.along).typical(), tile.lanes));
    for (tile.vectors = 1; tile.vectors <= most_vectors; ++tile.vectors) {
      if (!std::has_single_bit(static_cast<uint64_t>(tile.vectors)) && tile.vectors != most_vectors &&
          !tile.row)
        continue;
      const int64_t least_rows = tile.row ? 2 : 1;
      for (tile.rows = least_rows;
           tile.rows <= (tile.row ? std::min(kMostRows, extent_of(tile.row).typical()) : 1); ++tile.rows) {
        const int64_t totals = members * tile.rows * (reduces_lanes && members > 1 ? 1 : tile.vectors);
        const double instructions =
            total_of(nest_.reduction ? step : rest, tile.vectors, tile.rows).instructions;
        const bool fits = totals + (tile.row ? tile.vectors : 0) + 2 <= processor_.vector_registers &&
                          instructions <= kMostInstructions;
        if (fits || tile.vectors * tile.rows == 1) add_estimated(tile, step, rest);
      }
    }
  }

  /// Whether the innermost loop is the time of a recurrence.
  [[nodiscard]] bool waits_for_itself() const {
    return !nest_.orders.empty() && nest_.orders.back() == Order::in_turn;
  }

  /// That of a step of the reduction, and all the rest.
  [[nodiscard]] std::pair<TileWork, TileWork> work_of(const RegisterTile& tile) const {
    WorkCounter step(context_, tile, tables_);
    WorkCounter rest(context_, tile, tables_,
                     tile.transposes ? parts_to_transpose(flow_, nest_, tile.along.back(), tile.row)
                                     : std::vector<Expr>{});
    if (nest_.reduction) {
      step.add_terms(nest_.reduction, 1, reduced_);
      rest.skip(whole_tuple(nest_.reduction));
    }
    for (const Expr& expr : nest_.expressions()) rest.add(expr, 1);
    for (const Write& write : nest_.writes) {
      if (write.tensor != kNoTensor) rest.add_access(target_of(flow_, write), 1, true);
    }
    return {step.work(), rest.work()};
  }

  void add_estimated(RegisterTile tile, const TileWork& step_work, const TileWork& rest_work) {
    const bool reduces_lanes = std::ranges::count(reduced_, tile.lane_variable()) > 0;
    const bool is_ragged = reduces_lanes && has_ragged_reduction(nest_.reduction);
    const auto tiles_in = [](int64_t extent, int64_t size) {
      return static_cast<double>(dsl::ceil_quotient(extent, size));
    };
    const auto points_beside = [&](std::vector<Expr> variables) {
      std::erase_if(variables, [&](const Expr& one) {
        return one == tile.row || std::ranges::count(tile.along, one) > 0;
      });
      return points_of(variables);
    };
    const int64_t length = count_of(tile.along).typical();
    const int64_t whole_tiles = length / tile.step();
    const int64_t tail_vectors = dsl::ceil_quotient(length % tile.step(), tile.lanes);
    // A ragged reduction typically has fewer terms than its range.
    const double share =
        nest_.reduction ? static_cast<double>(point_count(nest_.reduction)) / points_of(reduced_) : 1;
    const double steps = points_beside(reduced_) * share;
    const double least_cycles = waits_for_itself() && !nest_.reduction ? kRoundTripCycles : 0;
    double cycles = 0;
    double instructions = 0;
    for (const auto& [count, vectors] :
         {std::pair{whole_tiles, tile.vectors}, std::pair{int64_t{1}, tail_vectors}}) {
      if (count == 0 || vectors == 0) continue;
      Work step = total_of(step_work, vectors, tile.rows);
      if (is_ragged) step.gathers *= kSlowdownOfRaggedGathers;
      Work rest = total_of(rest_work, reduces_lanes ? 1 : vectors, tile.rows);
      if (may_store_totals_ && !reduces_lanes)
        rest.load_cycles += 2 * transposing_cycles(most_lanes_) * std::exchange(rest.gathers, 0);
      const double step_cycles = nest_.reduction ? std::max(cycles_of(step, tile.lanes), kLatencyCycles) : 0;
      const double rest_cycles =
          reduces_lanes ? 0 : std::max(cycles_of(rest, tile.lanes) + kLoopCycles, least_cycles);
      cycles += static_cast<double>(count) * (steps * step_cycles + rest_cycles);
      instructions += step.instructions + rest.instructions;
    }
    if (reduces_lanes) {
      cycles += cycles_of(total_of(rest_work, 1, tile.rows), 1) + kLoopCycles +
                static_cast<double>(tile.rows) * (kCyclesAcrossLanes + static_cast<double>(tile.vectors));
      if (is_ragged) cycles += cycles_of(total_of(step_work, tile.vectors, tile.rows), tile.lanes) / 2;
    }
    tile.cycles = cycles * points_beside(nest_.indices) *
                      (tile.row ? tiles_in(extent_of(tile.row).typical(), tile.rows) : 1) +
                  instructions * kCyclesPerInstructionOfCode * processor_.fixed_costs;
    tile.cycles *= 1 + kSlowdownPerRow * static_cast<double>(tile.rows);
    for (const Table& table : tables_) {
      const bool is_turned =
          std::ranges::any_of(dsl::collect({table.value}, Kind::read), [&](const Expr& read) {
            return std::abs(fixed_stride(flow_, read, table.variables.back()).value_or(3)) > 2;
          });
      tile.cycles += points_of(table.variables) / static_cast<double>(most_lanes_) *
                     ((is_turned ? transposing_cycles(most_lanes_) : 0) + 2 * kFarLoadCycles +
                      kOperationCycles * instruction_estimate({table.value}));
    }
    tiles_.push_back(std::move(tile));
  }

  const Context& context_;
  const Flow& flow_;
  const Processor& processor_;
  const Nest& nest_;
  std::vector<Expr> reduced_;
  std::vector<Expr> accesses_;  ///< The reads, and the elements that are written.
  bool may_store_totals_;
  std::vector<Table> tables_;  ///< For the variables that are being tried, as is the next.
  int64_t most_lanes_ = 1;
  std::vector<RegisterTile> tiles_;
};

}  // namespace

std::vector<RegisterTile> register_tiles_of(const Context& context, const Nest& nest, bool may_store_totals) {
  return TileLister(context, nest, may_store_totals).list();
}

const RegisterTile& fastest_of(const std::vector<RegisterTile>& tiles) {
  return *std::ranges::min_element(tiles, {}, &RegisterTile::cycles);
}

// Each decision leaves the tiles that agree with it. The tuner is offered those that are not hopeless.
RegisterTile pick_register_tile(Context& context, const Nest& nest, std::vector<RegisterTile> tiles) {
  constexpr double kHopeless = 3;
  if (nest.owner == kNoTensor) return fastest_of(tiles);
  const std::vector<Expr> variables = joined(nest.indices, nest.reduced());
  const auto number_of = [&](const Expr& variable) -> int64_t {
    return variable ? std::ranges::find(variables, variable) - variables.begin() : -1;
  };
  const auto decide = [&](const std::string& knob,
                          const std::function<int64_t(const RegisterTile&)>& value_of) {
    const RegisterTile& fastest = fastest_of(tiles);
    std::set<int64_t> legal;
    std::set<int64_t> promising;
    for (const RegisterTile& tile : tiles) {
      legal.insert(value_of(tile));
      if (tile.cycles <= kHopeless * fastest.cycles) promising.insert(value_of(tile));
    }
    const int64_t value =
        context.pick(nest.owner, knob, value_of(fastest), {promising.begin(), promising.end()},
                     [&](int64_t one) { return legal.contains(one); });
    std::erase_if(tiles, [&](const RegisterTile& tile) { return value_of(tile) != value; });
  };
  decide("along", [&](const RegisterTile& tile) { return number_of(tile.lane_variable()); });
  decide("row_index", [&](const RegisterTile& tile) { return number_of(tile.row); });
  decide("unroll", &RegisterTile::vectors);
  decide("rows", &RegisterTile::rows);
  return fastest_of(tiles);
}

std::vector<Expr> parts_to_transpose(const Flow& flow, const Nest& nest, const Expr& lane, const Expr& row) {
  const auto lies_along = [&](const Expr& read, const Expr& index) {
    const std::optional<int64_t> stride = fixed_stride(flow, read, index);
    return stride >= 0 && stride <= 2;
  };
  std::vector<Expr> parts;
  std::ignore = replace(nest.expressions(), [&](const Expr& part) -> Expr {
    const std::vector<Expr> reads = dsl::collect({part}, Kind::read);
    const bool is_turned =
        is_plain_number(part) && used_by(part, nest.indices).size() == part->variables.size() &&
        std::ranges::all_of(reads, [&](const Expr& read) { return lies_along(read, row); }) &&
        std::ranges::any_of(
            reads, [&](const Expr& read) { return dsl::uses(read, row) && !lies_along(read, lane); });
    if (is_turned) parts.push_back(part);
    return is_turned || part->kind == Kind::read || is_apply(part, Op::fallback) ? part : nullptr;
  });
  return parts;
}

}  // namespace tc::schedule::cpu
