#include "schedule/gpu/direct/direct.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "dsl/bounds.h"
#include "dsl/diagnostics.h"
#include "dsl/text.h"
#include "kernel/staging.h"
#include "kernel/strips.h"
#include "kernel/team_walk.h"
#include "schedule/gpu/direct/direct_layout.h"
#include "schedule/groups/pieces.h"
#include "transform/analysis/traffic.h"
#include "transform/products/product.h"

namespace tc::schedule {
namespace {

using dsl::ceil_quotient;

int64_t x_span(const DirectLayout& layout) { return layout.x_threads * layout.x_vector * layout.x_unroll; }
int64_t y_span(const DirectLayout& layout) { return layout.y_threads * layout.y_tile; }
/// Whether each team beside column sums takes a run of rows, or of tiles of them, to itself.
bool takes_runs(const DirectLayout& layout) { return layout.heads > 1 || layout.team_blocks > 0; }

Extent y_strips(const DirectLayout& layout) {
  return layout.y ? ceil_quotient(extent_of(layout.y), layout.y_tile) : 1;
}

/// How many teams then take the rows of each head.
Extent teams_per_head(const DirectLayout& layout) {
  return ceil_quotient(count_of(layout.x) * y_strips(layout), layout.trips * layout.heads);
}

Extent x_blocks(const DirectLayout& layout) {
  if (takes_runs(layout)) return ceil_quotient(teams_per_head(layout) * layout.heads, layout.x_threads);
  return ceil_quotient(count_of(layout.x), layout.trips * x_span(layout));
}

/// Or those of one team.
Extent y_blocks(const DirectLayout& layout) {
  if (layout.team_blocks > 0) return layout.team_blocks;
  return layout.y ? ceil_quotient(extent_of(layout.y), y_span(layout)) : 1;
}

/// Removes from `reductions` those that hold none of the others, and returns them.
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

class DirectKernel {
 public:
  DirectKernel(const Flow& flow, const std::vector<Stage>& stages, const DirectLayout& layout)
      : flow_(flow),
        stages_(stages),
        layout_(layout),
        emitter_(flow, x_blocks(layout) * y_blocks(layout), static_cast<int>(layout.threads())),
        thread_(
            dot({floor_modulo(emitter_.block(), std::max<int64_t>(1, layout.team_blocks)), emitter_.thread()},
                {layout.threads(), 1})),
        lane_(floor_modulo(floor_divide(thread_, layout.team.stride), layout.team.size)),
        walk_(emitter_, {layout.team, layout.team_vector, layout.unroll_limit}, lane_) {
    constexpr int64_t kAllWindows = 256;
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
          in_range(emitter_.block(), floor_quotient(count, x_span(layout_))),
          [&] { write_block(Vectors::inside); }, [&] { write_block(Vectors::cut); });
    }
    return std::move(emitter_).finish();
  }

  /// Each team stores its share of the k-th of `sums` in the k-th of `pieces`.
  Part write(const ColumnSums& sums, const std::vector<TensorId>& pieces) && {
    std::vector<Expr> terms;
    std::vector<Store> stores;
    const Expr piece = floor_divide(team_number(), layout_.heads);
    const Expr has_piece =
        takes_runs(layout_) ? in_range(piece, teams_per_head(layout_)) : dsl::make_boolean(true);
    for (size_t k = 0; k < sums.size(); ++k) {
      for (const ColumnSum::Term& term : sums[k].terms) {
        terms.push_back(term.value);
        const std::vector<Expr> subscripts =
            flattened(term.subscripts, sums[k].heads, floor_modulo(team_number(), layout_.heads));
        const Expr offset = emitter_.offset_of(pieces[k], joined(std::vector{piece}, subscripts));
        for (const Position& column : at_own_columns(offset)) {
          stores.push_back({pieces[k], column.index,
                            emitter_.make_registers({identity(Op::add, term.value->type)}).front(),
                            all_of({has_piece, column.is_valid})});
        }
      }
    }
    emitter_.loop(layout_.trips, 1, [&](const Expr& trip) {
      place_tile(trip, Vectors::clamped);
      write_tile(Vectors::clamped, [&] { add_row(terms, stores); });
      if (layout_.team.size > kWarp && !layout_.reductions.empty()) emitter_.barrier();
    });
    emitter_.store(stores);
    return std::move(emitter_).finish();
  }

