#include "schedule/gpu/recurrence/selection.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <optional>
#include <vector>

#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "dsl/bounds.h"
#include "kernel/emitter.h"
#include "plan/cost.h"
#include "schedule/gpu/recurrence/bounded_selection.h"
#include "schedule/gpu/recurrence/kept_keys.h"
#include "schedule/gpu/recurrence/key_forms.h"
#include "schedule/gpu/recurrence/marks.h"
#include "transform/analysis/readers.h"
#include "transform/analysis/traffic.h"
#include "transform/products/product.h"

namespace tc::schedule {
namespace {

constexpr int kThreads = 128;
constexpr int64_t kMostKept = 64;
constexpr int64_t kMostStagedBytes = int64_t{320} * kThreads;

Expr value_of(const Flow& flow, const Stage& stage, const Expr& column, const Expr& key) {
  std::vector<Expr> earlier = stage.indices;
  earlier.back() = plus(earlier.back(), -1);
  const Expr before = select(at_most(integer(1), stage.indices.back()),
                             simplify(read_of(flow, stage.tensor, earlier)), no_step());
  return reduce_over(Op::min, {column}, select(compute(Op::less, {before, key}), key, no_key()));
}

std::optional<Selection> as_selection(const Flow& flow, const Stage& stage) {
  const auto* form = std::get_if<Recurrence>(&stage.form);
  const Expr& value = stage.value;
  if (form == nullptr || form->ring || value->type != Type::uint64 || value->kind != Kind::reduce ||
      value->operands.size() != 2 || !is_apply(value->operands[1], Op::select))
    return std::nullopt;
  const Expr& rank = stage.indices.back();
  const Extent ranks = extent_of(rank);
  const Selection found{{stage.indices.begin(), stage.indices.end() - 1},
                        ranks,
                        ranks.varies() ? std::min(ranks.most(), power_above(ranks.typical())) : ranks.most(),
                        value->operands[0],
                        value->operands[1]->operands[1]};
  const bool is_plain = found.count <= kMostKept && range_of(found.column).min == 0 &&
                        !dsl::uses(found.key, rank) && reads_of({.value = found.key}, stage.tensor).empty();
  return is_plain && value == value_of(flow, stage, found.column, found.key) ? std::optional(found)
                                                                             : std::nullopt;
}

/// Whether some tensor has an element for each key, which neighbouring threads should then share a row of.
bool reads_whole_rows(const Selection& selection) {
  return std::ranges::any_of(dsl::collect({selection.key}, Kind::read), [&](const Expr& read) {
    return dsl::uses(read, selection.column) && !used_by(read, selection.rows).empty();
  });
}

/// The bit `place` unless all of `rejections` hold.
Expr mark(const std::vector<Expr>& rejections, const Expr& place) {
  return select(fold(Op::logical_and, rejections), word(0), compute(Op::shift_left, {word(1), word(place)}));
}

/// The reads of a column that all rows share, if they are of one type and a round's fit in shared memory.
std::vector<Expr> column_reads(const Selection& selection) {
  const Expr key = written_out(selection.key);
  if (reads_whole_rows(selection) || !dsl::collect({key}, Kind::reduce).empty()) return {};
  std::vector<Expr> reads = dsl::collect({key}, Kind::read);
  std::erase_if(reads, [&](const Expr& read) { return !dsl::uses(read, selection.column); });
  const auto fits = [&](const Expr& read) {
    return read->type == reads.front()->type &&
           std::ssize(reads) * dsl::size_in_bytes(read->type) * kThreads <= kMostStagedBytes;
  };
  return std::ranges::all_of(reads, fits) ? reads : std::vector<Expr>{};
}

/// A thread takes its rows' keys in one of `pieces` shares of the columns.
struct SelectionLayout {
  int64_t pieces = 1;
  /// Reads that go through shared memory. A block then has one piece, whose columns it fetches in rounds.
  /// The other members need these.
  std::vector<Expr> staged;
  int64_t rows = 1;    ///< Of a thread.
  int64_t batch = 1;   ///< The columns that share a mark.
  int64_t unroll = 1;  ///< Of the loop over batches.

  [[nodiscard]] int64_t round() const { return std::max<int64_t>(kThreads, kMarks * batch); }
};

class SelectionKernel {
 public:
  SelectionKernel(const Flow& flow, const Selection& selection, const SelectionLayout& layout)
      : selection_(selection),
        layout_(layout),
        length_(extent_of(selection.column)),
        seats_(round_up(ceil_quotient(count_of(selection.rows), layout.rows),
                        layout.staged.empty() ? 1 : kThreads)),
        emitter_(flow, dsl::ceil_quotient(seats_ * layout.pieces, kThreads), kThreads) {}

