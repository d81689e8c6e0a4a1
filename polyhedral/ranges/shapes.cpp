// A statement's ranges may come from a later one: `O(i,j) = 0` takes the shape that `O(i,j) += ...` gives.
// So steps are tried in order, and one that cannot be settled waits, with all that need its target.
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "dsl/arguments.h"
#include "dsl/diagnostics.h"
#include "dsl/loops.h"
#include "dsl/rewriter.h"
#include "dsl/statement.h"
#include "polyhedral/orders/sorting.h"
#include "polyhedral/ranges/frame.h"
#include "polyhedral/ranges/inference.h"
#include "polyhedral/ranges/sizes.h"

namespace tc::polyhedral {
namespace {

using dsl::Expr;
using dsl::Extent;
using dsl::Extents;
using dsl::TensorId;
namespace typed = dsl::typed;

/// How far a step may go to get settled.
enum class Effort : uint8_t {
  wait,    ///< It borrows no extent that another statement might still enlarge.
  borrow,  ///< It takes the target's extents as they stand.
  force,   ///< Reads of tensors that are still unsettled limit nothing. They are proven in range later.
};

/// Whether `subscript` is a plain index from 0, or one of a `...`.
bool starts_its_dimension(const Expr& subscript, const typed::Assignment& assignment) {
  if (subscript->variables.size() != 1) return false;
  const typed::Index& index = assignment.indices[subscript->variables.front()];
  return !index.broadcast.empty() ||
         (subscript->kind == dsl::Kind::variable && (!index.lower || index.lower == dsl::make_integer(0)));
}

class ShapeSettler {
 public:
  ShapeSettler(Frame& frame, Elaboration& elaboration)
      : frame_(frame),
        elaboration_(elaboration),
        steps_(frame.definition.steps),
        locals_(frame.definition.tensors.size()),
        given_(steps_.size()) {
    frame.steps.resize(steps_.size());
    for (size_t step = 0; step < steps_.size(); ++step) {
      for (const TensorId target : steps_[step].targets) {
        locals_[target].unsettled.insert(step);
        locals_[target].first_writer = std::min(locals_[target].first_writer, step);
        if (std::holds_alternative<typed::ShapeDeclaration>(steps_[step].action)) continue;
        locals_[target].first_write = std::min(locals_[target].first_write, step);
      }
    }
    for (TensorId local = 0; local < std::ssize(locals_); ++local) {
      if (frame.definition.tensors[local].is_assigned) add_tensor(local);
    }
    for (const typed::Step& step : steps_) {
      if (const auto* assignment = std::get_if<typed::Assignment>(&step.action))
        widen_to_buffer(step.targets.front(), *assignment);
    }
  }

  void run() {
    for (size_t step = 0; step < steps_.size(); ++step) {
      hurry_writers(steps_[step].read, step);
      hurry_writers(steps_[step].measured, step);
      waiting_.insert(step);
      attempt(step, Effort::wait);
    }
    while (!waiting_.empty()) {
      if (!attempt_all(Effort::borrow) && !attempt_all(Effort::force) && !adopt_a_buffer())
        refuse(*waiting_.begin());
    }
  }

 private:
  struct Local {
    std::set<size_t> unsettled;      ///< The steps that write or declare it, and are not settled yet.
    size_t first_writer = SIZE_MAX;  ///< Its declaration counts.
    size_t first_write = SIZE_MAX;
    bool has_tensor = false;
    std::optional<Extents> declared;
    Extents written;  ///< The extents that the settled steps reach. A buffer may make its shape larger.
    std::map<size_t, const dsl::Span*> readers;  ///< Per dimension, the first step that relied on its extent.
  };

  [[nodiscard]] Extents& shape_of(TensorId local) {
    return elaboration_.graph.tensors[frame_.bindings[local].tensor].shape;
  }
  [[nodiscard]] const std::string& name_of(TensorId local) const {
    return frame_.definition.tensors[local].name.text;
  }

