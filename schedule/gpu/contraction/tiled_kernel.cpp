#include "schedule/gpu/contraction/tiled_kernel.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>
#include <utility>

#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "kernel/blocked_sums.h"
#include "kernel/staging.h"
#include "schedule/gpu/contraction/bit_counts.h"
#include "schedule/gpu/contraction/squares.h"
#include "schedule/groups/group.h"

namespace tc::schedule::contraction {
namespace {

using Point = std::vector<Expr>;

class TiledKernel {
 public:
  TiledKernel(const Flow& flow, const Stage& stage, const Contraction& contraction, const Tiling& tiling)
      : stage_(stage),
        contraction_(contraction),
        tiling_(tiling),
        rank_(contraction.output_rank),
        chunks_(count_of_elements(counts_of(rank_, contraction.rank()))),
        trips_(ceil_quotient(chunks_, tiling.splits)),
        emitter_(flow, count_of_elements(counts_of(0, rank_)) * tiling.splits,
                 static_cast<int>(tiling.threads)) {}

  Part write() && {
    if (contraction_.nested_rank > 0) emitter_.set_unroll_limit(kNestedStrip);
    place_block();
    place_thread();
    make_totals();
    for (size_t s = 0; s < contraction_.sources.size(); ++s) {
      const int64_t size = tiling_.footprints[s].box.size * tiling_.footprints[s].buffers;
      arrays_.push_back(emitter_.make_shared(contraction_.sources[s].node->type, size));
    }
    run_pipeline();
    tiling_.exchanges ? store_exchanged() : store_directly();
    return std::move(emitter_).finish();
  }

 private:
  [[nodiscard]] Shape of_cuts(int first, int end, int64_t Cut::*member) const {
    Shape values;
    for (int a = first; a < end; ++a) values.push_back(tiling_.cuts[a].*member);
    return values;
  }

  [[nodiscard]] Extent extent_along(size_t a) const {
    const Axis& axis = contraction_.axes[a];
    return axis.varies() ? extent_of(axis.variable) : axis.extent;
  }

  /// How many spans cover each of these axes.
  [[nodiscard]] Extents counts_of(int first, int end) const {
    Extents counts;
    for (int a = first; a < end; ++a)
      counts.push_back(ceil_quotient(extent_along(a), tiling_.cuts[a].span()));
    return counts;
  }

  Point digits_of(const Expr& number, const Extents& counts) {
    Point digits = unflatten(number, counts);
    for (Expr& digit : digits) digit = emitter_.declare(digit);
    return digits;
  }

  void place_block() {
    Extents counts = counts_of(0, rank_);
    counts.insert(counts.begin(), tiling_.splits);
    const Point digits = digits_of(emitter_.block(), counts);
    split_ = digits.front();
    for (int a = 0; a < rank_; ++a) origin_.push_back(times(digits[a + 1], tiling_.cuts[a].span()));
  }

  /// The threads that fill up the last warp repeat the work of the first, and store nothing.
  void place_thread() {
    seat_.assign(tiling_.cuts.size(), integer(0));
    int64_t below = 1;
    for (const Digit& digit : tiling_.digits) {
      const Expr value = floor_modulo(floor_divide(emitter_.thread(), below), digit.base);
      seat_[digit.axis] = plus(seat_[digit.axis], times(value, digit.weight));
      below *= digit.base;
    }
    for (Expr& seat : seat_) seat = emitter_.declare(seat);
    is_worker_ = at_most(emitter_.thread(), integer(tiling_.workers - 1));
    for (const Shape& point : all_points(of_cuts(0, rank_, &Cut::tile))) {
      tile_.emplace_back();
      for (int a = 0; a < rank_; ++a) {
        const Cut& cut = tiling_.cuts[a];
        tile_.back().push_back(plus(times(seat_[a], cut.run), cut.position(0, point[a])));
      }
    }
  }

  /// Points at which a reduction is the same share a register, unless tensor cores add to each.
  void make_totals() {
    std::unordered_map<Expr, Expr> register_of;
    Point variables;
    for (int a = 0; a < rank_; ++a) variables.push_back(contraction_.axes[a].variable);
    for (size_t p = 0; p < tile_.size(); ++p) {
      totals_.emplace_back();
      for (size_t r = 0; r < contraction_.reductions.size(); ++r) {
        const Expr& reduction = contraction_.reductions[r];
        const Expr key = contraction_.cores ? integer(static_cast<int64_t>(p))
                                            : substitute(reduction, variables, in_output(tile_[p]));
        if (!register_of.contains(key)) {
          register_of[key] = emitter_.make_registers({identity(reduction->op, reduction->type)}).front();
          registers_.push_back(register_of[key]);
          owners_.emplace_back(p, r);
        }
        totals_.back().push_back(register_of[key]);
      }
    }
  }