 private:
  /// How a block's vectors meet the end of `x`.
  enum class Vectors : uint8_t {
    clamped,  ///< Each lies wholly before it, or wholly past it.
    inside,   ///< All lie before it.
    cut,      ///< It may run through one.
  };

  /// One point of the band that this thread works on.
  struct Point {
    Expr x;
    Expr y;
    Expr is_valid;
    std::vector<Expr> in_block;  ///< Along `x` and `y`, from the block's corner.
    std::vector<Expr> known;     ///< The values of `stand_in_order_`.
    std::vector<Expr> in_row;  ///< Its row and column, while it is known to share the first with its vector.
  };

  [[nodiscard]] Expr x_block() const {
    return layout_.x_first ? floor_modulo(emitter_.block(), x_blocks(layout_))
                           : floor_divide(emitter_.block(), y_blocks(layout_));
  }
  [[nodiscard]] Expr y_block() const {
    return layout_.x_first ? floor_divide(emitter_.block(), x_blocks(layout_))
                           : floor_modulo(emitter_.block(), y_blocks(layout_));
  }

  /// Among those of all blocks, with column sums.
  [[nodiscard]] Expr team_number() const {
    return plus(times(x_block(), layout_.x_threads), floor_divide(thread_, layout_.team.size));
  }

  /// The row, or the tile of rows, that this team takes in a trip of its run.
  [[nodiscard]] Expr row_of_run(const Expr& trip) const {
    const Expr turn = plus(times(floor_divide(team_number(), layout_.heads), layout_.trips), trip);
    return plus(times(turn, layout_.heads), floor_modulo(team_number(), layout_.heads));
  }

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

  /// The points of vector number `piece` along `x`.
  std::vector<Position> points_of_vector(const Expr& piece, Vectors vectors) {
    const Extent count = count_of(layout_.x);
    const Extent pieces = floor_quotient(count, layout_.x_vector);
    Position own{piece, dsl::make_boolean(true)};
    if (vectors == Vectors::clamped) own = emitter_.clamp(piece, pieces);
    if (vectors == Vectors::inside) own.index = emitter_.declare(piece, {0, pieces - 1});
    std::vector<Position> points;
    for (int64_t v = 0; v < layout_.x_vector; ++v) {
      const Expr x = plus(times(own.index, layout_.x_vector), v);
      points.push_back(vectors == Vectors::cut ? emitter_.clamp(x, count) : Position{x, own.is_valid});
    }
    return points;
  }

  /// The points of tile number `strip` along `y`. The last moves back to end with `y` where it can, so that
  /// its points stay neighbours, and stores only those that are its own.
  std::vector<Position> points_of_strip(const Expr& strip) {
    const Extent extent = layout_.y ? extent_of(layout_.y) : 1;
    const int64_t tile = layout_.y_tile;
    std::vector<Position> points;
    if (extent.is_multiple_of(tile)) {
      const Position own = emitter_.clamp(strip, y_strips(layout_));
      for (int64_t k = 0; k < tile; ++k) points.push_back({plus(times(own.index, tile), k), own.is_valid});
    } else if (layout_.staged.empty() && extent.least() >= tile) {
      const Expr first = emitter_.clamp(times(strip, tile), extent - tile + 1).index;
      for (int64_t k = 0; k < tile; ++k)
        points.push_back({plus(first, k), at_most(times(strip, tile), plus(first, k))});
    } else {
      for (int64_t k = 0; k < tile; ++k)
        points.push_back(emitter_.clamp(plus(times(strip, tile), k), extent));
    }
    return points;
  }

