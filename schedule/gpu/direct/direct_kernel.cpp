#include "schedule/gpu/direct/direct_kernel.h"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "dsl/bounds.h"
#include "dsl/statement.h"
#include "kernel/staging.h"
#include "kernel/strips.h"
#include "kernel/team_walk.h"
#include "schedule/gpu/direct/direct_grid.h"
#include "transform/analysis/traffic.h"
#include "transform/products/product.h"

namespace tc::schedule {
namespace {

using dsl::ceil_quotient;

class DirectKernel {
 public:
  DirectKernel(const Flow& flow, const std::vector<Stage>& stages, const DirectLayout& layout)
      : flow_(flow),
        stages_(stages),
        layout_(layout),
        emitter_(flow, count_of_blocks(layout), static_cast<int>(layout.threads())),
        grid_(emitter_, layout),
        walk_(emitter_, {layout.team, layout.team_vector, layout.unroll_limit}, grid_.lane()) {
    constexpr int64_t kAllWindows = 256;
    if (layout.loads_onward) emitter_.load_onward();
    emitter_.set_unroll_limit(layout.slides ? kAllWindows : layout.unroll_limit);
  }

  Part write() && {
    const Extent count = count_of(layout_.x);
    const auto write_block = [&](Vectors vectors) {
      place_tile(integer(0), vectors);
      write_tile(vectors, [] {});
    };
    if (count.is_multiple_of(layout_.x_vector)) {
      write_block(Vectors::clamped);
    } else {
      emitter_.when(
          in_range(emitter_.block(), floor_quotient(count, layout_.x_span())),
          [&] { write_block(Vectors::inside); }, [&] { write_block(Vectors::cut); });
    }
    return std::move(emitter_).finish();
  }

  Part write(const ColumnSums& sums, const std::vector<TensorId>& pieces) && {
    std::vector<Expr> terms;
    std::vector<Store> stores;
    const auto [piece, has_piece] = grid_.piece();
    for (size_t k = 0; k < sums.size(); ++k) {
      for (const ColumnSum::Term& term : sums[k].terms) {
        terms.push_back(term.value);
        const std::vector<Expr> subscripts = flattened(term.subscripts, sums[k].heads, grid_.head());
        const Expr offset = emitter_.offset_of(pieces[k], joined(std::vector{piece}, subscripts));
        for (const Position& column : at_own_columns(offset)) {
          stores.push_back({pieces[k], column.index,
                            emitter_.make_registers({identity(Op::add, term.value->type)}).front(),
                            all_of({has_piece, column.is_valid})});
        }
      }
    }
    emitter_.loop(layout_.trips, 1, [&](const Expr& trip) {
      if (layout_.prefetches) prefetch_row(plus(trip, 1), terms);
      place_tile(trip, Vectors::clamped);
      write_tile(Vectors::clamped, [&] { add_row(terms, stores); });
      if (layout_.team.size > kWarp && !layout_.reductions.empty()) emitter_.barrier();
    });
    emitter_.store(stores);
    return std::move(emitter_).finish();
  }

 private:
  using Vectors = DirectGrid::Vectors;

  struct Point : DirectGrid::Point {
    std::vector<Expr> known;   ///< The values of `stand_in_order_`.
    std::vector<Expr> in_row;  ///< Its row and column, while it is known to share the first with its vector.
  };

  /// `expr` at each of this thread's points of the inner indices, and whether there is such a point.
  std::vector<Position> at_own_columns(const Expr& expr) {
    const Expr position = emitter_.placeholder(count_of(layout_.inner));
    const std::vector<Expr> flat = flattened({expr}, layout_.inner, position);
    const TeamWalk::Rounds rounds = walk_.rounds_of(extent_of(position));
    std::vector<Position> pieces;
    for (int64_t round = 0; round < rounds.full.pinned(); ++round)
      pieces.push_back(walk_.piece_of(integer(round)));
    std::vector<Position> columns;
    for (const Position& piece : joined(pieces, rounds.partial)) {
      for (int64_t step = 0; step < rounds.vector; ++step)
        columns.push_back({rounds.at(flat, position, piece, integer(step)).front(), piece.is_valid});
    }
    return columns;
  }

