#include "schedule/cpu/nest_writer.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "dsl/bounds.h"
#include "kernel/emitter.h"
#include "schedule/cpu/reductions.h"
#include "schedule/cpu/register_tiles.h"
#include "schedule/cpu/tile_loops.h"
#include "transform/analysis/traffic.h"
#include "transform/products/product.h"

namespace tc::schedule::cpu {
namespace {

/// Written out before their reads become loads, short windows get conditions that are simple or certain.
std::vector<Expr> with_short_reductions_unrolled(const std::vector<Expr>& roots) {
  constexpr double kMostInstructions = 400;
  return rewrite(roots, [](const Expr& node) {
    const bool unrolls =
        node->kind == Kind::reduce && is_short(node) && instruction_estimate({node}) <= kMostInstructions;
    return unrolls ? unroll(node) : nullptr;
  });
}

/// The read of what the nest wrote one step of `time` before, if it makes one and writes at every step.
Expr carried_read(const Flow& flow, const Nest& nest, const Expr& time) {
  const Write& write = nest.writes.front();
  const Expr earlier = substitute(target_of(flow, write), {time}, {plus(time, -1)});
  const bool is_carried = is_true(nest.condition) && dsl::uses(earlier, time) &&
                          earlier != target_of(flow, write) &&
                          flow.tensors[write.tensor].type == write.value->type &&
                          std::ranges::count(dsl::collect({write.value}, Kind::read), earlier) > 0;
  return is_carried ? earlier : nullptr;
}

/// Writes the statements of a nest's loops. Its variables keep their places in its expressions until the
/// innermost loop, where each point of the register tile gets its values.
class NestWriter {
 public:
  NestWriter(const Flow& flow, const Nest& nest, const Share& share, polyhedral::LoopGenerator& generator)
      : flow_(flow),
        nest_(nest),
        tile_(nest.tile),
        share_(share),
        emitter_(flow, extent_of(share.task), static_cast<int>(tile_.lanes)),
        loops_(nest, share, emitter_, generator) {
    constexpr int64_t kMostUnrolled = 2;
    emitter_.set_unroll_limit(kMostUnrolled);
    emitter_.relocate_fallbacks([this](const Expr& value) { return lowered({value}).front(); });
    std::vector<Expr> roots{nest.condition};
    for (const Write& write : nest.writes) {
      if (write.tensor != kNoTensor) emitter_.will_write(write.tensor);
      roots.push_back(write.tensor != kNoTensor
                          ? offset_in(write.tensor, emitter_.offset_of(write.tensor, write.subscripts))
                          : integer(0));
      roots.push_back(write.value);
    }
    if (nest.reduction) {
      for (const Expr& member : whole_tuple(nest.reduction))
        stand_ins_.push_back(dsl::make_symbol("total" + std::to_string(stand_ins_.size()), member->type));
      roots = replace(roots, whole_tuple(nest.reduction), stand_ins_);
      term_ = lowered({nest.reduction->operands.back()}).front();
      term_condition_ = lowered({own_condition(nest.reduction)}).front();
    } else if (tile_.transposes) {
      transposed_ = parts_to_transpose(flow, nest, tile_.along.back(), tile_.row);
      for (const Expr& read : transposed_)
        stand_ins_.push_back(dsl::make_symbol("turned" + std::to_string(stand_ins_.size()), read->type));
      roots = replace(roots, transposed_, stand_ins_);
      transposed_ = lowered(transposed_);
    } else if (const std::vector<Expr> order = loop_order();
               !order.empty() && nest.order_of(order.back()) == Order::in_turn) {
      carried_ = carried_read(flow, nest, order.back());
      if (carried_) stand_ins_ = {dsl::make_symbol("carried", carried_->type)};
      if (carried_) roots = replace(roots, {carried_}, stand_ins_);
    }
    results_ = lowered(roots);
  }

  Part write() && {
    std::vector<Expr> gates = conjuncts(nest_.condition);
    std::erase_if(gates,
                  [](const Expr& gate) { return gate->kind != Kind::read || !gate->operands.empty(); });
    emitter_.when(all_of(lowered(gates)), [&] { write_loops(); });
    return std::move(emitter_).finish();
  }

 private:
  [[nodiscard]] Expr in_task(const Expr& expr) const {
    return substitute(expr, {share_.task}, {emitter_.block()});
  }

  [[nodiscard]] Expr offset_in(TensorId tensor, const Expr& offset) const {
    return share_.origins.contains(tensor) ? minus(offset, in_task(share_.origins.at(tensor))) : offset;
  }