  [[nodiscard]] Point in_output(Point position) const {
    for (int a = 0; a < rank_; ++a) position[a] = plus(position[a], origin_[a]);
    return position;
  }

  /// Turn `t` starts the copies of chunk `t` and uses chunk `t - ahead`. Its barrier both publishes that
  /// chunk and frees the buffer of the one before.
  void run_pipeline() {
    Point start = origin_;
    start.resize(tiling_.cuts.size(), integer(0));
    stage_sources(start, integer(0), true);
    if (tiling_.most_trips == 1) {
      with_chunk(integer(0), &TiledKernel::stage_chunk);
      emitter_.call(Primitive::commit_copies);
      emitter_.call(Primitive::await_copies, {}, {0});
      emitter_.barrier();
      return with_chunk(integer(0), &TiledKernel::use_chunk);
    }
    BlockedSums sums = blocked_sums();
    emitter_.loop(trips_ + tiling_.ahead, 1, [&](const Expr& turn) {
      sums.start_trip(turn);
      emitter_.call(Primitive::await_copies, {}, {tiling_.ahead - 1});
      emitter_.barrier();
      with_chunk(turn, &TiledKernel::stage_chunk);
      emitter_.call(Primitive::commit_copies);
      with_chunk(plus(turn, -tiling_.ahead), &TiledKernel::use_chunk);
    });
    sums.finish();
  }

  BlockedSums blocked_sums() {
    std::vector<BlockedSums::Total> totals;
    for (size_t k = 0; k < registers_.size() && (!contraction_.cores || contraction_.has_limbs()); ++k) {
      const Expr& total = registers_[k];
      totals.push_back(
          {{{contraction_.reductions[owners_[k].second]->op, total, own_member(0, total->type)}}, {total}});
    }
    const int64_t terms =
        tiling_.step_points * dsl::element_count(of_cuts(rank_, contraction_.rank(), &Cut::rounds));
    return {emitter_, totals, static_cast<double>(trips_.typical()), static_cast<double>(terms)};
  }

  /// Calls `work` with the origin of all axes and the trip, if the block has such a chunk.
  void with_chunk(const Expr& trip, void (TiledKernel::*work)(const Point&, const Expr&)) {
    emitter_.when(in_range(trip, trips_), [&] {
      const Expr own = emitter_.declare(trip, {0, trips_ - 1});
      const Expr chunk = plus(times(split_, trips_), own);
      emitter_.when(in_range(chunk, chunks_), [&] {
        Point origin = origin_;
        for (const Expr& digit :
             digits_of(emitter_.declare(chunk, {0, chunks_ - 1}), counts_of(rank_, contraction_.rank())))
          origin.push_back(times(digit, tiling_.cuts[origin.size()].span()));
        origin.resize(tiling_.cuts.size(), integer(0));
        (this->*work)(origin, own);
      });
    });
  }

  static Expr sum_along(const Dimension& dimension, const Point& axes) {
    Sum sum;
    for (const Dimension::Term& term : dimension.terms)
      sum.terms.push_back({axes[term.axis], term.coefficient});
    return from_sum(sum);
  }

  /// Where in its array source `s` lies for `trip`.
  Expr buffer_of(size_t s, const Expr& trip) {
    const Footprint& footprint = tiling_.footprints[s];
    return times(emitter_.declare(floor_modulo(trip, footprint.buffers)), footprint.box.size);
  }

  void stage_chunk(const Point& origin, const Expr& trip) { stage_sources(origin, trip, false); }

  /// Past the end of an axis the reads guard themselves, and nothing that is stored uses their values.
  void stage_sources(const Point& origin, const Expr& trip, bool are_fixed) {
    for (size_t s = 0; s < arrays_.size(); ++s) {
      const Source& source = contraction_.sources[s];
      const Footprint& footprint = tiling_.footprints[s];
      if (footprint.is_fixed != are_fixed) continue;
      const auto value_at = [&](const Point& position) {
        Point coordinates;
        Point values;
        for (size_t d = 0; d < position.size(); ++d) {
          coordinates.push_back(source.dimensions[d].coordinate);
          values.push_back(
              plus(plus(sum_along(source.dimensions[d], origin), position[d]), footprint.lows[d]));
        }
        return substitute(source.value, coordinates, values);
      };
      stage_in_loops(emitter_, {arrays_[s], footprint.box, value_at, buffer_of(s, trip), source.is_copy});
    }
  }