  void place_tile(const Expr& trip, Vectors vectors) {
    tile_.clear();
    const Expr seat = layout_.team.stride == 1 ? floor_divide(thread_, layout_.team.size)
                                               : floor_modulo(thread_, layout_.team.stride);
    const Expr x_thread = floor_modulo(seat, layout_.x_threads);
    const Expr x_turn = plus(times(x_block(), layout_.trips), trip);
    const Expr row = takes_runs(layout_) ? emitter_.declare(row_of_run(trip)) : nullptr;
    const std::vector<Position> ys = points_of_strip(
        row ? emitter_.declare(floor_modulo(row, y_strips(layout_)))
            : plus(times(y_block(), layout_.y_threads), floor_divide(seat, layout_.x_threads)));
    for (int64_t u = 0; u < layout_.x_unroll; ++u) {
      const Expr piece =
          row ? floor_divide(row, y_strips(layout_))
              : plus(times(plus(times(x_turn, layout_.x_unroll), u), layout_.x_threads), x_thread);
      const std::vector<Position> xs = points_of_vector(piece, vectors);
      for (int64_t k = 0; k < layout_.y_tile; ++k) {
        for (int64_t v = 0; v < layout_.x_vector; ++v) {
          tile_.push_back({xs[v].index,
                           ys[k].index,
                           all_of({xs[v].is_valid, ys[k].is_valid}),
                           {plus(times(plus(x_thread, u * layout_.x_threads), layout_.x_vector), v),
                            plus(times(floor_divide(seat, layout_.x_threads), layout_.y_tile), k)}});
        }
      }
    }
  }

  /// The block's rectangle of `read`, which the threads load along `y`.
  Staging rectangle_of(const Expr& read) {
    const Shape spans{x_span(layout_), y_span(layout_)};
    const Extent height = extent_of(layout_.y);
    const Type type = flow_.tensors[read->id].type;
    const int64_t vector = std::min({kVectorBytes / int64_t{dsl::size_in_bytes(type)},
                                     height.divisor() & -height.divisor(), std::ssize(tile_)});
    const std::vector<Expr> block{x_block(), y_block()};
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
                        all_of({tile_[k].is_valid, point[2], at_most(lane_, integer(0))})});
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
  Expr thread_;  ///< Counts on through the blocks of a team.
  Expr lane_;
  TeamWalk walk_;
  std::vector<Point> tile_;
  std::unordered_map<Expr, Expr> stand_ins_;  ///< Symbols, until a point fills them with what it knows.
  std::vector<Expr> stand_in_order_;
};

std::string describe(const Context& context, const std::vector<Stage>& stages, const DirectLayout& layout) {
  std::string text =
      fmt::format("{}: direct, {} per thread",
                  dsl::join(stages, ", ", [&](const Stage& stage) { return context.name_of(stage.tensor); }),
                  dsl::count_of(layout.x_vector * layout.x_unroll * layout.y_tile, "point"));
  if (layout.y) text += fmt::format(", tiled along dimension {}", layout.y->id);
  if (!layout.staged.empty()) text += ", transposed through shared memory";
  if (layout.team.size > 1 && !layout.reductions.empty())
    text += fmt::format(", {} shared by {} threads", dsl::count_of(layout.reductions.size(), "reduction"),
                        layout.team.size);
  return text;
}

Parts map_with_splits(Context& context, std::vector<Stage> stages, const DirectLayout& layout);

Parts map_direct(Context& context, const std::vector<Stage>& stages, bool may_split) {
  const DirectLayout layout = choose_direct_layout(context, stages, may_split);
  if (layout.splits > 1) return map_with_splits(context, stages, layout);
  Part part = DirectKernel(context.flow, stages, layout).write();
  part.may_reverse = true;
  part.description = describe(context, stages, layout);
  part.scopes = {context.scope_of(stages.front().tensor)};
  return {std::move(part)};
}