  [[nodiscard]] std::vector<Expr> lowered(const std::vector<Expr>& roots) const {
    return emitter_.lower_reads(rewrite(with_short_reductions_unrolled(roots), [&](const Expr& node) -> Expr {
      if (node->kind != Kind::read || !share_.origins.contains(node->id)) return nullptr;
      return emitter_.load(node->id, offset_in(node->id, emitter_.offset_of(node->id, node->operands)),
                           in_range(node->operands, flow_.tensors[node->id].shape));
    }));
  }

  [[nodiscard]] bool is_along(const Expr& variable) const {
    return std::ranges::count(tile_.along, variable) > 0;
  }

  /// The lanes have one loop. Around a reduction the rows go innermost, so that the vectors which they share
  /// stay in the cache.
  [[nodiscard]] std::vector<Expr> loop_order() const {
    std::vector<Expr> order = nest_.indices;
    std::erase_if(order, [&](const Expr& index) { return is_along(index) && index != tile_.along.back(); });
    if (!nest_.reduction || !tile_.row) return order;
    std::vector<Expr> shared = dsl::collect({nest_.reduction}, Kind::read);
    std::erase_if(shared, [&](const Expr& read) { return dsl::uses(read, tile_.row); });
    std::ranges::stable_sort(order, {}, [&](const Expr& index) {
      if (index == tile_.row || is_along(index)) return index == tile_.row ? 3 : 1;
      const bool moves_them =
          std::ranges::any_of(shared, [&](const Expr& read) { return dsl::uses(read, index); });
      return moves_them || nest_.order_of(index) == Order::in_turn ? 0 : 2;
    });
    return order;
  }

  void write_loops() {
    std::vector<Expr> order = loop_order();
    const auto statement = [&] { write_tile(); };
    if (!carried_) return loops_.over_indices(order, statement);
    const Expr time = order.back();
    order.pop_back();
    loops_.over_indices(order, [&] {
      start_carrying(time);
      loops_.over_indices({time}, statement);
    });
  }

  void start_carrying(const Expr& time) {
    const Expr load = substitute(lowered({carried_}).front(), {time}, {loops_.span_of(time).first});
    carries_.clear();
    for (const Position& row : rows_) {
      for (const Position& vector : vectors_)
        carries_.push_back(emitter_.make_registers(at({load}, row, vector)));
    }
  }

  // The register tile.

  /// `roots` for one vector. Where it or its row is not valid, they load nothing.
  [[nodiscard]] std::vector<Expr> at(std::vector<Expr> roots, const Position& row,
                                     const Position& vector) const {
    std::vector<Expr> variables = loops_.place().variables;
    std::vector<Expr> values = loops_.place().values;
    for (const auto& [variable, position] :
         {std::pair(tile_.row, row), std::pair(tile_.lane_variable(), vector)}) {
      if (!variable || !position.index) continue;
      variables.push_back(variable);
      values.push_back(position.index);
      if (!is_true(position.is_valid)) roots = guarded_loads(roots, variable, position.is_valid);
    }
    for (size_t k = 0; k + 1 < tile_.along.size() && vector.index; ++k) {
      variables.push_back(tile_.along[k]);
      values.push_back(integer(0));
    }
    return substitute(roots, variables, values);
  }

  /// A panel has room for whole register tiles, so its loads need no guard.
  [[nodiscard]] std::vector<Expr> guarded_loads(const std::vector<Expr>& roots, const Expr& variable,
                                                const Expr& guard) const {
    return rewrite(roots, [&](const Expr& node) -> Expr {
      if (node->kind != Kind::load || !dsl::uses(node, variable)) return nullptr;
      if (variable == tile_.lane_variable() && std::ranges::count(nest_.panels, node->id) > 0) return nullptr;
      return emitter_.load(node->id, node->operands[0], all_of({node->operands[1], guard}));
    });
  }

  void write_tile() {
    const std::vector<Position> vectors = nest_.reduces_lanes() ? std::vector{valid(nullptr)} : vectors_;
    std::vector<Tuple> stand_in_values(rows_.size() * vectors.size());
    if (nest_.reduction) stand_in_values = nest_.reduces_lanes() ? reduce_lanes() : reduce_tile();
    if (tile_.transposes) stand_in_values = transpose_tile();
    if (carried_) stand_in_values = carries_;
    std::vector<Store> stores;
    auto next = stand_in_values.begin();
    for (const Position& row : rows_) {
      for (const Position& vector : vectors) {
        const std::vector<Expr> results = replace(at(results_, row, vector), stand_ins_, *next++);
        const Expr guard = all_of({results[0], row.is_valid, vector.is_valid});
        for (size_t w = 0; w < nest_.writes.size(); ++w)
          stores.push_back({nest_.writes[w].tensor, results[2 * w + 1], results[2 * w + 2], guard});
      }
    }
    if (carried_) return store_and_carry(std::move(stores));
    if (nest_.writes.front().tensor != kNoTensor) return store(std::move(stores));
    for (const Store& fault : stores)
      emitter_.when(fault.guard, [&] { emitter_.report(nest_.fault_site, fault.value, nest_.fault_extent); });
  }