  /// Asks for the elements that only this row has. Registers could not hold enough rows to keep memory busy.
  void prefetch_row(const Expr& trip, const std::vector<Expr>& terms) {
    std::vector<Expr> reads = dsl::collect(joined(terms, values_of(stages_)), Kind::read);
    std::erase_if(reads, [&](const Expr& read) {
      return !std::ranges::is_permutation(dsl::collect({read}, Kind::variable),
                                          joined(layout_.x, layout_.inner)) ||
             !dsl::has_affine_subscripts(read);
    });
    const Expr row = grid_.tile(trip, Vectors::clamped).front().x;
    for (const Expr& read : flattened(reads, layout_.x, row)) {
      const std::vector<Position> columns = at_own_columns(read);
      for (size_t k = 0; k < columns.size(); k += layout_.team_vector) emitter_.prefetch(columns[k].index);
    }
  }

  /// The values of `sums` are registers, one for each of the `terms` and this thread's columns.
  void add_row(const std::vector<Expr>& terms, const std::vector<Store>& sums) {
    std::vector<Expr> registers;
    std::vector<Expr> totals;
    const std::vector<std::vector<Expr>> placed = at_tile(terms);
    for (const Store& sum : sums) registers.push_back(sum.value);
    totals = registers;
    for (size_t k = 0; k < tile_.size(); ++k) {
      for (auto total = totals.begin(); const Expr& term : placed[k]) {
        for (const Position& column : at_own_columns(term)) {
          *total = select(tile_[k].is_valid, compute(Op::add, {*total, column.index}), *total);
          ++total;
        }
      }
    }
    emitter_.assign(registers, totals);
  }

  void write_tile(Vectors vectors, const std::function<void()>& before_stores) {
    stage_reads();
    if (layout_.team.size > 1 || !layout_.inner.empty()) {
      for (std::vector<Expr> rest = layout_.reductions; !rest.empty();) share(take_independent(rest));
    }
    before_stores();
    std::vector<Stage> whole;
    for (const Stage& stage : stages_) {
      const auto is_inner = [&](const Expr& index) { return std::ranges::count(layout_.inner, index) > 0; };
      if (stage.indices == stages_.front().indices || std::ranges::any_of(stage.indices, is_inner)) {
        whole.push_back(stage);
      } else {
        write_rider(stage);
      }
    }
    if (vectors == Vectors::cut) return write_results(whole);
    emitter_.when(
        are_vectors_in_rows(whole), [&] { write_results_by_rows(whole); }, [&] { write_results(whole); });
  }

  /// Whether `stages` do more than walk memory that is contiguous as a whole.
  bool tell_rows_apart(const std::vector<Stage>& stages) {
    const Expr x = emitter_.placeholder(count_of(layout_.x));
    const std::vector<Expr> roots = flattened(emitter_.lower_reads(roots_of(stages)), layout_.x, x);
    return by_rows(roots, x, {integer(0), integer(0)}) != roots;
  }

  /// Their values, then their offsets, and then whether the point stores them. Of all the points that share
  /// an element of a rider, the first does.
  [[nodiscard]] std::vector<Expr> roots_of(const std::vector<Stage>& stages) const {
    std::vector<Expr> roots;
    for (const Stage& stage : stages) roots.push_back(stage.value);
    for (const Stage& stage : stages) roots.push_back(emitter_.offset_of(stage.tensor, stage.indices));
    for (const Stage& stage : stages) {
      std::vector<Expr> is_first;
      for (const Expr& index : stages_.front().indices) {
        if (std::ranges::count(stage.indices, index) == 0) is_first.push_back(at_most(index, integer(0)));
      }
      roots.push_back(all_of(is_first));
    }
    return roots;
  }