  void add_tensor(TensorId local) {
    const typed::Tensor& tensor = frame_.definition.tensors[local];
    frame_.bindings[local].tensor = static_cast<TensorId>(elaboration_.graph.tensors.size());
    elaboration_.graph.tensors.push_back(
        {tensor.name.text, held_type(tensor.type),
         locals_[local].declared.value_or(Extents(tensor.rank, kOpenExtent))});
    locals_[local].has_tensor = true;
    locals_[local].written = Extents(tensor.rank, kOpenExtent);
  }

  /// The shape of the caller's buffer, if `local` is an output of that rank and without a declared shape.
  [[nodiscard]] const Extents* buffer_of(TensorId local) const {
    const typed::Tensor& tensor = frame_.definition.tensors[local];
    const size_t output = tensor.starts_output.value_or(SIZE_MAX);
    if (output >= frame_.buffers.size() || frame_.definition.outputs[output] != local ||
        frame_.definition.source->outputs[output].sizes)
      return nullptr;
    const std::optional<Extents>& buffer = frame_.buffers[output];
    return buffer && buffer->size() == tensor.rank ? &*buffer : nullptr;
  }

  /// Where `assignment` writes a slice of an output without a declared shape, the last element written says
  /// nothing of the extent, so the caller's buffer gives it.
  void widen_to_buffer(TensorId local, const typed::Assignment& assignment) {
    const Extents* buffer = buffer_of(local);
    Extents& shape = shape_of(local);
    for (size_t d = 0; buffer != nullptr && d < shape.size(); ++d) {
      if (!starts_its_dimension(assignment.target->operands[d], assignment)) shape[d] = (*buffer)[d];
    }
  }

  /// A tensor may not grow once it is read, so its earlier writers give its shape. With none, all of them do.
  [[nodiscard]] bool is_known(TensorId local, size_t step) const {
    const Local& state = locals_[local];
    if (state.unsettled.empty()) return true;
    return state.has_tensor &&
           (state.declared || (state.first_writer < step && *state.unsettled.begin() >= step));
  }

  [[nodiscard]] bool are_known(const std::vector<TensorId>& locals, size_t step) const {
    return std::ranges::all_of(locals, [&](TensorId local) { return is_known(local, step); });
  }

  void hurry_writers(const std::vector<TensorId>& locals, size_t reader) {
    for (const TensorId local : locals) {
      const std::set<size_t>& unsettled = locals_[local].unsettled;
      for (const size_t step : std::vector(unsettled.begin(), unsettled.lower_bound(reader)))
        attempt(step, Effort::borrow);
    }
  }

  bool attempt_all(Effort effort) {
    const size_t before = waiting_.size();
    for (const size_t step : std::vector(waiting_.begin(), waiting_.end())) {
      attempt(step, effort);
      if (effort == Effort::force && waiting_.size() < before) break;
    }
    return waiting_.size() < before;
  }

  void attempt(size_t step, Effort effort) {
    const typed::Step& source = steps_[step];
    const auto* assignment = std::get_if<typed::Assignment>(&source.action);
    const bool may_go_blind = assignment != nullptr && effort == Effort::force;
    if (!are_known(source.measured, step) || !(may_go_blind || are_known(source.read, step))) return;
    for (const size_t position : source.loops) settle_loop(position);
    if (assignment != nullptr) {
      if (!settle_assignment(step, *assignment, effort)) return;
    } else if (const auto* ordering = std::get_if<typed::Ordering>(&source.action)) {
      if (!has_earlier_writers_started(step)) return;
      order(step, *ordering);
    } else if (const auto* copy = std::get_if<typed::Copy>(&source.action)) {
      hurry_writers(source.targets, step);
      if (!has_earlier_writers_started(step)) return;
      hand_on(step, copy->source);
    } else if (const auto* call = std::get_if<typed::Call>(&source.action)) {
      if (!has_earlier_writers_started(step)) return;
      inline_call(step, *call);
    } else {
      declare(source.targets.front(),
              frame_.bindings.shape_of(std::get<typed::ShapeDeclaration>(source.action), source.span));
    }
    for (const std::vector<TensorId>* used : {&source.read, &source.measured}) {
      for (const TensorId local : *used) {
        for (size_t d = 0; is_known(local, step) && d < frame_.definition.tensors[local].rank; ++d) {
          if (used == &source.measured || !follows_loops(step, local, d))
            locals_[local].readers.emplace(d, &source.span);
        }
      }
    }
    for (const TensorId target : source.targets) locals_[target].unsettled.erase(step);
    waiting_.erase(step);
  }

