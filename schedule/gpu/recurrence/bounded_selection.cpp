#include "schedule/gpu/recurrence/bounded_selection.h"

#include <algorithm>

#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "dsl/bounds.h"
#include "kernel/staging.h"
#include "kernel/team.h"
#include "plan/cost.h"
#include "schedule/gpu/recurrence/marks.h"
#include "transform/analysis/traffic.h"
#include "transform/products/product.h"

namespace tc::schedule {
namespace {

constexpr int64_t kGroup = ProductBound::kGroup;
/// Four neighbouring lanes have the totals of four rows, each lane for a quarter of the columns.
constexpr int64_t kQuad = 4;
constexpr int64_t kSpan = kQuad * kMarks;  ///< The columns that are marked before any key is computed.
constexpr int64_t kLaneWords = 4;          ///< Of a step of a group.

int64_t group_words(const ProductBound& bound) { return bound.steps() * kWarp * kLaneWords; }
int64_t round_of(const BoundedLayout& layout) { return layout.spans * kSpan; }

Extent row_blocks(const Selection& selection, const BoundedLayout& layout) {
  return ceil_quotient(count_of(selection.rows), layout.threads);
}

/// Of each piece.
Extent rounds_of(const Selection& selection, const BoundedLayout& layout) {
  return ceil_quotient(extent_of(selection.column), layout.pieces * round_of(layout));
}

/// A warp multiplies its rows' codes, which stay in registers, by those of a span of columns, and keeps only
/// the signs. The lanes of a quad then trade them, so that each has all those of the one row whose keys it
/// keeps.
class BoundedKernel {
 public:
  BoundedKernel(const Flow& flow, const Selection& selection, const BoundedLayout& layout,
                const ProductBound::Tables& tables)
      : selection_(selection),
        layout_(layout),
        tables_(tables),
        emitter_(flow, row_blocks(selection, layout) * layout.pieces, static_cast<int>(layout.threads)) {}

  Part write(TensorId target, TensorId given_up) && {
    key_ = kept_.for_row({written_out(selection_.key)}, {selection_.column}).front();
    offset_ = emitter_.hold({emitter_.load(tables_.offsets, row_)}).front();
    row_codes_ = load_groups(tables_.rows, times(warp_, 2 * group_words(layout_.bound)), 2);
    const Extent rounds = rounds_of(selection_, layout_);
    fetch(integer(0));
    emitter_.loop(rounds, 1, [&](const Expr& round) {
      emitter_.call(Primitive::await_copies, {}, {int64_t{0}});
      emitter_.barrier();
      review(round);
      emitter_.leave_unless(goes_on_);
      emitter_.when(in_range(plus(round, 1), rounds), [&] { fetch(plus(round, 1)); });
      emitter_.loop(layout_.spans, 1, [&](const Expr& span) { run_span(round, span); });
    });
    emitter_.store(kept_.stores(target, piece_, layout_.pieces, dsl::make_boolean(true)));
    emitter_.store({{given_up, emitter_.offset_of(given_up, {row_block_, piece_}),
                     compute(Op::logical_not, {goes_on_}), at_most(emitter_.thread(), integer(0))}});
    return std::move(emitter_).finish();
  }

 private:
  [[nodiscard]] int64_t round_words() const {
    return round_of(layout_) / kGroup * group_words(layout_.bound);
  }
  [[nodiscard]] Expr round_in_table(const Expr& round) const {
    return plus(times(round, layout_.pieces), piece_);
  }

  /// Now and then, asks whether some row has had to compute so many keys that the bound is a loss.
  void review(const Expr& round) {
    constexpr int64_t kInterval = 1024;        // Columns.
    constexpr int64_t kInsertionsPerKey = 16;  // Enough for a million columns in random order.
    // Where the bound saves few instructions, it pays for few keys.
    const int64_t columns_per_key = layout_.bound.steps() == 1 ? 64 : 32;
    const int64_t period = kInterval / round_of(layout_);
    emitter_.when(at_most(integer(period - 1), floor_modulo(round, period)), [&] {
      const Expr most = reduce_across(emitter_, {layout_.threads, 1}, {Op::max}, {computed_}).front();
      const Expr allowed = plus(times(round, round_of(layout_) / columns_per_key),
                                kSpan + kInsertionsPerKey * selection_.count);
      emitter_.assign({goes_on_}, {at_most(cast(Type::int64, most), allowed)});
    });
  }

  /// This lane's words of each step of `count` groups from the offset `first` on.
  std::vector<Expr> load_groups(ArrayId array, const Expr& first, int64_t count) {
    std::vector<Expr> words;
    for (int64_t step = 0; step < count * layout_.bound.steps(); ++step) {
      const Expr own = plus(first, times(plus(lane_, step * kWarp), kLaneWords));
      for (int64_t k = 0; k < kLaneWords; ++k) words.push_back(emitter_.load(array, plus(own, k)));
    }
    return emitter_.hold(words);
  }