  /// `target` has the piece before the rank.
  Part write(TensorId target, const std::optional<GivenUp>& only) && {
    emitter_.when(only ? has_rows_of(*only) : dsl::make_boolean(true), [&] { select_into(target); });
    return std::move(emitter_).finish();
  }

 private:
  struct Row {
    KeptKeys kept;
    Expr key;       ///< In terms of `column_` and `step_`.
    Expr screened;  ///< Likewise, the screen's value.
  };

  /// The answer is the same for all pieces of a row, and for all threads of a block that stages its reads.
  Expr has_rows_of(const GivenUp& given_up) {
    const Expr first = times(emitter_.block(), kThreads);
    const Expr own = floor_modulo(layout_.staged.empty() ? plus(first, emitter_.thread()) : first, seats_);
    const Expr piece = emitter_.placeholder(layout_.pieces);
    std::vector<Expr> flags;
    for (int64_t r = 0; r < layout_.rows; ++r) {
      const Expr row = clamped(plus(own, seats_ * r), count_of(selection_.rows)).index;
      const Expr offset = emitter_.offset_of(given_up.flags, {floor_divide(row, given_up.rows), piece});
      flags.push_back(reduce_over(Op::max, {piece}, emitter_.load(given_up.flags, offset)));
    }
    return fold(Op::logical_or, flags);
  }

  void select_into(TensorId target) {
    const int64_t pieces = layout_.pieces;
    const auto seat =
        emitter_.clamp(plus(times(emitter_.block(), kThreads), emitter_.thread()), seats_ * pieces);
    const bool shares_rows = reads_whole_rows(selection_);
    const Expr own = shares_rows ? floor_divide(seat.index, pieces) : floor_modulo(seat.index, seats_);
    piece_ =
        emitter_.declare(shares_rows ? floor_modulo(seat.index, pieces) : floor_divide(seat.index, seats_));
    screen_ = screen_of(selection_.key);
    const std::vector<Expr> formulas =
        with_staged_reads({written_out(selection_.key), written_out(screen_.value)});
    for (int64_t r = 0; r < layout_.rows; ++r) add_row(plus(own, seats_ * r), formulas);
    if (layout_.staged.empty()) {
      walk(rows_.front());
    } else {
      emitter_.loop(ceil_quotient(length_, pieces * layout_.round()), 1,
                    [&](const Expr& round) { run_round(round); });
    }
    std::vector<Store> stores;
    for (const Row& row : rows_)
      stores = joined(stores, row.kept.stores(target, piece_, pieces, seat.is_valid));
    emitter_.store(std::move(stores));
  }

  /// `formulas` are the key and the screen's value.
  void add_row(const Expr& number, std::vector<Expr> formulas) {
    const KeptKeys kept(emitter_, selection_, number);
    formulas = kept.for_row(substitute(formulas, {selection_.column}, {column_}), {column_, step_});
    rows_.push_back({kept, formulas[0], formulas[1]});
  }

  /// Has `formulas` load their staged reads from `step_` of the round. An odd number of vectors keeps the
  /// threads' stores in different banks. So does one of elements, which a batch may fill whole vectors with.
  std::vector<Expr> with_staged_reads(const std::vector<Expr>& formulas) {
    if (layout_.staged.empty()) return formulas;
    const Type type = layout_.staged.front()->type;
    const int64_t vector = kVectorBytes / dsl::size_in_bytes(type);
    const int64_t count = std::ssize(layout_.staged);
    const bool is_packed = count < 2 * vector && layout_.batch % vector == 0;
    pitch_ = is_packed ? count | 1 : (dsl::ceil_quotient(count, vector) | 1) * vector;
    shared_ = emitter_.make_shared(type, layout_.round() * pitch_);
    std::vector<Expr> loads;
    for (int64_t k = 0; k < count; ++k)
      loads.push_back(emitter_.load(shared_, plus(times(step_, pitch_), k)));
    return replace(formulas, layout_.staged, loads);
  }

  /// A column past the end repeats the last, and a key counts once.
  [[nodiscard]] Expr at_step(const Expr& formula, const Expr& step) const {
    return substitute(formula, {column_, step_}, {clamped(plus(round_start_, step), length_).index, step});
  }