  /// Whether only loops choose where `step` reads `local` in dimension `d`, so that later passes may still
  /// enlarge it.
  [[nodiscard]] bool follows_loops(size_t step, TensorId local, size_t d) const {
    const auto* assignment = std::get_if<typed::Assignment>(&steps_[step].action);
    if (assignment == nullptr || steps_[step].loops.empty()) return false;
    return std::ranges::all_of(assignment->accesses, [&](const typed::Access& access) {
      const auto is_given = [&](int id) {
        return assignment->indices[id].lower && assignment->indices[id].broadcast.empty();
      };
      return access.read->id != local || std::ranges::all_of(access.read->operands[d]->variables, is_given);
    });
  }

  void settle_loop(size_t position) {
    if (frame_.loops.contains(position)) return;
    const Draft::Index index = frame_.bindings.draft_index(frame_.definition.loops[position], 0);
    const dsl::Loop passes{static_cast<TensorId>(elaboration_.graph.tensors.size()), index.range->size()};
    elaboration_.graph.tensors.push_back({index.name.text, dsl::Type::int64});
    frame_.loops[position] = {passes, index,
                              make_apply(dsl::Op::add, {pass_of(passes), index.range->min.value()})};
  }

  void order(size_t step, const typed::Ordering& ordering) {
    const typed::Step& source = steps_[step];
    const Extent length = shape_of(ordering.source).back();
    const Extent count = ordering.largest ? decide_zero(frame_.bindings.value_of(*ordering.largest)) : length;
    if (count.typical() < 0 || !decide_at_most(count, length)) {
      fail(ordering.largest->span,
           fmt::format("`topk` cannot take {} elements of `{}`, whose rows have {}", count,
                       name_of(ordering.source), length),
           "ask for at most as many as there are, as in `min(k, N)`");
    }
    Writer writer(elaboration_.graph);
    writer.place = source.span.place();
    const Ordered ordered = put_in_order(writer, frame_.bindings[ordering.source].tensor, count,
                                         ordering.largest ? Direction::descending : Direction::ascending);
    Frame::Step& inlined = frame_.steps[step];
    inlined = {.inlined = std::move(writer.statements), .results = {ordered.values, ordered.places}};
    for (size_t k = 0; k < source.targets.size(); ++k) take_result(source.targets[k], inlined.results[k]);
  }

  void hand_on(size_t step, TensorId local) {
    const typed::Step& source = steps_[step];
    Frame::Step& inlined = frame_.steps[step];
    TensorId result = frame_.bindings[local].tensor;
    if (const Expr& value = frame_.bindings[local].value) {
      result = static_cast<TensorId>(elaboration_.graph.tensors.size());
      elaboration_.graph.tensors.push_back({name_of(local), value->type});
      inlined.inlined.emplace_back(make_whole(elaboration_.graph, result, source.span.place())).value = value;
    }
    const TensorId target = source.targets.front();
    const Extents before = shape_of(target);
    const Extents after = elaboration_.graph.tensors[result].shape;
    if (std::ranges::count(before, Extent(kOpenExtent)) == 0 && !decide_same_shape(before, after)) {
      const dsl::Type type = frame_.definition.tensors[target].type;
      fail(source.span,
           fmt::format("`{}` is {} before a pass of the loop, and {} after it", name_of(target),
                       describe_extents(type, before), describe_extents(type, after)),
           "no shape may change from pass to pass: pad it, or write the passes out");
    }
    inlined.results = {result};
    take_result(target, result);
  }