  void use_chunk(const Point& origin, const Expr& trip) {
    Point local;
    for (int a = 0; a < std::ssize(tiling_.cuts); ++a) {
      local.push_back(a < contraction_.rank() ? emitter_.placeholder(tiling_.cuts[a].span())
                                              : contraction_.axes[a].variable);
    }
    const std::vector<Expr> bodies = replace(contraction_.bodies, [&](const Expr& node) -> Expr {
      const auto source = std::ranges::find(contraction_.sources, node, &Source::node);
      if (source != contraction_.sources.end())
        return staged(source - contraction_.sources.begin(), local, trip);
      const auto a = std::ranges::find(contraction_.axes, node, &Axis::variable) - contraction_.axes.begin();
      return a >= contraction_.rank() ? nullptr : plus(origin[a], local[a]);
    });
    local.resize(contraction_.rank());
    // The compiler cannot move loads across a test in each step, so extents that vary are tested per chunk.
    std::vector<Expr> is_whole;
    for (int a = rank_; a < contraction_.rank(); ++a) {
      if (contraction_.axes[a].varies())
        is_whole.push_back(at_most(origin[a], integer(extent_along(a) - tiling_.cuts[a].span())));
    }
    emitter_.when(
        all_of(is_whole),
        [&] {
          run_steps({bodies, local, origin, true}, {});
        },
        [&] {
          run_steps({bodies, local, origin, false}, {});
        });
  }

  Expr staged(size_t s, const Point& local, const Expr& trip) {
    const Footprint& footprint = tiling_.footprints[s];
    Point position;
    for (const Dimension& dimension : contraction_.sources[s].dimensions) {
      position.push_back(plus(sum_along(dimension, local), -footprint.lows[position.size()]));
    }
    return emitter_.load(arrays_[s],
                         plus(buffer_of(s, trip), dot(position, dsl::as_extents(footprint.box.pitches))));
  }

  struct Chunk {
    std::vector<Expr> bodies;  ///< In terms of `local`.
    Point local;               ///< Per axis, the distance from `origin`.
    Point origin;
    bool is_whole;  ///< Along each axis whose extent varies.
  };

  /// One loop per reduced axis. `start` is where the step begins along those that have theirs.
  void run_steps(const Chunk& chunk, const Point& start) {
    const int a = rank_ + static_cast<int>(start.size());
    if (a == contraction_.rank()) return guard_step(chunk, start);
    const Cut& cut = tiling_.cuts[a];
    const double inside =
        contraction_.written_instructions *
        static_cast<double>(tiling_.tile_points * tiling_.step_points *
                            dsl::element_count(of_cuts(a + 1, contraction_.rank(), &Cut::rounds)));
    const int64_t unroll =
        power_below(static_cast<int64_t>(static_cast<double>(tiling_.knobs.step_instructions) / inside));
    emitter_.loop(cut.rounds, static_cast<int>(std::min<int64_t>(unroll, chunk.is_whole ? 16 : 1)),
                  [&](const Expr& round) {
                    Point longer = start;
                    longer.push_back(times(plus(times(round, cut.threads), seat_[a]), cut.tile));
                    run_steps(chunk, longer);
                  });
  }

  /// Skips a step past the end of an axis, and shortens one across it: no padding is neutral to every body.
  void guard_step(const Chunk& chunk, const Point& start) {
    const Shape whole = of_cuts(rank_, contraction_.rank(), &Cut::tile);
    const auto fits = [&](const Point& first, const Shape& extents) {
      std::vector<Expr> inside;
      for (size_t k = 0; k < first.size(); ++k) {
        if (chunk.is_whole && contraction_.axes[rank_ + k].varies()) continue;
        inside.push_back(
            at_most(plus(chunk.origin[rank_ + k], first[k]), integer(extent_along(rank_ + k) - extents[k])));
      }
      return all_of(inside);
    };
    std::function<void()> shortened;
    for (size_t k = 0; k < start.size(); ++k) {
      const Axis& axis = contraction_.axes[rank_ + k];
      if (axis.divisor % whole[k] == 0 || (chunk.is_whole && axis.varies())) continue;
      shortened = [&, k] {
        // What is left of an extent that varies is taken in pieces that divide it.
        Shape piece = whole;
        piece[k] = axis.varies() ? std::gcd(axis.divisor, whole[k]) : axis.extent % whole[k];
        const auto take = [&](const Expr& number) {
          Point first = start;
          first[k] = plus(first[k], times(number, piece[k]));
          emitter_.when(fits(first, Shape(whole.size(), 1)), [&] { step(chunk, first, piece); });
        };
        axis.varies() ? emitter_.loop(whole[k] / piece[k] - 1, 1, take) : take(integer(0));
      };
    }
    emitter_.when(
        fits(start, whole), [&] { step(chunk, start, whole); }, shortened);
  }

