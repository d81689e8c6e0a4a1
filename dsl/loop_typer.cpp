#include "dsl/loop_typer.h"

#include <fmt/core.h>

#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "dsl/diagnostics.h"
#include "dsl/term_typer.h"

namespace tc::dsl {

void LoopTyper::reach(size_t position) {
  const std::vector<syntax::Loop>& loops = result_.source->loops;
  for (;;) {
    const size_t next = result_.loops.size();
    if (!scope_.open_loops().empty() && loops[scope_.open_loops().back().position].end == position) {
      close();
    } else if (next < loops.size() && loops[next].first == position) {
      open(loops[next]);
    } else {
      return;
    }
  }
}

const typed::Step& LoopTyper::add(typed::Step step) {
  for (const Scope::Loop& loop : scope_.open_loops()) {
    step.loops.push_back(loop.position);
    step.measured.insert(step.measured.end(), loop.measured.begin(), loop.measured.end());
  }
  return result_.steps.emplace_back(std::move(step));
}

void LoopTyper::open(const syntax::Loop& loop) {
  const syntax::Name& name = loop.range.name;
  if (scope_.holds(name.text) || scope_.is_loop_variable(name.text)) {
    fail(
        name.span,
        fmt::format("`{}` is already the name of a size, a scalar, a tensor or a loop's variable", name.text),
        "choose another name for this loop");
  }
  TermTyper typer(scope_);
  typed::Index index{name,
                     typer.static_integer(loop.range.terms.front(), "a loop's bound"),
                     typer.static_integer(loop.range.terms.back(), "a loop's bound"),
                     {},
                     true};
  typer.refuse_indices("a loop's bounds are made of numbers, sizes and integer scalars");
  if (!index.lower->variables.empty() || !index.upper->variables.empty()) {
    fail(
        name.span, fmt::format("the bounds of the loop over `{}` depend on an outer loop", name.text),
        "give it its widest range, and choose in its statements; the range of an index may depend on a loop");
  }
  // An input is never written, so a name that stands for one first gets a tensor of its own.
  for (size_t position = loop.first; position < loop.end; ++position) {
    const syntax::Statement& statement = result_.source->statements[position];
    if (statement.reduction || statement.value.form != syntax::Form::application ||
        scope_.holds(statement.value.name) || find_function(statement.value.name) != nullptr)
      continue;
    for (const syntax::Term& target : statement.targets) {
      const std::optional<TensorId> input = scope_.tensor_named(target.name);
      if (input && scope_.is_parameter(*input) && target.form == syntax::Form::name)
        copy(*input, {target.name, target.span}, scope_.rebind(target, scope_.tensor(*input).rank));
    }
  }
  scope_.open_loop({index, typer.uses().measured, result_.loops.size()});
  result_.loops.push_back(std::move(index));
}

void LoopTyper::close() {
  const Scope::Loop loop = scope_.open_loops().back();
  for (const auto& [name, first] : loop.firsts) {
    if (std::cmp_greater_equal(first, loop.earlier_tensors) && !scope_.tensor(first).is_used_first) continue;
    const TensorId last = scope_.tensor_named(name).value();
    if (last != first) copy(last, scope_.tensor(last).name, first);
  }
  std::ignore = scope_.close_loop();
}

void LoopTyper::copy(TensorId source, const syntax::Name& name, TensorId target) {
  if (scope_.tensor(source).rank != scope_.tensor(target).rank) {
    fail(name.span,
         fmt::format("`{}` has rank {} before a pass of the loop, and rank {} after it", name.text,
                     scope_.tensor(target).rank, scope_.tensor(source).rank),
         "no shape may change from pass to pass: use a second name");
  }
  scope_.restore(name.text, target);
  scope_.record_write(target, scope_.type_of(source), false);
  if (is_complex(scope_.type_of(source).type) && !is_complex(scope_.type_of(target).type))
    fail(name.span, fmt::format("`{}` is declared real, but this call makes it complex", name.text),
         "declare it complex");
  add({.action = typed::Copy{source}, .targets = {target}, .read = {source}, .span = name.span});
}

}  // namespace tc::dsl