  void run_round(const Expr& round) {
    round_start_ = times(plus(times(round, layout_.pieces), piece_), layout_.round());
    std::vector<Store> stores;
    for (int64_t first = 0; first < layout_.round(); first += kThreads) {
      const Expr step = plus(emitter_.thread(), first);
      const Expr own = emitter_.clamp(plus(round_start_, step), length_).index;
      for (int64_t k = 0; const Expr& read : substitute(layout_.staged, {selection_.column}, {own}))
        stores.push_back({shared_, plus(times(step, pitch_), k++), read});
    }
    emitter_.store(std::move(stores));
    emitter_.barrier();
    const int64_t span = kMarks * layout_.batch;
    emitter_.loop(layout_.round() / span, 1, [&](const Expr& turn) { run_span(times(turn, span)); });
    emitter_.barrier();
  }

  /// Per column of the batch that begins at `first`.
  std::vector<Expr> rejections(const Row& row, const Expr& bar, const Expr& first) const {
    std::vector<Expr> tests;
    for (int64_t k = 0; k < layout_.batch; ++k)
      tests.push_back(screen_.rejects(at_step(row.screened, plus(first, k)), bar));
    return tests;
  }

  /// Marks the batches that pass the screen, without a branch, and only then returns to them. A warp thus
  /// pays for the most insertions of one of its rows, and not for those of all.
  void run_span(const Expr& start) {
    std::vector<Expr> bars;
    for (const Row& row : rows_) bars.push_back(screen_.bar_of(row.kept.largest()));
    bars = emitter_.hold(bars);
    const std::vector<Expr> marks = emitter_.make_registers(std::vector(rows_.size(), word(0)));
    const auto first_of = [&](const Expr& batch) { return plus(start, times(batch, layout_.batch)); };
    emitter_.loop(kMarks, static_cast<int>(layout_.unroll), [&](const Expr& batch) {
      std::vector<Expr> next;
      for (size_t r = 0; r < rows_.size(); ++r) {
        const std::vector<Expr> tests = emitter_.hold(rejections(rows_[r], bars[r], first_of(batch)));
        next.push_back(compute(Op::bit_or, {marks[r], mark(tests, batch)}));
      }
      emitter_.assign(marks, next);
    });
    for (size_t r = 0; r < rows_.size(); ++r)
      for_each_mark(emitter_, {marks[r]}, kMarks,
                    [&](const Expr& batch) { take_batch(rows_[r], first_of(batch)); });
  }

  void take_batch(const Row& row, const Expr& first) {
    const auto take = [&](const Expr& k) {
      row.kept.insert(emitter_.hold({at_step(row.key, plus(first, k))}).front());
    };
    if (layout_.batch == 1) return take(integer(0));
    std::vector<Expr> bits;
    for (const Expr& test : emitter_.hold(rejections(row, screen_.bar_of(row.kept.largest()), first)))
      bits.push_back(mark({test}, integer(std::ssize(bits))));
    for_each_mark(emitter_, emitter_.make_registers({fold(Op::bit_or, bits)}), layout_.batch, take);
  }

  /// Takes the keys of a piece straight from the tensors. Columns past the end are as in `at_step`.
  void walk(const Row& row) {
    constexpr double kBatchInstructions = 128;
    const auto batch =
        static_cast<int64_t>(std::clamp(kBatchInstructions / instruction_estimate({row.key}), 1.0, 4.0));
    emitter_.loop(ceil_quotient(ceil_quotient(length_, layout_.pieces), batch), 1, [&](const Expr& turn) {
      std::vector<Expr> keys;
      for (int64_t k = 0; k < batch; ++k) {
        const Expr column = plus(times(plus(times(turn, batch), k), layout_.pieces), piece_);
        keys.push_back(substitute(row.key, {column_}, {emitter_.clamp(column, length_).index}));
      }
      for (const Expr& key : emitter_.hold(keys)) row.kept.insert(key);
    });
  }