  [[nodiscard]] bool has_earlier_writers_started(size_t step, bool drafts_too = true) const {
    return std::ranges::all_of(steps_[step].targets, [&](TensorId target) {
      const std::set<size_t>& unsettled = locals_[target].unsettled;
      return std::all_of(unsettled.begin(), unsettled.find(step), [&](size_t earlier) {
        return frame_.steps[earlier].draft ||
               (!drafts_too && std::holds_alternative<typed::Assignment>(steps_[earlier].action));
      });
    });
  }

  void declare(TensorId local, const Extents& shape) {
    locals_[local].declared = shape;
    if (locals_[local].has_tensor) {
      shape_of(local) = shape;
    } else if (frame_.definition.tensors[local].starts_output) {
      add_tensor(local);
    }
    check_size(local, shape, frame_.definition.tensors[local].name.span);
  }

  void check_size(TensorId local, const Extents& shape, const dsl::Span& span) const {
    const auto is_allowed = [](dsl::Shape extents) {
      for (int64_t& extent : extents) extent = std::max<int64_t>(extent, 1);
      return dsl::element_count(extents) <= kLargestExtent;
    };
    if (elaboration_.need == Need::shapes || is_allowed(most_of(shape)) || is_allowed(pinned_of(shape)))
      return;
    fail(span, fmt::format("`{}` is too large: its shape passes the limit of 2^60 elements", name_of(local)),
         "check its subscripts and ranges");
  }

  Surroundings surroundings_of(size_t step, Effort effort) {
    const TensorId target = steps_[step].targets.front();
    const Local& state = locals_[target];
    Surroundings surroundings{.earlier_extents = state.declared.value_or(state.written),
                              .follows_a_write = state.first_write < step,
                              .may_borrow = effort != Effort::wait || state.declared ||
                                            (state.first_writer == step && state.unsettled.size() == 1)};
    for (const TensorId local : steps_[step].read) {
      if (!is_known(local, step)) surroundings.unsettled.push_back(frame_.bindings[local].tensor);
    }
    if (state.declared) return surroundings;
    for (size_t d = 0; d < surroundings.earlier_extents.size(); ++d) {
      const auto leaves_open = [&](size_t earlier) {
        return given_[earlier].empty() || given_[earlier][d] == kOpenExtent;
      };
      if (state.first_writer == step ||
          std::any_of(state.unsettled.begin(), state.unsettled.find(step), leaves_open)) {
        surroundings.earlier_extents[d] = kOpenExtent;
      }
    }
    return surroundings;
  }

  bool settle_assignment(size_t step, const typed::Assignment& assignment, Effort effort) {
    const typed::Step& source = steps_[step];
    const TensorId target = source.targets.front();
    const auto has_tensor = [&](TensorId local) {
      return locals_[local].unsettled.empty() || locals_[local].has_tensor;
    };
    if (!has_earlier_writers_started(step, effort != Effort::force) ||
        !std::ranges::all_of(source.read, has_tensor))
      return false;
    Draft& draft = frame_.steps[step].draft.emplace(frame_.bindings.draft(assignment, source.span));
    if (!locals_[target].declared) fix_scattered_extents(step, draft);
    elaboration_.solver.within_time_limit(source.span, [&] {
      infer_ranges(draft, surroundings_of(step, effort), elaboration_);
      if (!locals_[target].declared) given_[step] = written_extents(draft, elaboration_.solver);
    });
    if (!locals_[target].declared) enlarge(target, given_[step], source.span);
    return std::ranges::all_of(draft.indices,
                               [](const Draft::Index& index) { return index.range.has_value(); });
  }

