#include "dsl/typer.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <set>

#include "dsl/arguments.h"
#include "dsl/assignment.h"
#include "dsl/check.h"
#include "dsl/derived.h"
#include "dsl/diagnostics.h"
#include "dsl/formula.h"
#include "dsl/habits.h"
#include "dsl/loop_typer.h"
#include "dsl/term_typer.h"
#include "dsl/text.h"

namespace tc::dsl {
namespace {

using syntax::Form;
using syntax::Term;

void check_call_form(const syntax::Statement& statement, const syntax::Definition& callee) {
  const Term& call = statement.value;
  const std::string header = fmt::format("it is declared as {}", quote(callee.header));
  if (!statement.clauses.empty())
    fail(call.span, "a call takes no `where`", "write the values into the arguments");
  check_argument_count(call, callee);
  if (statement.targets.size() != callee.outputs.size()) {
    fail(statement.span,
         fmt::format("`{}` has {}, but this call names {}", call.name,
                     count_of(callee.outputs.size(), "output"), statement.targets.size()),
         header);
  }
  std::set<std::string_view> names;
  for (const Term& target : statement.targets) {
    if (!names.insert(target.name).second) {
      fail(target.span, fmt::format("this call names `{}` twice", target.name),
           "give each result its own name");
    }
  }
}

bool has_call_form(const syntax::Statement& statement) {
  return !statement.reduction && statement.value.form == Form::application &&
         std::ranges::all_of(statement.targets, [](const Term& target) { return target.form == Form::name; });
}

void add_size(typed::Size& total, const typed::Size& part) {
  total.statements += part.statements;
  total.operations += part.operations;
  total.call_depth = std::max(total.call_depth, part.call_depth);
  total.depth = std::min(total.depth + part.depth, kMaxDepth + 1);
}

/// A call's arguments, before the types of the callee's parameters are known.
class ArgumentList {
 public:
  explicit ArgumentList(Scope& scope) : scope_(scope), typer_(scope) {}

  void add(const Term& term, const syntax::Declaration& parameter) {
    typed::Argument& argument = arguments_.emplace_back(typed::Argument{.span = term.span});
    Value& value = values_.emplace_back();
    if (term.form == Form::name && scope_.holds(term.name) && !scope_.size_named(term.name)) {
      const TensorId tensor = scope_.use(term);
      if (!scope_.is_parameter(tensor) || scope_.tensor(tensor).rank > 0) argument.tensor = tensor;
    }
    const size_t rank = argument.tensor ? scope_.tensor(*argument.tensor).rank : 0;
    if (argument.tensor) {
      hints_.push_back({{settle(scope_.type_of(*argument.tensor)), false}, true, rank});
    } else {
      value = scalar_in(term);
      hints_.push_back({value.type});
    }
    if (is_scalar(parameter) || rank == nearest_rank(*parameter.sizes, rank)) return;
    fail(term.span,
         fmt::format("{} has rank {}, but is passed as {}", quote(term.span), rank, quote(parameter.span)),
         "check the order of the arguments, or reshape this one in a statement");
  }

  [[nodiscard]] const std::vector<TypeHint>& hints() const { return hints_; }

  [[nodiscard]] typed::Step to_step(const typed::Definition& callee, const Span& span) {
    typed::Step step{.measured = typer_.uses().measured, .size = callee.size, .span = span};
    ++step.size.call_depth;
    add_size(step.size, typer_.uses().size);
    for (const typed::Access& access : typer_.uses().accesses) step.read.push_back(access.read->id);
    std::vector<Expr> values;
    for (size_t k = 0; k < arguments_.size(); ++k) {
      if (arguments_[k].tensor) {
        step.read.push_back(*arguments_[k].tensor);
      } else {
        arguments_[k].value = passed_as(values_[k], callee.tensors[k], arguments_[k].span);
        values.push_back(arguments_[k].value);
        if (values_[k].wide) arguments_[k].wide = promote_value(values_[k], {Type::int64}).wide;
      }
    }
    for (const TensorId tensor : step.read) scope_.record_read(tensor);
    step.quotients = typer_.quotients().floating_in(values);
    step.action = typed::Call{&callee, arguments_};
    return step;
  }

 private:
  Value scalar_in(const Term& term) {
    Value value = typer_.value_of(term);
    for (const typed::Access& access : typer_.uses().accesses) {
      if (access.read->operands.empty()) continue;
      fail(access.span,
           fmt::format("an argument is a whole tensor, a scalar or a constant, not {}", quote(access.span)),
           "pass the tensor's name, or first give this value a statement of its own");
    }
    typer_.refuse_indices({});
    return value;
  }