  const Selection& selection_;
  const SelectionLayout& layout_;
  Extent length_;
  Extent seats_;  ///< Threads per piece.
  Emitter emitter_;
  Expr column_ = emitter_.placeholder(length_);
  Expr step_ = emitter_.placeholder(layout_.round());
  Expr piece_;
  ArrayId shared_ = 0;
  int64_t pitch_ = 0;
  Screen screen_;
  Expr round_start_;  ///< A column.
  std::vector<Row> rows_;
};

/// Of a key that the screen rejects, without its loads.
double screening_instructions(const Selection& selection) {
  const Expr value = written_out(screen_of(selection.key).value);
  return instruction_estimate({value}) - instruction_estimate(dsl::collect({value}, Kind::read)) + 1;
}

int64_t staged_bytes(const SelectionLayout& layout) {
  return std::ssize(layout.staged) * dsl::size_in_bytes(layout.staged.front()->type);
}

/// The instructions of the busiest multiprocessor, per thread of a block. Fitted on an H100.
double staged_cost(const plan::Target& target, const Selection& selection, const SelectionLayout& layout) {
  constexpr int64_t kRegistersPerSeat = 65536 / kThreads;
  constexpr int64_t kOtherRegisters = 64;
  constexpr double kInsertions = 500;  // Each piece fills its keys anew. Their number and price both grow.
  constexpr double kLoneBlock = 0.5;   // It has none to hide its waits behind.
  constexpr double kLoads = 0.25;      // The rows of a thread share them.
  // A row is taken to hold as much as a column.
  const int64_t registers = layout.rows * (staged_bytes(layout) / 4 + 2 * selection.count) + kOtherRegisters;
  const int64_t resident = kRegistersPerSeat / registers;
  if (layout.rows > 1 && resident < 2) return std::numeric_limits<double>::infinity();
  const int64_t blocks =
      dsl::ceil_quotient(count_of(selection.rows).typical(), layout.rows * kThreads) * layout.pieces;
  const int64_t turns = dsl::ceil_quotient(blocks, int64_t{target.multiprocessors});
  const double screening = points_of({selection.column}) / static_cast<double>(layout.pieces) *
                           screening_instructions(selection) * (static_cast<double>(layout.rows) + kLoads);
  return (static_cast<double>(turns) + (turns % resident == 1 ? kLoneBlock : 0)) *
         (screening + kInsertions * static_cast<double>(layout.rows * selection.count * selection.count));
}

/// Completes a layout that has staged reads. `counts` are those of pieces to choose from.
SelectionLayout choose_staged(Context& context, TensorId tensor, const Selection& selection,
                              SelectionLayout layout, const std::vector<int64_t>& counts) {
  constexpr int64_t kMostBatchedReads = 8;
  constexpr int64_t kColumnsPerKey = 256;  // In shorter pieces, too many batches pass the screen.
  std::vector<SelectionLayout> rivals;
  for (const int64_t rows : {1, 2}) {
    for (const int64_t pieces : counts) rivals.push_back({pieces, layout.staged, rows});
  }
  layout = std::ranges::min(
      rivals, {}, [&](const SelectionLayout& one) { return staged_cost(context.target, selection, one); });
  layout.pieces = context.pick(tensor, "pieces", layout.pieces, counts);
  layout.rows = context.pick(tensor, "rows", layout.rows, {1, 2});
  std::vector<int64_t> batches = {1, 2, 4};
  for (const int64_t batch : {8, 16}) {
    if (kMarks * batch * (staged_bytes(layout) + 2 * kVectorBytes) <= kMostStagedBytes)
      batches.push_back(batch);
  }
  const bool gains =
      std::ssize(layout.staged) <= kMostBatchedReads &&
      extent_of(selection.column).typical() >= kColumnsPerKey * selection.count * layout.pieces;
  layout.batch = context.pick(tensor, "batch", gains ? batches.back() : 1, batches);
  layout.unroll = context.pick(tensor, "unroll", 4, {1, 2, 4, 8});
  return layout;
}

/// How many pieces would give every multiprocessor all the threads that it holds.
int64_t wanted_pieces(const plan::Target& target, const Selection& selection) {
  constexpr int64_t kThreadsPerMultiprocessor = 2048;
  return std::max<int64_t>(
      target.multiprocessors * kThreadsPerMultiprocessor / count_of(selection.rows).typical(),
      reads_whole_rows(selection) ? kWarp : 1);
}

/// The counts of pieces to choose from, in rising order.
std::vector<int64_t> piece_counts(const plan::Target& target, const Selection& selection) {
  constexpr int64_t kLeastShrinking = 8;
  const int64_t most = extent_of(selection.column).typical() / (kLeastShrinking * selection.count);
  return powers_of_two(1, std::clamp<int64_t>(most, 1, 4 * wanted_pieces(target, selection)));
}

SelectionLayout choose_layout(Context& context, TensorId tensor, const Selection& selection,
                              const std::vector<int64_t>& counts) {
  const int64_t side = std::min(count_of(selection.rows).typical(), extent_of(selection.column).typical());
  SelectionLayout layout{1, column_reads(selection)};
  if (!layout.staged.empty() && context.pick_flag(tensor, "staged", side >= 4 * int64_t{kThreads}))
    return choose_staged(context, tensor, selection, layout, counts);
  return {context.pick(
      tensor, "pieces",
      std::clamp(power_below(wanted_pieces(context.target, selection)), counts.front(), counts.back()),
      counts)};
}

Part write_part(const Context& context, const Selection& selection, const SelectionLayout& layout,
                TensorId target) {
  Part part = SelectionKernel(context.flow, selection, layout).write(target, std::nullopt);
  const double instructions =
      layout.staged.empty() ? instruction_estimate({selection.key}) : screening_instructions(selection);
  part.estimate_us = instructions_us(
      context.target, points_of(selection.rows) * points_of({selection.column}) * instructions);
  return part;
}

/// False if there is nothing left to inline.
bool feed(const Flow& flow, Stage& stage) {
  const std::optional<Selection> selection = as_selection(flow, stage);
  if (!selection) return false;
  const std::vector<std::set<size_t>> readers = readers_of(flow);
  const double keys = points_of(selection->rows) * points_of({selection->column});
  const Expr key = replace(selection->key, [&](const Expr& read) -> Expr {
    if (read->kind != Kind::read || readers[read->id].size() > 1 || reads_of(stage, read->id).size() > 1)
      return nullptr;
    const Stage* const source = stage_of(flow, read->id);
    const Tensor& tensor = flow.tensors[read->id];
    if (source == nullptr || !is_map(*source) || tensor.slot || tensor.must_be_stored ||
        tensor.type != read->type || points_of(source->indices) < keys ||
        !has_short_reductions(source->value))
      return nullptr;
    return substitute(source->value, source->indices, read->operands);
  });
  if (key == selection->key) return false;
  stage.value = name_bound_variables(value_of(flow, stage, selection->column, key));
  return true;
}

}  // namespace

void feed_selections(Context& context) {
  Flow& flow = context.flow;
  while (std::ranges::any_of(flow.stages, [&](Stage& stage) { return feed(flow, stage); }))
    drop_unread_stages(flow);
}

Mapped map_selection(Context& context, const Stage& stage) {
  const std::optional<Selection> selection = as_selection(context.flow, stage);
  if (!selection) return Declined::unrelated();
  std::ignore = decide_at_most(selection->ranks, selection->count);
  const std::vector<int64_t> counts = piece_counts(context.target, *selection);
  const std::optional<BoundedLayout> bounded =
      choose_bounded_layout(context, stage.tensor, *selection, counts);
  const SelectionLayout layout =
      bounded ? SelectionLayout{bounded->pieces} : choose_layout(context, stage.tensor, *selection, counts);
  const int64_t pieces = layout.pieces;

  Extents shape = extents_of(selection->rows);
  shape.push_back(pieces * selection->count);
  const TensorId target =
      pieces == 1 ? stage.tensor : context.derive_temporary(stage.tensor, "pieces", Type::uint64, shape);
  auto [parts, given_up] = bounded
                               ? map_bounded_selection(context, stage.tensor, *selection, *bounded, target)
                               : BoundedParts{{write_part(context, *selection, layout, target)}};
  parts.back().description = fmt::format(
      "{}: a selection of {} keys in registers, from {} pieces of each row{}", context.name_of(target),
      selection->count, pieces, bounded ? ", screened on the tensor cores" : "");
  for (Part& part : parts) part.scopes = {context.scope_of(stage.tensor)};
  if (bounded) {
    context.enter_phase(stage.tensor, "again");
    const SelectionLayout plain = choose_layout(context, stage.tensor, *selection, {pieces});
    parts.push_back(SelectionKernel(context.flow, *selection, plain).write(target, given_up));
    parts.back().description =
        context.name_of(target) + ": again without that screen, where it rules out too little";
    parts.back().scopes = {context.scope_of(stage.tensor)};
    parts.back().estimate_us = launches_us(context.target, 1);
  }
  if (pieces == 1) return std::move(parts);

  const Expr column = dsl::make_variable(selection->column->id, {0, shape.back() - 1});
  Stage rest = stage;
  rest.value =
      value_of(context.flow, stage, column,
               simplify(read_of(context.flow, target, joined(selection->rows, std::vector{column}))));
  context.enter_phase(stage.tensor, "rest");
  return joined(std::move(parts), map_stage(context, rest));
}

}  // namespace tc::schedule