  /// Where the points of a statement do not show how far its target reaches, a buffer or an earlier statement
  /// must.
  void fix_scattered_extents(size_t step, const Draft& draft) {
    const TensorId target = steps_[step].targets.front();
    const std::vector<Expr>& subscripts = draft.statement.target->operands;
    for (size_t d = 0; d < subscripts.size(); ++d) {
      if (is_affine(subscripts[d]) && !draft.is_padded) continue;
      hurry_writers({target}, step);
      if (shape_of(target)[d] == kOpenExtent && buffer_of(target) != nullptr)
        shape_of(target)[d] = (*buffer_of(target))[d];
      if (shape_of(target)[d] == kOpenExtent) refuse_scatter(target, draft);
      locals_[target].readers.emplace(d, &steps_[step].span);
    }
  }

  void enlarge(TensorId local, const Extents& extents, const dsl::Span& span) {
    Extents& shape = shape_of(local);
    for (size_t d = 0; d < shape.size(); ++d) {
      if (locals_[local].readers.contains(d) && !decide_at_most(extents[d], shape[d])) {
        fail(span,
             fmt::format("this enlarges `{}`, from {} to {} in dimension {}, after it was read at {}",
                         name_of(local), shape[d], extents[d], d, locals_[local].readers.at(d)->place()),
             "write all its parts before reading it, or use a second name");
      }
      shape[d] = decide_greater(shape[d], extents[d]);
      locals_[local].written[d] = decide_greater(locals_[local].written[d], extents[d]);
    }
    check_size(local, shape, span);
  }

  void inline_call(size_t step, const typed::Call& call) {
    const typed::Step& source = steps_[step];
    Frame callee{*call.callee, {elaboration_, bind_arguments(call, source.loops)}, &source.span};
    Frame::Step& inlined = frame_.steps[step];
    try {
      inlined.inlined = statements_of(callee, elaboration_);
    } catch (const ProgramError& error) {
      fail_in_call(error, source.span);
    }
    for (size_t k = 0; k < source.targets.size(); ++k) {
      inlined.results.push_back(callee.bindings[callee.definition.outputs[k]].tensor);
      take_result(source.targets[k], inlined.results.back());
    }
  }

  std::vector<Bindings::Binding> bind_arguments(const typed::Call& call, const std::vector<size_t>& loops) {
    dsl::Rewriter in_pass([&](const Expr& node) {
      return node->kind == dsl::Kind::variable ? frame_.loops.at(loops[node->id]).value : node;
    });
    std::vector<Bindings::Binding> bindings(call.callee->tensors.size());
    std::vector<dsl::ParameterType> types;
    std::vector<dsl::ArgumentType> given(call.arguments.size());
    for (size_t k = 0; k < call.arguments.size(); ++k) {
      const typed::Argument& argument = call.arguments[k];
      types.push_back({call.callee->tensors[k].type, call.callee->tensors[k].rank});
      if (argument.tensor) {
        given[k] = {frame_.definition.tensors[*argument.tensor].type, shape_of(*argument.tensor)};
        bindings[k].tensor = frame_.bindings[*argument.tensor].tensor;
        if (call.callee->tensors[k].rank > 0) continue;
        bindings[k].value = make_read(bindings[k].tensor, held_type(types[k].type),
                                      std::vector(given[k].shape.size(), dsl::make_integer(0)));
        continue;
      }
      bindings[k].value = in_pass(frame_.bindings.instantiate(argument.value));
      const Expr wide = argument.wide ? frame_.bindings.instantiate(argument.wide) : nullptr;
      if (wide && wide->kind == dsl::Kind::constant) given[k].value = wide->value;
      if (wide && wide->is_size) given[k] = {.value = wide->typical, .size = as_extent(wide)};
    }
    if (const auto mismatch = find_mismatch(*call.callee->source, types, given)) {
      fail(call.arguments[mismatch->argument].span,
           fmt::format("in this call of `{}`, {}", call.callee->source->name.text, mismatch->message),
           fmt::format("it is declared as {}", quote(call.callee->source->header)));
    }
    return bindings;
  }