  Scope& scope_;
  TermTyper typer_;
  std::vector<typed::Argument> arguments_;
  std::vector<Value> values_;
  std::vector<TypeHint> hints_;
};

typed::Step declare_shape(const syntax::Declaration& output, TensorId tensor, Scope& scope) {
  TermTyper typer(scope);
  typed::ShapeDeclaration shape;
  for (const Term& size : *output.sizes) {
    if (size.form == Form::ellipsis) {
      std::ranges::copy(scope.extents_of(size), std::back_inserter(shape.extents));
    } else {
      shape.extents.push_back(typer.static_integer(size, "a declared shape"));
    }
  }
  typer.refuse_indices(fmt::format("a size takes its value from a parameter; `{} {}` leaves the shape open",
                                   output.type->text, output.name.text));
  return {.action = shape,
          .targets = {tensor},
          .measured = typer.uses().measured,
          .quotients = typer.quotients().floating_in(shape.extents),
          .span = output.span};
}

/// A declaration holds for the tensor that leaves, and for the one that bore its name before any call.
std::vector<typed::Step> declare_shapes(const typed::Definition& definition, Scope& scope) {
  std::vector<typed::Step> steps;
  const std::vector<syntax::Declaration>& outputs = definition.source->outputs;
  const std::vector<typed::Tensor> tensors = scope.settled_tensors();
  for (TensorId id = 0; id < std::ssize(tensors); ++id) {
    const std::optional<size_t> output = tensors[id].starts_output;
    if (!output || definition.outputs[*output] == id) continue;
    if (outputs[*output].sizes) {
      steps.push_back(declare_shape(outputs[*output], id, scope));
    } else if (!tensors[id].is_assigned) {
      fail(tensors[id].name.span,
           fmt::format("`{}` is read before anything gives it a shape", tensors[id].name.text),
           "declare its type and shape here");
    }
  }
  for (size_t k = 0; k < outputs.size(); ++k) {
    if (outputs[k].sizes) steps.push_back(declare_shape(outputs[k], definition.outputs[k], scope));
  }
  return steps;
}

void add_names(const Term& term, TermTyper& typer, std::vector<typed::Constant>& names) {
  for (const Term& operand : term.operands) add_names(operand, typer, names);
  if (term.form != Form::name && term.form != Form::extent) return;
  if (const Expr value = typer.value_of(term).wide) names.push_back({value, term.span});
}

typed::Condition type_condition(const Term& term, Scope& scope) {
  TermTyper typer(scope);
  typed::Condition condition{{typer.static_integer(term, "a condition"), term.span}};
  const auto is_parameter = [&](TensorId tensor) { return scope.is_parameter(tensor); };
  if (!std::ranges::all_of(typer.uses().measured, is_parameter)) {
    fail(term.span, "a condition may measure only parameters", "use the parameters' sizes");
  }
  typer.refuse_indices("use sizes and integer scalars");
  add_names(term, typer, condition.names);
  return condition;
}

[[noreturn]] void refuse_size(const Span& span, size_t limit, std::string_view noun) {
  fail(span, fmt::format("the program passes the limit of {} {} after inlining", limit, noun),
       "run it in several calls, or turn repeated steps into a loop or a recurrence");
}

[[noreturn]] void refuse_depth(const Span& span) {
  fail(span, fmt::format("calls pass the limit of {} deep", kMaxCallDepth),
       "write some of the definitions out in their callers");
}

bool reads_an_element(const Term& term, const Scope& scope) {
  if (term.form == Form::application && scope.holds(term.name) && !term.operands.empty()) return true;
  return std::ranges::any_of(term.operands,
                             [&](const Term& operand) { return reads_an_element(operand, scope); });
}

// A definition hides neither a function nor a tensor, but only it can take a whole tensor.
std::optional<Callee> callee_of(const syntax::Statement& statement, const Scope& scope) {
  const Term& value = statement.value;
  const bool has_several_targets = statement.targets.size() > 1;
  if (!has_call_form(statement)) {
    if (!has_several_targets) return std::nullopt;
    fail(statement.span, "only a call has several targets, and they are plain names",
         "write it as `A, B = f(X)`");
  }
  const std::optional<Callee> callee = scope.typer().find(scope.module(), value);
  if (!callee && has_several_targets) {
    fail(value.span, fmt::format("unknown definition `{}`", value.name),
         suggest(value.name, callable_names(scope.module()),
                 "`tcc library list` shows those that need no `def`"));
  }
  const auto is_whole_tensor = [&](const Term& operand) { return scope.is_whole_tensor(operand); };
  if (!callee || has_several_targets || std::ranges::any_of(value.operands, is_whole_tensor)) return callee;
  const OpInfo* function = find_function(value.name);
  const bool means_more = scope.holds(value.name) || scope.find_type(value.name) ||
                          value.name == typed::kPad ||
                          (function != nullptr && !yields_to_a_definition(*function));
  const bool is_formula =
      may_be_formula(*callee->definition) && (!statement.clauses.empty() || reads_an_element(value, scope));
  return means_more || is_formula ? std::nullopt : callee;
}

typed::Step type_call(const syntax::Statement& statement, const Callee& callee, Scope& scope) {
  const Term& call = statement.value;
  check_call_form(statement, *callee.definition);
  ArgumentList arguments(scope);
  for (size_t k = 0; k < callee.definition->parameters.size(); ++k)
    arguments.add(argument_of(call, *callee.definition, k), callee.definition->parameters[k]);
  const typed::Definition& inlined = scope.typer().type_callee(call, callee, arguments.hints());

  typed::Step step = arguments.to_step(inlined, call.span);
  for (size_t k = 0; k < statement.targets.size(); ++k) {
    const typed::Tensor& output = inlined.tensors[inlined.outputs[k]];
    step.targets.push_back(scope.rebind(statement.targets[k], output.rank));
    scope.record_write(step.targets.back(), {output.type, false}, false);
  }
  return step;
}

bool is_ordering(const syntax::Statement& statement, const Scope& scope) {
  const Term& call = statement.value;
  return has_call_form(statement) && (call.name == "sort" || call.name == "topk") &&
         !scope.holds(call.name) && !find_callee(scope.module(), call.name);
}

typed::Step type_ordering(const syntax::Statement& statement, Scope& scope) {
  const Term& call = statement.value;
  const bool is_topk = call.name == "topk";
  if (call.operands.size() != (is_topk ? 2 : 1) || !scope.is_whole_tensor(call.operands.front()) ||
      !statement.clauses.empty() || statement.targets.size() != 2 ||
      statement.targets.front().name == statement.targets.back().name) {
    fail(statement.span,
         fmt::format("`{}` takes {}, and has two results: the values and their places", call.name,
                     is_topk ? "a tensor and a count" : "a tensor"),
         help_for_name(call.name));
  }
  typed::Ordering ordering{scope.use(call.operands.front())};
  const ValueType type{settle(scope.type_of(ordering.source)), false};
  if (is_complex(type.type))
    fail(call.span, fmt::format("`{}` takes no complex numbers, which have no order", call.name),
         "order their `abs` or `real`");
  TermTyper typer(scope);
  if (is_topk) {
    const Term& count = call.operands.back();
    ordering.largest = {typer.static_integer(count, "the count of `topk`"), count.span};
    typer.refuse_indices("the count of `topk` is made of numbers, sizes and integer scalars");
    if (!ordering.largest->value->variables.empty())
      fail(count.span, "the count of `topk` depends on a loop, and no shape may",
           "take the largest count in every pass");
  }
  scope.record_read(ordering.source);
  typed::Step step{.action = ordering,
                   .read = {ordering.source},
                   .measured = typer.uses().measured,
                   .size = {.statements = 1},
                   .span = call.span};
  for (const Term& target : statement.targets) {
    step.targets.push_back(scope.rebind(target, scope.tensor(ordering.source).rank));
    scope.record_write(step.targets.back(), step.targets.size() == 1 ? type : ValueType{Type::int64, false},
                       false);
  }
  return step;
}

typed::Step type_statement(const syntax::Statement& statement, Scope& scope) {
  if (is_ordering(statement, scope)) return type_ordering(statement, scope);
  const std::optional<Callee> callee = callee_of(statement, scope);
  return callee ? type_call(statement, *callee, scope) : type_assignment(statement, scope);
}

typed::Definition take_pass(const syntax::Definition& definition, Scope& scope) {
  typed::Definition result{.source = &definition};
  for (const Term& term : definition.conditions) result.conditions.push_back(type_condition(term, scope));
  LoopTyper loops(scope, result);
  for (size_t position = 0; position < definition.statements.size(); ++position) {
    const syntax::Statement& statement = definition.statements[position];
    loops.reach(position);
    add_size(result.size, loops.add(type_statement(statement, scope)).size);
    if (result.size.call_depth > kMaxCallDepth) refuse_depth(statement.value.span);
    if (result.size.statements > kMaxStatements) refuse_size(statement.span, kMaxStatements, "statements");
    if (result.size.operations > kMaxOperations) refuse_size(statement.span, kMaxOperations, "operations");
  }
  loops.reach(definition.statements.size());
  result.outputs = scope.finish_pass();
  const std::vector<typed::Step> shapes = declare_shapes(result, scope);
  result.steps.insert(result.steps.begin(), shapes.begin(), shapes.end());
  return result;
}

}  // namespace

const typed::Definition& Typer::type(const Callee& callee,
                                     const std::vector<ParameterType>& parameter_types) {
  const syntax::Definition& definition = *callee.definition;
  const auto key = std::pair(&definition, parameter_types);
  if (const auto known = known_.find(key); known != known_.end()) return known->second;
  if (!definition.derivation) return known_.emplace(key, type_written(callee, parameter_types)).first->second;

  const syntax::Derivation& derivation = *definition.derivation;
  std::vector<ParameterType> primal_types = parameter_types;
  primal_types.resize(derivation.primal->parameters.size());
  for (size_t k = 0; k < primal_types.size(); ++k) primal_types[k].rank -= derivation.batches(k) ? 1 : 0;
  const typed::Definition& primal = type({derivation.module, derivation.primal.get()}, primal_types);
  std::vector<typed::Tensor> parameters;
  for (size_t k = 0; k < parameter_types.size(); ++k)
    parameters.push_back({definition.parameters[k].name, parameter_types[k].type, parameter_types[k].rank});
  return known_.emplace(key, type_derived(definition, parameters, primal)).first->second;
}

typed::Definition Typer::type_written(const Callee& callee,
                                      const std::vector<ParameterType>& parameter_types) {
  const syntax::Definition& definition = *callee.definition;
  check_header(definition);
  callers_.push_back(&definition);
  Scope scope(*this, callee, parameter_types);
  typed::Definition result;
  constexpr int kMostPasses = 20;
  for (int passes = 0; scope.start_pass(); ++passes) {
    if (passes == kMostPasses) {
      fail(definition.name.span,
           fmt::format("types pass the limit of {} steps back from a later write to an earlier one",
                       kMostPasses),
           "give each tensor its type where it is first written, with a cast such as `double(0)`");
    }
    result = take_pass(definition, scope);
  }
  result.tensors = scope.settled_tensors();
  callers_.pop_back();
  return result;
}

const typed::Definition* Typer::try_type(const Callee& callee,
                                         const std::vector<ParameterType>& parameter_types) {
  const size_t depth = callers_.size();
  const int nesting = nesting_;
  try {
    return &type(callee, parameter_types);
  } catch (const ProgramError&) {
    callers_.resize(depth);
    nesting_ = nesting;
    return nullptr;
  }
}

std::optional<Callee> Typer::find(const Module& module, const Term& call) {
  if (!is_derived(call.name)) return find_callee(module, call.name);
  const auto key = std::pair(&module, call.name);
  try {
    if (!derived_.contains(key)) derived_.emplace(key, derive(*this, module, call.name, call.span));
  } catch (const ArgumentError& error) {
    fail(call.span, error.what());
  }
  return Callee{&module, derived_.at(key).get()};
}

const typed::Definition& Typer::type_callee(const Term& call, const Callee& callee,
                                            const std::vector<TypeHint>& hints) {
  if (const auto first = std::ranges::find(callers_, callee.definition); first != callers_.end()) {
    const auto name_of_caller = [](const syntax::Definition* caller) { return caller->name.text; };
    fail(call.span,
         fmt::format("recursion is not allowed: `{0}` calls itself, by {1} -> {0}", call.name,
                     join(std::vector(first, callers_.end()), " -> ", name_of_caller)),
         "a statement that reads earlier elements of its own target can express a recurrence");
  }
  if (callers_.size() > kMaxCallDepth) refuse_depth(call.span);
  try {
    return type(callee, parameter_types(*callee.definition, hints));
  } catch (const ProgramError& error) {
    fail_in_call(error, call.span);
  }
}

void Typer::count_expansion(const typed::Definition& formula, const Span& call) {
  constexpr size_t kUsualPasses = 2;
  expanded_operations_ += formula.size.operations;
  if (expanded_operations_ > kUsualPasses * kMaxOperations) refuse_size(call, kMaxOperations, "operations");
}

void check_argument_count(const Term& call, const syntax::Definition& callee) {
  const size_t least = least_arguments(callee);
  if (call.operands.size() >= least && call.operands.size() <= callee.parameters.size()) return;
  fail(call.span,
       fmt::format("`{}` takes {}{}, but is given {}", call.name,
                   least < callee.parameters.size() ? fmt::format("{} to ", least) : "",
                   count_of(callee.parameters.size(), "argument"), call.operands.size()),
       fmt::format("it is declared as {}", quote(callee.header)));
}

std::vector<TypeHint> hints_for_checking(const syntax::Definition& definition) {
  std::vector<TypeHint> hints;
  for (const syntax::Declaration& parameter : definition.parameters)
    hints.push_back({{Type::int32, false}, false, parameter.sizes->size()});
  return hints;
}

void check(const Module& module) {
  Typer typer;
  for (const syntax::Definition& definition : module.definitions)
    typer.type({&module, &definition}, parameter_types(definition, hints_for_checking(definition)));
}

}  // namespace tc::dsl