  /// Starts to copy the codes of `round`. Rounds take turns with the two halves of the array.
  void fetch(const Expr& round) {
    const Expr first = times(round_in_table(round), round_words());
    const auto word_at = [&](const std::vector<Expr>& place) {
      return emitter_.load(tables_.columns, plus(first, place.front()));
    };
    stage_in_loops(emitter_, {codes_, Box{{round_words()}, {1}, round_words(), kLaneWords}, word_at,
                              times(floor_modulo(round, 2), round_words()), true});
    emitter_.call(Primitive::commit_copies);
  }

  /// Shifts the signs of four more columns into each of `signs`, which like `starts` are by row of the quad.
  void test_group(const std::vector<Expr>& columns, const std::vector<Expr>& starts,
                  const std::vector<Expr>& signs) {
    const int64_t steps = layout_.bound.steps();
    for (int64_t upper = 0; upper < kQuad; upper += 2) {
      for (int64_t half = 0; half < 2; ++half) {
        const std::vector<Expr> totals =
            emitter_.make_registers({starts[upper], starts[upper], starts[upper + 1], starts[upper + 1]});
        for (int64_t step = 0; step < steps; ++step) {
          std::vector<Emitter::Argument> arguments(totals.begin(), totals.end());
          for (int64_t k = 0; k < kLaneWords; ++k)
            arguments.emplace_back(row_codes_[(upper / 2 * steps + step) * kLaneWords + k]);
          for (int64_t k = 0; k < 2; ++k) arguments.emplace_back(columns[step * kLaneWords + 2 * half + k]);
          emitter_.call(Primitive::multiply_tiles, arguments, {Type::bfloat16});
        }
        for (int64_t k = 0; k < std::ssize(totals); ++k) {
          const Expr& own = signs[upper + k / 2];
          const Expr bits = make_apply(Op::bitcast, Type::uint32, {totals[k]});
          emitter_.assign({own}, {compute(Op::bit_or, {compute(Op::shift_left, {own, word(1)}),
                                                       compute(Op::shift_right, {bits, word(kMarks - 1)})})});
        }
      }
    }
  }

  /// The marks of this lane's own row, a word from each lane of the quad.
  std::vector<Expr> trade(const std::vector<Expr>& signs) {
    const Expr& own = emitter_.thread();
    std::vector<Store> stores;
    std::vector<Expr> marks;
    for (int64_t k = 0; k < kQuad; ++k) {
      stores.push_back({signs_, plus(times(own, kQuad), k), signs[k]});
      const Expr other = emitter_.load(signs_, plus(times(plus(minus(own, member_), k), kQuad), member_));
      marks.push_back(compute(Op::bit_xor, {other, identity(Op::min, Type::uint32)}));
    }
    emitter_.store(std::move(stores));
    emitter_.call(Primitive::meet_warp);
    marks = emitter_.make_registers(marks);
    emitter_.call(Primitive::meet_warp);
    return marks;
  }

  void run_span(const Expr& round, const Expr& span) {
    const Expr start = emitter_.hold({layout_.bound.start(kept_.largest(), offset_)}).front();
    std::vector<Expr> starts;
    for (int64_t k = 0; k < kQuad; ++k)
      starts.push_back(
          emitter_.call(start->type, Primitive::shuffle, {start, plus(minus(lane_, member_), k)}));
    const std::vector<Expr> signs = emitter_.make_registers(std::vector(kQuad, word(0)));
    const int64_t words = group_words(layout_.bound);
    emitter_.loop(kSpan / kGroup, static_cast<int>(layout_.unroll), [&](const Expr& group) {
      const Expr first =
          dot({floor_modulo(round, 2), span, group}, {round_words(), kSpan / kGroup * words, words});
      test_group(load_groups(codes_, first, 1), starts, signs);
    });
    const Expr first = dot({round_in_table(round), span}, {round_of(layout_), kSpan});
    for_each_mark(emitter_, trade(signs), kSpan, [&](const Expr& place) {
      // A lane has two columns of every eight, and the first has come to be its highest bit.
      const Expr own = minus(integer(kMarks - 1), floor_modulo(place, kMarks));
      const Expr step =
          dot({floor_divide(own, 2), floor_divide(place, kMarks), floor_modulo(own, 2)}, {2 * kQuad, 2, 1});
      const Expr column = emitter_.clamp(plus(first, step), extent_of(selection_.column)).index;
      emitter_.assign({computed_}, {compute(Op::add, {computed_, word(1)})});
      kept_.insert(emitter_.hold({substitute(key_, {selection_.column}, {column})}).front());
    });
  }