  /// False unless rows are so long that few warps have a vector that runs on into the next.
  [[nodiscard]] Expr are_vectors_in_rows(const std::vector<Stage>& stages) {
    const Extent length = layout_.x.size() > 1 ? extent_of(layout_.x.back()) : 0;
    std::vector<Expr> conditions{
        dsl::make_boolean(!length.is_multiple_of(layout_.x_vector) && length.least() >= layout_.x_vector &&
                          length.typical() >= 8 * kWarp * std::ssize(tile_) && layout_.reductions.empty() &&
                          (!length.varies() || tell_rows_apart(stages)))};
    for (size_t k = 0; k < tile_.size() && is_true(conditions.front()); k += layout_.x_vector)
      conditions.push_back(at_most(floor_modulo(tile_[k].x, length), integer(length - layout_.x_vector)));
    return all_of(conditions);
  }

  /// The points of a vector then share what they load and compute for their row.
  void write_results_by_rows(const std::vector<Stage>& stages) {
    const Extent length = extent_of(layout_.x.back());
    for (size_t k = 0; k < tile_.size(); k += layout_.x_vector) {
      const Expr row = emitter_.declare(floor_divide(tile_[k].x, length));
      const Expr column = emitter_.declare(floor_modulo(tile_[k].x, length), {0, length - layout_.x_vector});
      for (int64_t v = 0; v < layout_.x_vector; ++v) tile_[k + v].in_row = {row, plus(column, v)};
    }
    write_results(stages);
    for (Point& point : tile_) point.in_row.clear();
  }

  /// `roots` with the quotients and remainders of `x` by whole rows in terms of `place`, a row and a column.
  [[nodiscard]] std::vector<Expr> by_rows(const std::vector<Expr>& roots, const Expr& x,
                                          const std::vector<Expr>& place) const {
    const Extent extent = extent_of(layout_.x.back());
    const int64_t length = extent.divisor();
    if (extent.varies()) {
      // Further digits come from this quotient, and the remainder has the constant factor split off.
      const Expr high = floor_modulo(floor_divide(x, length), floor_quotient(extent, length));
      return replace(roots, {floor_divide(x, extent), high}, {place[0], floor_divide(place[1], length)});
    }
    return replace(roots, [&](const Expr& node) -> Expr {
      const int64_t divisor = divisor_of(node, Op::divide).value_or(divisor_of(node, Op::modulo).value_or(1));
      if (divisor % length != 0 || node->operands[0] != x) return nullptr;
      return node->op == Op::divide ? floor_divide(place[0], divisor / length)
                                    : plus(times(floor_modulo(place[0], divisor / length), length), place[1]);
    });
  }

  void place_tile(const Expr& trip, Vectors vectors) {
    tile_.clear();
    for (const DirectGrid::Point& point : grid_.tile(trip, vectors)) tile_.push_back({point});
  }

  /// The block's rectangle of `read`, which the threads load along `y`.
  Staging rectangle_of(const Expr& read) {
    const Shape spans{layout_.x_span(), layout_.y_span()};
    const Extent height = extent_of(layout_.y);
    const Type type = flow_.tensors[read->id].type;
    const int64_t vector = std::min({kVectorBytes / int64_t{dsl::size_in_bytes(type)},
                                     height.divisor() & -height.divisor(), std::ssize(tile_)});
    const std::vector<Expr> block{grid_.x_block(), grid_.y_block()};
    const Expr load = emitter_.lower_reads({read}).front();
    const auto value_at = [=, this](const std::vector<Expr>& own) {
      const Expr x = clamped(plus(times(block[0], spans[0]), own[0]), count_of(layout_.x)).index;
      const Expr y = plus(times(block[1], spans[1]), own[1]);
      const Expr piece = clamped(floor_divide(y, vector), floor_quotient(height, vector)).index;
      return substitute(flattened({load}, layout_.x, x).front(), {layout_.y},
                        {plus(times(piece, vector), floor_modulo(y, vector))});
    };
    const Box box{spans, {spans[1] + 1, 1}, spans[0] * (spans[1] + 1), vector};
    return {emitter_.make_shared(type, box.size), box, value_at};
  }