  /// Along the reduced axes. Tensor cores take all the words of their axis at once.
  [[nodiscard]] std::vector<Point> step_positions(const Point& start, const Shape& extents) const {
    Shape ordered;
    for (const int a : tiling_.step_order) ordered.push_back(extents[a - rank_]);
    std::vector<Point> positions;
    for (const Shape& point : all_points(ordered)) {
      Point& position = positions.emplace_back(start);
      for (size_t k = 0; k < point.size(); ++k) {
        Expr& coordinate = position[tiling_.step_order[k] - rank_];
        coordinate = plus(coordinate, point[k]);
      }
    }
    return positions;
  }

  /// The whole tile takes one point of the reduction before the next, so that few loaded values are live.
  void step(const Chunk& chunk, const Point& start, const Shape& extents) {
    if (contraction_.cores) return step_on_cores(chunk, start, extents, *contraction_.cores);
    const Point outputs(chunk.local.begin(), chunk.local.begin() + rank_);
    const Point reduced(chunk.local.begin() + rank_, chunk.local.end());
    std::vector<Expr> terms;
    for (const auto& [p, r] : owners_) terms.push_back(substitute(chunk.bodies[r], outputs, tile_[p]));
    std::vector<Expr> totals = registers_;
    std::vector<Expr> in_order;
    std::vector<std::vector<Expr>> values;
    for (const Point& position : step_positions(start, extents))
      values.push_back(substitute(terms, reduced, position));
    if (counts_bits(contraction_)) values = {sums_of_bit_counts(values)};
    for (const std::vector<Expr>& of_point : values) {
      for (size_t k = 0; k < totals.size(); ++k) {
        totals[k] = compute(contraction_.reductions[owners_[k].second]->op, {totals[k], of_point[k]});
        in_order.push_back(totals[k]);
      }
    }
    in_order = emitter_.hold(in_order);
    emitter_.assign(registers_, {in_order.end() - std::ssize(totals), in_order.end()});
  }

  /// Each square of two rows and two columns of the thread's tile is its share of one product of matrices.
  void step_on_cores(const Chunk& chunk, const Point& start, const Shape& extents, const TensorCores& cores) {
    const Expr group =
        emitter_.declare(floor_modulo(floor_divide(emitter_.thread(), kColumnLanes), kRowLanes));
    const Expr member = times(emitter_.declare(floor_modulo(emitter_.thread(), kColumnLanes)), 2);
    std::vector<Expr> factors = chunk.bodies.front()->operands;
    if (dsl::uses(contraction_.bodies.front()->operands[0], contraction_.axes[cores.column_axis].variable))
      std::swap(factors[0], factors[1]);
    const Shape tile = of_cuts(0, rank_, &Cut::tile);
    const Strides strides = dsl::row_major_strides(tile);
    // Two rows share a group of registers. Rows that lie far apart stay a pair as a window slides over them.
    const int64_t next_row =
        strides[cores.row_axis] * (contraction_.axes[cores.row_axis].slides ? tile[cores.row_axis] / 2 : 1);
    const int64_t next_column = strides[cores.column_axis];
    const std::vector<Point> positions = step_positions(start, extents);
    std::vector<Square> squares;
    for (int64_t p = 0; p < tiling_.tile_points; ++p) {
      if (p / next_row % 2 != 0 || p / next_column % 2 != 0) continue;
      Square& square =
          squares.emplace_back(Square{{registers_[p], registers_[p + next_column], registers_[p + next_row],
                                       registers_[p + next_row + next_column]}});
      Point column = tile_[p];
      column[cores.column_axis] = plus(column[cores.column_axis], minus(group, member));
      for (const Point& position : positions) {
        std::vector<Expr>& words = square.words.emplace_back();
        const auto add_words = [&](const Expr& factor, Point place) {
          place.insert(place.end(), position.begin(), position.end());
          const Expr first = plus(place[cores.depth_axis], member);
          for (const Expr& word : {first, plus(first, 1)}) {
            place[cores.depth_axis] = word;
            words.push_back(substitute(factor, chunk.local, place));
          }
        };
        add_words(factors[0], tile_[p]);
        add_words(factors[0], tile_[p + next_row]);
        add_words(factors[1], column);
      }
    }
    multiply_squares(emitter_, contraction_, std::move(squares));
  }