  /// The name stands for the callee's own tensor, unless it is written again or converted.
  void take_result(TensorId local, TensorId result) {
    const typed::Tensor& tensor = frame_.definition.tensors[local];
    Local& state = locals_[local];
    const dsl::TensorInfo info = elaboration_.graph.tensors[result];
    if (state.declared && !decide_same_shape(*state.declared, info.shape)) {
      fail(tensor.name.span,
           fmt::format("`{}` is declared as {}, but this call gives it the shape of {}", tensor.name.text,
                       describe_extents(tensor.type, *state.declared),
                       describe_extents(tensor.type, info.shape)),
           "change the declared shape, or leave it open");
    }
    if (!state.has_tensor && info.type == held_type(tensor.type)) {
      frame_.bindings[local].tensor = result;
      elaboration_.graph.tensors[result].name = tensor.name.text;
      return;
    }
    if (!state.has_tensor) add_tensor(local);
    enlarge(local, info.shape, tensor.name.span);
  }

  /// As a last resort, an output that is used before it is written takes the shape of the caller's buffer.
  bool adopt_a_buffer() {
    for (TensorId local = 0; local < std::ssize(locals_); ++local) {
      const typed::Tensor& tensor = frame_.definition.tensors[local];
      const std::optional<dsl::ArgumentType> start = frame_.start_of(local);
      if (!start || !tensor.is_used_first || start->shape.size() != tensor.rank || locals_[local].declared ||
          locals_[local].unsettled.empty())
        continue;
      declare(local, start->shape);
      return true;
    }
    return false;
  }

  [[noreturn]] void refuse_scatter(TensorId local, const Draft& draft) const {
    const std::string& name = name_of(local);
    fail(draft.span,
         fmt::format("`{}` needs a declared shape or an earlier statement that gives it one, since {}", name,
                     draft.is_padded ? "this target is padded" : "a subscript of this target is not affine"),
         fmt::format(
             "declare it as an output, `-> (float(Bins) {0})`, or first write `{0}(k) = 0 where k in 0:Bins`",
             name));
  }

  [[noreturn]] void refuse(size_t step) const {
    const std::optional<Draft>& draft = frame_.steps[step].draft;
    for (const Draft::Index& index : draft ? draft->indices : std::vector<Draft::Index>{}) {
      if (index.range || index.is_given) continue;
      fail(index.name.span, fmt::format("nothing limits the index `{}`", index.name.text),
           fmt::format(
               "give its range with `where {0} in 0:N`, or take one from a tensor with `where exists X({0})`",
               index.name.text));
    }
    std::vector<TensorId> needed = steps_[step].measured;
    std::ranges::copy(steps_[step].read, std::back_inserter(needed));
    const auto unknown = std::ranges::find_if(needed, [&](TensorId local) { return !is_known(local, step); });
    fail(steps_[step].span,
         fmt::format("the shape of `{}` is needed here, but depends on this", name_of(*unknown)),
         "declare its shape among the outputs, from the parameters' sizes");
  }

  Frame& frame_;
  Elaboration& elaboration_;
  const std::vector<typed::Step>& steps_;
  std::vector<Local> locals_;
  std::vector<Extents> given_;  ///< Per assignment that has been tried, the extents that it gave its target.
  std::set<size_t> waiting_;
};

}  // namespace

void settle_shapes(Frame& frame, Elaboration& elaboration) {
  for (const typed::Condition& condition : frame.definition.conditions)
    frame.bindings.check(condition, frame.definition.source->name.text);
  ShapeSettler(frame, elaboration).run();
}

}  // namespace tc::polyhedral