  void stage_reads() {
    std::vector<Staging> rectangles;
    for (const Expr& read : layout_.staged) {
      const Staging& rectangle = rectangles.emplace_back(rectangle_of(read));
      for (Point& point : tile_)
        point.known.push_back(
            emitter_.load(rectangle.array, dot(point.in_block, dsl::as_extents(rectangle.box.pitches))));
      stand_in_for(read);
    }
    stage_at_once(emitter_, rectangles);
  }

  /// Says that each point has just learnt its value of `expr`.
  void stand_in_for(const Expr& expr) {
    stand_in_order_.push_back(dsl::make_symbol(fmt::format("known{}", stand_in_order_.size()), expr->type));
    stand_ins_.emplace(expr, stand_in_order_.back());
  }

  /// `roots` at each point of the tile, with the staged reads and shared reductions filled in.
  std::vector<std::vector<Expr>> at_tile(std::vector<Expr> roots) {
    roots = replace(
        roots, [&](const Expr& expr) { return stand_ins_.contains(expr) ? stand_ins_.at(expr) : nullptr; });
    const Expr x = emitter_.placeholder(count_of(layout_.x));
    const Expr y = layout_.y ? layout_.y : emitter_.placeholder(1);
    roots = flattened(emitter_.lower_reads(roots), layout_.x, x);
    std::vector<std::vector<Expr>> placed;
    for (const Point& point : tile_) {
      const Rule fill = [&](const Expr& expr) {
        const auto known = std::ranges::find(stand_in_order_, expr);
        return known == stand_in_order_.end() ? nullptr : point.known[known - stand_in_order_.begin()];
      };
      const std::vector<Expr> own = point.in_row.empty() ? roots : by_rows(roots, x, point.in_row);
      placed.push_back(
          substitute(stand_in_order_.empty() ? own : replace(own, fill), {x, y}, {point.x, point.y}));
    }
    return placed;
  }

  void share(const std::vector<Expr>& reductions) {
    std::vector<Expr> placed;
    for (const Expr& reduction : reductions) {
      for (const std::vector<Expr>& point : at_tile({in_walking_order(flow_, reduction)}))
        placed.push_back(point.front());
    }
    const std::vector<Expr> totals = walk_.reduce(placed);
    for (size_t k = 0; k < totals.size(); ++k) tile_[k % tile_.size()].known.push_back(totals[k]);
    for (const Expr& reduction : reductions) stand_in_for(reduction);
  }

  /// For one that has none of the inner indices.
  void write_rider(const Stage& rider) {
    const std::vector<std::vector<Expr>> placed = at_tile(roots_of({rider}));
    std::vector<Store> stores;
    for (size_t k = 0; k < tile_.size(); ++k) {
      const std::vector<Expr> point = flattened(placed[k], layout_.inner, integer(0));
      stores.push_back({rider.tensor, point[1], point[0],
                        all_of({tile_[k].is_valid, point[2], at_most(grid_.lane(), integer(0))})});
    }
    emitter_.store(stores);
  }