  [[nodiscard]] Store result_at(const Point& position, const std::vector<Expr>& totals,
                                const Expr& guard) const {
    const Point place = in_output(position);
    Point subscripts(stage_.indices.size(), integer(0));
    for (int a = 0; a < rank_; ++a) subscripts[contraction_.axes[a].variable->id] = place[a];
    const Expr finished = replace(stage_.value, [&](const Expr& node) -> Expr {
      const size_t r = std::ranges::find(contraction_.reductions, node) - contraction_.reductions.begin();
      return r < totals.size() ? totals[r] : nullptr;
    });
    const Expr value = substitute(finished, stage_.indices, subscripts);
    const Expr is_inside = all_of({guard, in_range(subscripts, extents_of(stage_.indices))});
    if (tiling_.splits > 1) subscripts.insert(subscripts.begin(), split_);
    return {stage_.tensor, emitter_.offset_of(stage_.tensor, subscripts), value, is_inside};
  }

  void store_directly() {
    std::vector<Store> stores;
    for (size_t p = 0; p < tile_.size(); ++p) stores.push_back(result_at(tile_[p], totals_[p], is_worker_));
    emitter_.store(stores);
  }

  /// Each slice leaves its totals in shared memory, where the block then sweeps over them.
  void store_exchanged() {
    const Box& box = tiling_.results;
    Expr slice = integer(0);
    for (int a = rank_; a < contraction_.rank(); ++a) slice = plus(slice, seat_[a]);
    emitter_.barrier();
    emitter_.reuse_shared();
    std::vector<ArrayId> arrays;
    std::vector<Store> parts;
    for (size_t r = 0; r < contraction_.reductions.size(); ++r) {
      arrays.push_back(emitter_.make_shared(contraction_.reductions[r]->type, box.size * tiling_.slices));
      for (size_t p = 0; p < tile_.size(); ++p) {
        parts.push_back({arrays[r], plus(times(slice, box.size), dot(tile_[p], dsl::as_extents(box.pitches))),
                         totals_[p][r], is_worker_});
      }
    }
    emitter_.store(parts);
    emitter_.barrier();
    spread(emitter_, box, [&](const std::vector<Place>& places) {
      std::vector<Store> stores;
      for (const Place& place : places) {
        for (int64_t k = 0; k < box.vector; ++k) {
          stores.push_back(result_at(place.lane(k), gathered(arrays, place, k), place.is_inside));
        }
      }
      emitter_.store(stores);
    });
  }

  [[nodiscard]] std::vector<Expr> gathered(const std::vector<ArrayId>& arrays, const Place& place,
                                           int64_t lane) const {
    const Expr offset = dot(place.lane(lane), dsl::as_extents(tiling_.results.pitches));
    std::vector<Expr> totals;
    for (size_t r = 0; r < arrays.size(); ++r) {
      std::vector<Expr> parts;
      for (int64_t slice = 0; slice < tiling_.slices; ++slice) {
        parts.push_back(
            emitter_.load(arrays[r], plus(offset, slice * tiling_.results.size), place.is_inside));
      }
      totals.push_back(fold(contraction_.reductions[r]->op, parts));
    }
    return totals;
  }

  const Stage& stage_;
  const Contraction& contraction_;
  const Tiling& tiling_;
  int rank_;       ///< Of the output.
  Extent chunks_;  ///< Of a whole reduction.
  Extent trips_;   ///< The chunks of one block. The last blocks may have fewer, or none.
  Emitter emitter_;
  Expr split_;
  Point origin_;  ///< Of the block, per output axis.
  Point seat_;    ///< The thread's place among those along each axis.
  Expr is_worker_;
  std::vector<Point> tile_;                ///< The thread's points, from `origin_`.
  std::vector<std::vector<Expr>> totals_;  ///< Per point and reduction, the value of one of `registers_`.
  std::vector<Expr> registers_;
  std::vector<std::pair<size_t, size_t>> owners_;  ///< Per register, a point and a reduction.
  std::vector<ArrayId> arrays_;                    ///< Per source.
};

}  // namespace

Part write_tiled_kernel(const Flow& flow, const Stage& stage, const Contraction& contraction,
                        const Tiling& tiling) {
  return TiledKernel(flow, stage, contraction, tiling).write();
}

}  // namespace tc::schedule::contraction