  const Selection& selection_;
  const BoundedLayout& layout_;
  ProductBound::Tables tables_;
  Emitter emitter_;
  Expr lane_ = floor_modulo(emitter_.thread(), kWarp);
  Expr member_ = floor_modulo(emitter_.thread(), kQuad);
  Expr piece_ = emitter_.declare(floor_divide(emitter_.block(), row_blocks(selection_, layout_)));
  Expr row_block_ = floor_modulo(emitter_.block(), row_blocks(selection_, layout_));
  /// Among those of its piece.
  Expr warp_ = emitter_.declare(
      plus(times(row_block_, layout_.threads / kWarp), floor_divide(emitter_.thread(), kWarp)));
  Expr row_ = dot({warp_, member_, floor_divide(lane_, kQuad)}, {kWarp, kWarp / kQuad, 1});
  KeptKeys kept_{emitter_, selection_, row_};
  ArrayId codes_ = emitter_.make_shared(Type::uint32, 2 * round_words());
  ArrayId signs_ = emitter_.make_shared(Type::uint32, layout_.threads* kQuad);
  Expr computed_ = emitter_.make_registers({word(0)}).front();  ///< How many keys, for this row.
  Expr goes_on_ = emitter_.make_registers({dsl::make_boolean(true)}).front();
  Expr key_;  ///< In terms of the selection's column.
  Expr offset_;
  std::vector<Expr> row_codes_;  ///< This lane's words of the warp's two groups.
};

/// In a shorter piece, too many keys pass before the bar has come down.
constexpr int64_t kLeastColumns = 2048;

/// Whether there are enough pairs to pay for the codes, and room for them.
bool pays(const Context& context, const Selection& selection, const ProductBound& bound) {
  constexpr int64_t kLeastRows = 128;
  const int64_t rows = count_of(selection.rows).typical();
  const int64_t length = extent_of(selection.column).typical();
  const int64_t table_bytes =
      (rows + length) / kGroup * group_words(bound) * dsl::size_in_bytes(Type::uint32);
  return bound.products() > 1 && rows >= kLeastRows && length >= kLeastColumns &&
         2 * table_bytes <= context.target.scratch_bytes;
}

}  // namespace

std::optional<BoundedLayout> choose_bounded_layout(Context& context, TensorId tensor,
                                                   const Selection& selection,
                                                   const std::vector<int64_t>& counts) {
  constexpr int64_t kMostSteps =
      9;  // The rows' codes must fit in registers, and two rounds in shared memory.
  constexpr int64_t kCheapSteps = 4;  // So many take about as long as the keys that pass.
  constexpr int64_t kBusyBlocks = 2;  // Per multiprocessor.
  std::optional<ProductBound> bound = ProductBound::of(selection);
  if (context.target.architecture < 80 || !bound || bound->steps() > kMostSteps) return std::nullopt;
  ProductBound finer = *bound;
  finer.limbs = 2;
  // In few dimensions, neighbours are near against the size of the whole cloud, which the margin follows.
  const ProductBound& usual = finer.steps() <= kCheapSteps ? finer : *bound;
  if (!context.pick_flag(tensor, "tensor_cores", pays(context, selection, usual))) return std::nullopt;
  bound->limbs = context.pick(tensor, "limbs", usual.limbs, {1, finer.steps() <= kMostSteps ? 2 : 1});
  BoundedLayout layout{*bound};
  layout.threads = context.pick(tensor, "threads", 128, {128, 256});
  layout.spans = context.pick(tensor, "batch", power_below(kCheapSteps / bound->steps()), {1, 2, 4});
  layout.unroll = context.pick(tensor, "unroll", 4, {1, 2, 4, 8});
  const int64_t pieces =
      std::min({counts.back(), power_below(extent_of(selection.column).typical() / kLeastColumns),
                power_below(2 * kBusyBlocks * context.target.multiprocessors /
                            row_blocks(selection, layout).typical())});
  layout.pieces = context.pick(tensor, "pieces", pieces, counts);
  return layout;
}

BoundedParts map_bounded_selection(Context& context, TensorId tensor, const Selection& selection,
                                   const BoundedLayout& layout, TensorId target) {
  const ProductBound& bound = layout.bound;
  const Extent rows = row_blocks(selection, layout) * layout.threads;
  const Extent columns = rounds_of(selection, layout) * (layout.pieces * round_of(layout));
  const auto table = [&](const char* role, const Extent& count) {
    return context.derive_temporary(tensor, role, Type::uint32,
                                    {floor_quotient(count, kGroup), bound.steps(), kWarp, kLaneWords});
  };
  const ProductBound::Tables tables{table("row_codes", rows), table("column_codes", columns),
                                    context.derive_temporary(tensor, "offsets", Type::float32, {rows})};
  const TensorId given_up = context.derive_temporary(tensor, "given_up", Type::boolean,
                                                     {row_blocks(selection, layout), layout.pieces});
  Parts parts{bound.write_tables(context.flow, selection, tables),
              BoundedKernel(context.flow, selection, layout, tables).write(target, given_up)};
  parts.front().description =
      context.name_of(tensor) + ": codes of the rows and columns, for the tensor cores";
  // For a pair, in instructions that take as long, with the keys that pass. Fitted to 100,000 points.
  constexpr double kForPair = 3;
  constexpr double kForStep = 2.4;
  parts.back().estimate_us =
      instructions_us(context.target, points_of(selection.rows) * points_of({selection.column}) *
                                          (kForPair + kForStep * static_cast<double>(bound.steps())));
  return {std::move(parts), {given_up, layout.threads}};
}

}  // namespace tc::schedule