  void write_results(const std::vector<Stage>& stages) {
    std::vector<std::vector<Expr>> placed = at_tile(roots_of(stages));
    const Expr position = emitter_.placeholder(count_of(layout_.inner));
    for (std::vector<Expr>& point : placed) point = flattened(point, layout_.inner, position);
    const TeamWalk::Rounds walk = walk_.rounds_of(extent_of(position));
    std::vector<Store> stores;
    const auto add_piece = [&](const Position& piece) {
      for (size_t k = 0; k < tile_.size(); ++k) {
        for (int64_t step = 0; step < walk.vector; ++step) {
          const std::vector<Expr> point = walk.at(placed[k], position, piece, integer(step));
          for (size_t s = 0; s < stages.size(); ++s) {
            stores.push_back({stages[s].tensor, point[stages.size() + s], point[s],
                              all_of({tile_[k].is_valid, piece.is_valid, point[2 * stages.size() + s]})});
          }
        }
      }
    };
    const auto add_rounds = [&](const Expr& first, int64_t count) {
      for (int64_t k = 0; k < count; ++k) add_piece(walk_.piece_of(plus(first, k)));
    };
    const int64_t batch = std::max<int64_t>(1, layout_.unroll_limit / walk.vector);
    // A known number of last rounds goes with the partial ones.
    const int64_t known = walk.full.constant().value_or(0);
    const int64_t last = known > batch ? known % batch : known;
    for_each_strip(emitter_, walk.full - last, batch, [&](const Expr& first, int64_t count) {
      add_rounds(first, count);
      emitter_.store(std::exchange(stores, {}));
    });
    add_rounds(integer(walk.full - last), last);
    std::vector<size_t> starts;
    for (const Position& piece : walk.partial) {
      starts.push_back(stores.size());
      add_piece(piece);
    }
    if (walk.is_clamped) return emitter_.store(stores);
    store_spare_rounds(stores, walk, starts);
  }

  /// A short row leaves up to half of its rounds empty, so branches skip their arithmetic, a few at a time.
  /// The loads all go first. The stores of each partial round begin at its entry of `starts`.
  void store_spare_rounds(const std::vector<Store>& stores, const TeamWalk::Rounds& walk,
                          std::vector<size_t> starts) {
    constexpr int64_t kPointsPerBranch = 4;
    std::vector<Expr> values(stores.size());
    std::ranges::transform(stores, values.begin(), &Store::value);
    if (dsl::collect(values, Kind::reduce).empty()) emitter_.prepare(dsl::collect(values, Kind::load));
    starts.push_back(stores.size());
    const auto store_between = [&](size_t first, size_t end) {
      emitter_.store(
          {stores.begin() + static_cast<ptrdiff_t>(first), stores.begin() + static_cast<ptrdiff_t>(end)});
    };
    store_between(0, starts.front());
    const auto group = static_cast<size_t>(ceil_quotient(kPointsPerBranch, walk.vector));
    for (size_t k = 0; k < walk.partial.size(); k += group) {
      emitter_.when(walk.partial[k].is_valid,
                    [&] { store_between(starts[k], starts[std::min(k + group, walk.partial.size())]); });
    }
  }

  const Flow& flow_;
  const std::vector<Stage>& stages_;
  const DirectLayout& layout_;
  Emitter emitter_;
  DirectGrid grid_;
  TeamWalk walk_;
  std::vector<Point> tile_;
  std::unordered_map<Expr, Expr> stand_ins_;  ///< Symbols, until a point fills them with what it knows.
  std::vector<Expr> stand_in_order_;
};

}  // namespace

Part write_direct_kernel(const Flow& flow, const std::vector<Stage>& stages, const DirectLayout& layout) {
  return DirectKernel(flow, stages, layout).write();
}

Part write_direct_kernel(const Flow& flow, const std::vector<Stage>& stages, const DirectLayout& layout,
                         const ColumnSums& sums, const std::vector<TensorId>& pieces) {
  return DirectKernel(flow, stages, layout).write(sums, pieces);
}

std::vector<Expr> take_independent(std::vector<Expr>& reductions) {
  std::vector<Expr> independent;
  std::vector<Expr> rest;
  for (const Expr& reduction : reductions) {
    const bool waits =
        std::ranges::any_of(dsl::collect(reduction->operands, Kind::reduce),
                            [&](const Expr& inner) { return std::ranges::count(reductions, inner) > 0; });
    (waits ? rest : independent).push_back(reduction);
  }
  reductions = std::move(rest);
  return independent;
}

}  // namespace tc::schedule