  /// A condition that all lanes and rows share also spares the work.
  void store(std::vector<Store> stores) {
    const Expr guard = stores.front().guard;
    if (tile_.lanes > 1 || std::ranges::count(stores, guard, &Store::guard) < std::ssize(stores))
      return emitter_.store(std::move(stores));
    for (Store& one : stores) one.guard = nullptr;
    emitter_.when(guard, [&] { emitter_.store(std::move(stores)); });
  }

  void store_and_carry(std::vector<Store> stores) {
    std::vector<Expr> registers;
    std::vector<Expr> values;
    for (size_t k = 0; k < stores.size(); ++k) {
      registers.push_back(carries_[k].front());
      values.push_back(stores[k].value = emitter_.hold({stores[k].value}).front());
    }
    emitter_.store(std::move(stores));
    emitter_.assign(registers, values);
  }

  /// Per row, an element of each part that is turned.
  std::vector<Tuple> transpose_tile() {
    const int64_t lanes = tile_.lanes;
    const Expr across = plus(rows_.front().index, emitter_.thread());
    const auto in_lane = [&](const Expr& expr, int64_t lane) {
      return substitute(expr, {emitter_.thread()}, {integer(lane)});
    };
    std::vector<Tuple> rows(lanes);
    for (const Expr& load : transposed_) {
      std::vector<Expr> held;
      for (int64_t lane = 0; lane < lanes; ++lane) {
        const Position column{in_lane(vectors_[0].index, lane), in_lane(vectors_[0].is_valid, lane)};
        held.push_back(at({load}, {across, in_range(across, extent_of(tile_.row))}, column).front());
      }
      held = emitter_.hold(held);
      for (int64_t round = 1; round < lanes; round *= 2) {
        std::vector<Expr> mixed;
        for (int64_t k = 0; k < lanes; ++k)
          mixed.push_back(emitter_.call(load->type, Primitive::interleave,
                                        {held[k / 2], held[(k + lanes) / 2], integer(k % 2)}));
        held = std::move(mixed);
      }
      for (int64_t r = 0; r < lanes; ++r) rows[r].push_back(held[r]);
    }
    return rows;
  }

  [[nodiscard]] std::vector<Member> members_in(const Expr& term) const {
    return members_of(nest_.reduction->op, term);
  }

  std::vector<Tuple> make_totals(size_t count) {
    Tuple identities;
    for (const Member& member : members_in(term_))
      identities.push_back(identity(member.op, member.term->type));
    std::vector<Tuple> totals;
    while (totals.size() < count) totals.push_back(emitter_.make_registers(identities));
    return totals;
  }

  /// A row has a total for each vector, or one for all. Row by row, few loaded values are live.
  void add_terms(const std::vector<Tuple>& totals, const Expr& term) {
    const size_t per_row = totals.size() / rows_.size();
    std::vector<Expr> registers;
    std::vector<Expr> values;
    for (size_t r = 0; r < rows_.size(); ++r) {
      std::vector<std::vector<Expr>> points(per_row);
      for (size_t v = 0; v < vectors_.size(); ++v) {
        const Expr point = at({term}, rows_[r], vectors_[v]).front();
        points[v % per_row].push_back(
            nest_.reduces_lanes() ? masked(nest_.reduction->op, point, vectors_[v].is_valid) : point);
      }
      std::vector<Expr> merged;
      for (size_t k = 0; k < per_row && !points[k].empty(); ++k) {
        const Tuple& own = totals[r * per_row + k];
        registers = joined(std::move(registers), own);
        merged = joined(std::move(merged), merge(members_in(points[k].front()), {own}, points[k]));
      }
      values = joined(std::move(values), emitter_.hold(merged));
    }
    emitter_.assign(registers, values);
  }