/// The pieces of the long reductions get a launch of their own, one for all that are cut alike.
Parts map_with_splits(Context& context, std::vector<Stage> stages, const DirectLayout& layout) {
  constexpr int64_t kLeastPiece = 16;
  std::vector<Expr> long_ones = layout.reductions;
  std::erase_if(long_ones, [&](const Expr& r) { return point_count(r) < kLeastPiece * layout.splits; });
  std::vector<std::vector<Stage>> partials;
  std::unordered_map<Expr, Expr> totals;
  for (const Expr& reduction : take_independent(long_ones)) {
    if (totals.contains(reduction)) continue;
    const std::string role = totals.empty() ? "partials" : fmt::format("partials{}", totals.size());
    const SplitReduction split = split_reduction(context, stages.front(), role, reduction, layout.splits);
    const Tuple members = whole_tuple(reduction);
    for (size_t k = 0; k < members.size(); ++k) {
      const auto alike = std::ranges::find(partials, split.stages[k].indices,
                                           [](const auto& some) { return some.front().indices; });
      (alike == partials.end() ? partials.emplace_back() : *alike).push_back(split.stages[k]);
      totals.emplace(members[k], split.totals[k]);
    }
  }
  for (Stage& stage : stages)
    stage.value = replace(
        stage.value, [&](const Expr& expr) { return totals.contains(expr) ? totals.at(expr) : nullptr; });
  const std::string scope = context.scope_of(stages.front().tensor);
  Parts parts;
  std::ranges::stable_sort(partials, {},
                           [](const auto& alike) { return typical_of(extents_of(alike.front().indices)); });
  for (const std::vector<Stage>& alike : partials) parts.push_back(map_direct(context, alike, false).front());
  context.enter_phase(stages.front().tensor, "total");
  parts.push_back(map_direct(context, stages, false).front());
  for (Part& part : parts) part.scopes.push_back(scope);
  return parts;
}

}  // namespace

Parts map_direct(Context& context, const std::vector<Stage>& stages) {
  return map_direct(context, stages, true);
}

Parts map_with_column_sums(Context& context, const std::vector<Stage>& stages, const ColumnSums& sums) {
  DirectLayout layout = choose_layout_for_sums(context, stages, sums);
  layout.heads = count_of(sums.front().heads).pinned();
  std::vector<TensorId> tensors;
  std::vector<Stage> merging;
  for (const ColumnSum& sum : sums) {
    const Pieces pieces =
        make_pieces(context, sum.stage, "pieces", members_of(sum.reduction),
                    takes_runs(layout) ? teams_per_head(layout) : x_blocks(layout) * layout.x_threads);
    tensors.push_back(pieces.tensors.front());
    merging.emplace_back(sum.stage).value =
        replace({sum.stage.value}, {sum.reduction}, pieces.totals).front();
  }
  Part part = DirectKernel(context.flow, stages, layout).write(sums, tensors);
  part.resident_blocks = static_cast<int>(layout.resident_blocks);
  part.description = fmt::format(
      "{}, with the column sums of {}", describe(context, stages, layout),
      dsl::join(merging, ", ", [&](const Stage& stage) { return context.name_of(stage.tensor); }));
  part.scopes = {context.scope_of(stages.front().tensor)};
  Parts parts{std::move(part)};
  for (const Stage& stage : merging) {
    context.enter_phase(stage.tensor, "total");
    parts = joined(std::move(parts), map_direct(context, {stage}));
  }
  return parts;
}

Parts map_check(Context& context, const Stage& stage) {
  constexpr int64_t kThreads = 256;
  constexpr int64_t kMostBlocks = int64_t{1} << 20;
  const Check& check = std::get<Check>(stage.form);
  const Extent count = count_of(stage.indices);
  const int64_t run = count.typical() >= kMostBlocks ? 4 : 1;
  const Extent blocks = lesser(kMostBlocks, ceil_quotient(count, kThreads * run));
  const int site = static_cast<int>(context.fault_messages.size());
  context.fault_messages.push_back(check.message);
  Emitter emitter(context.flow, blocks, kThreads);
  emitter.loop(ceil_quotient(count, kMostBlocks * kThreads * run), 1, [&](const Expr& round) {
    const Expr position = dot({round, emitter.block(), emitter.thread()}, {blocks * kThreads, kThreads, 1});
    std::vector<Expr> points;
    for (int64_t k = 0; k < run; ++k) {
      const std::vector<Expr> indices = unflatten(plus(times(position, run), k), extents_of(stage.indices));
      points.push_back(all_of({in_range(plus(times(position, run), k), count),
                               substitute(check.condition, stage.indices, indices)}));
      points.push_back(substitute(stage.value, stage.indices, indices));
    }
    points = emitter.hold(points);
    for (int64_t k = 0; k < run; ++k)
      emitter.when(points[2 * k], [&] { emitter.report(site, points[2 * k + 1], check.extent); });
  });
  Part part = std::move(emitter).finish();
  part.description = "a check of subscripts";
  return {std::move(part)};
}

}  // namespace tc::schedule