  /// Looks further on in the list of subscripts, past the end of this reduction into those that follow.
  void prefetch(const Expr& read) {
    constexpr int64_t kTermsAhead = 16;
    const Expr offset = rewrite(
        lowered({emitter_.offset_of(read->id, read->operands)}).front(), [&](const Expr& node) -> Expr {
          if (node->kind != Kind::load || !dsl::uses(node, nest_.reduced().back()) ||
              share_.origins.contains(node->id))
            return nullptr;
          const Extent last = count_of_elements(flow_.tensors[node->id].shape) - 1;
          const Expr ahead = compute(Op::max, {plus(node->operands[0], kTermsAhead), integer(0)});
          return emitter_.load(node->id, compute(Op::min, {ahead, integer(last)}));
        });
    const int64_t vector_bytes = tile_.lanes * dsl::size_in_bytes(flow_.tensors[read->id].type);
    for (const Position& row : rows_) {
      for (size_t v = 0; v < vectors_.size(); v += dsl::ceil_quotient(kLineBytes, vector_bytes))
        emitter_.call(Primitive::prefetch,
                      {emitter_.address(read->id, at({offset}, row, vectors_[v]).front())});
    }
  }

  /// How a total of that row merges with another. That may depend on where it lies.
  [[nodiscard]] std::vector<Member> members_at(const Position& row, const Position& vector) const {
    return members_in(stand_ins_.size() > 1 ? at({term_}, row, vector).front() : term_);
  }

  /// The term is spared the conditions that the loops make certain.
  std::vector<Tuple> accumulate(const std::vector<Position>& vectors) {
    std::vector<Tuple> totals = make_totals(rows_.size() * vectors.size());
    std::vector<kernel::BlockedSums::Total> sums;
    for (const Position& row : rows_) {
      for (const Position& vector : vectors) sums.push_back({members_at(row, vector), totals[sums.size()]});
    }
    loops_.over_terms(term_condition_, std::move(sums), [&](const std::vector<Expr>& certain) {
      for (const Expr& read : nest_.prefetched) prefetch(read);
      add_terms(totals,
                replace({term_}, certain, std::vector(certain.size(), dsl::make_boolean(true))).front());
    });
    return totals;
  }

  std::vector<Tuple> reduce_tile() {
    std::vector<Tuple> totals = accumulate(std::vector(vectors_));
    for (Tuple& total : totals) total = emitter_.hold(total);
    return totals;
  }

  /// Merging tuples is costly, so all vectors of a row share one.
  std::vector<Tuple> reduce_lanes() {
    const size_t per_row = stand_ins_.size() > 1 ? 1 : tile_.vectors;
    const std::vector<Tuple> totals = accumulate(std::vector(per_row, valid(nullptr)));
    std::vector<Tuple> rows;
    for (auto own = totals.begin(); own != totals.end(); own += static_cast<int64_t>(per_row)) {
      const std::vector<Member> members = members_at(rows_[rows.size()], valid(nullptr));
      Tuple total =
          emitter_.hold(per_row > 1 ? merge(members, {own, own + static_cast<int64_t>(per_row)}) : *own);
      const auto shuffled = [&](Primitive shuffle, int64_t lane) {
        Tuple other;
        for (const Expr& member : total)
          other.push_back(emitter_.call(member->type, shuffle, {member, integer(lane)}));
        return other;
      };
      for (int64_t bit = tile_.lanes / 2; bit > 0; bit /= 2)
        total = emitter_.hold(merge(members, {total, shuffled(Primitive::shuffle_xor, bit)}));
      rows.push_back(shuffled(Primitive::shuffle, 0));
    }
    return rows;
  }

  const Flow& flow_;
  const Nest& nest_;
  const RegisterTile& tile_;
  const Share& share_;
  Emitter emitter_;
  TileLoops loops_;
  const std::vector<Position>& rows_ = loops_.place().rows;
  const std::vector<Position>& vectors_ = loops_.place().vectors;

  // With loads in place of reads.
  std::vector<Expr> results_;    ///< The condition, and each write's offset and value.
  std::vector<Expr> stand_ins_;  ///< In `results_`, for the reduction's members, `transposed_` or `carried_`.
  std::vector<Expr> transposed_;
  Expr carried_;  ///< A read that registers hold from one step of the innermost loop to the next.
  Expr term_;
  Expr term_condition_;
  std::vector<Tuple> carries_;  ///< Per vector of the tile.
};

}  // namespace

Part write_nest(const Flow& flow, const Nest& nest, const Share& share,
                polyhedral::LoopGenerator& generator) {
  return NestWriter(flow, nest, share, generator).write();
}

}  // namespace tc::schedule::cpu
