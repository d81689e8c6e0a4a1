#include "dsl/scope.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "dsl/diagnostics.h"
#include "dsl/habits.h"

namespace tc::dsl {
namespace {

using syntax::Declaration;
using syntax::Form;
using syntax::Name;
using syntax::Term;

void check_rank(const Name& name, size_t rank) {
  if (rank <= kMaxRank) return;
  fail(name.span, fmt::format("`{}` has rank {}, past the limit of {}", name.text, rank, kMaxRank),
       "merge some of its dimensions");
}

bool is_whole_number(const Term& term) {
  return term.form == Form::number && std::holds_alternative<int64_t>(term.value);
}

void check_defaults(const syntax::Definition& definition) {
  for (size_t k = 0; k < definition.parameters.size(); ++k) {
    const Declaration& parameter = definition.parameters[k];
    if (!parameter.default_value) continue;
    if (!is_scalar(parameter) || k < least_arguments(definition)) {
      fail(parameter.default_value->span, fmt::format("`{}` cannot have a default", parameter.name.text),
           "only scalars have defaults, and they come after all other parameters");
    }
    const std::optional<Type> type = declared_type(parameter);
    if (type && !fits(parameter.default_value->value, *type)) {
      fail(parameter.default_value->span,
           fmt::format("{} cannot hold the default {}", name_of(*type), quote(parameter.default_value->span)),
           "change the type or the default");
    }
  }
}

void check_types(const syntax::Definition& definition) {
  std::vector<std::string_view> spellings = type_spellings();
  std::set<std::string_view> known(spellings.begin(), spellings.end());
  for (const Name& variable : definition.type_variables) {
    if (!known.insert(variable.text).second) {
      fail(variable.span, fmt::format("`{}` is already a type", variable.text), "choose another name");
    }
    spellings.push_back(variable.text);
  }
  const auto check_type = [&](const Declaration& declaration) {
    if (!declaration.type || known.contains(declaration.type->text)) return;
    const std::string& type = declaration.type->text;
    fail(declaration.type->span, fmt::format("unknown type `{}`", type),
         help_for_name(
             type,
             suggest(
                 type, type.size() > 1 ? spellings : std::vector<std::string_view>{},
                 fmt::format(
                     "use a type such as `float` or `int64`, or declare a type variable: `def {}<{}>(...)`",
                     definition.name.text, type))));
  };
  std::ranges::for_each(definition.parameters, check_type);
  std::ranges::for_each(definition.outputs, check_type);

  for (const Declaration& parameter : definition.parameters) known.erase(parameter.type->text);
  for (const Name& variable : definition.type_variables) {
    if (!known.contains(variable.text)) continue;
    fail(variable.span, fmt::format("no parameter has the type `{}`, so nothing settles it", variable.text),
         "declare a parameter with it, or remove it");
  }
}

}  // namespace

void check_header(const syntax::Definition& definition) {
  check_types(definition);
  check_defaults(definition);
  std::map<std::string_view, std::string_view> roles;
  const auto declare = [&](std::string_view name, const Span& span, std::string_view role) {
    const auto [earlier, is_new] = roles.emplace(name, role);
    if (is_new || (role == "a size" && earlier->second == role)) return;
    fail(span, fmt::format("`{}` is already the name of {}", name, earlier->second),
         "sizes, scalars and tensors share one scope: rename one of the two");
  };
  for (const Declaration& parameter : definition.parameters) {
    check_rank(parameter.name, parameter.sizes->size());
    for (const Term& size : *parameter.sizes) {
      if (size.form == Form::name) {
        declare(size.name, size.span, "a size");
      } else if (!is_whole_number(size) && !(size.form == Form::ellipsis && size.name.empty())) {
        fail(size.span,
             fmt::format("a parameter's size is a name, a whole number or `...`, not {}", quote(size.span)),
             "give this size a name of its own");
      }
    }
    declare(parameter.name.text, parameter.name.span, "a parameter");
  }
  for (const Declaration& output : definition.outputs) {
    if (output.sizes) check_rank(output.name, output.sizes->size());
    declare(output.name.text, output.name.span, "an output");
  }
}

Expr make_extent(TensorId tensor, size_t dimension) {
  return intern({.kind = Kind::symbol, .id = tensor, .value = static_cast<int64_t>(dimension)});
}

Scope::Scope(Typer& typer, const Callee& callee, const std::vector<ParameterType>& parameter_types)
    : typer_(typer), module_(*callee.module), definition_(*callee.definition) {
  const syntax::Definition& definition = definition_;
  for (const Declaration& parameter : definition.parameters) {
    const auto [type, rank] = parameter_types[tensors_.size()];
    const TensorId id = add_tensor(parameter.name, rank);
    inferences_[id] = {.type = {type, false}, .is_declared = true};
    is_written_[id] = true;
    type_variables_.emplace(parameter.type->text, type);
    initial_entries_[parameter.name.text].tensor = id;
    for (size_t k = 0; k < parameter.sizes->size(); ++k) {
      const Term& size = (*parameter.sizes)[k];
      const size_t d = dimension_of(*parameter.sizes, k, rank);
      if (size.form == Form::name) initial_entries_.emplace(size.name, Entry{.size = make_extent(id, d)});
    }
  }
  for (size_t k = 0; k < definition.outputs.size(); ++k)
    initial_entries_[definition.outputs[k].name.text].output = k;
  for (const syntax::Statement& statement : definition.statements) {
    for (const Term& target : statement.targets) {
      Entry& entry = initial_entries_[target.name];
      if (entry.first_target == nullptr) entry.first_target = &target;
    }
  }
  for (const Declaration& output : definition.outputs) {
    if (initial_entries_.at(output.name.text).first_target != nullptr) continue;
    std::vector<std::string_view> targets;
    for (const auto& [name, entry] : initial_entries_) {
      if (entry.first_target != nullptr && !entry.output) targets.push_back(name);
    }
    fail(output.name.span, fmt::format("the output `{}` is never written", output.name.text),
         suggest(output.name.text, targets, "add a statement that writes it, or remove it from the outputs"));
  }
}

// Weak types are settled last: until then, a later write may still give the tensor a type of its own.
bool Scope::start_pass() {
  if (!is_stale_) {
    for (TensorId id = 0; id < std::ssize(inferences_); ++id)
      change_type(id, {settle(inferences_[id].type), false});
  }
  if (!std::exchange(is_stale_, false)) return false;
  for (Inference& inference : inferences_) inference.is_relied_on = false;
  entries_ = initial_entries_;
  tensors_.resize(definition_.parameters.size());
  is_written_.resize(definition_.parameters.size());
  return true;
}

std::vector<TensorId> Scope::finish_pass() {
  std::vector<TensorId> outputs;
  for (const Declaration& output : definition_.outputs) {
    const TensorId id = outputs.emplace_back(*entries_.at(output.name.text).tensor);
    declare_type(id, output);
    if (!output.sizes || declared_rank(output) == tensors_[id].rank) continue;
    fail(tensors_[id].name.span,
         fmt::format("`{}` is declared with rank {}, but this call gives it rank {}", output.name.text,
                     declared_rank(output), tensors_[id].rank),
         "change the declared shape, or leave it open");
  }
  return outputs;
}

void Scope::open_loop(Loop loop) {
  loop.earlier_tensors = tensors_.size();
  loops_.push_back(std::move(loop));
}

Scope::Loop Scope::close_loop() {
  Loop loop = std::move(loops_.back());
  loops_.pop_back();
  return loop;
}

bool Scope::is_loop_variable(std::string_view name) const {
  return std::ranges::any_of(loops_, [&](const Loop& loop) { return loop.index.name.text == name; });
}

std::optional<TensorId> Scope::tensor_named(std::string_view name) const { return entries_.at(name).tensor; }

void Scope::restore(std::string_view name, TensorId tensor) {
  entries_.at(name).tensor = tensor;
  tensors_[tensor].is_assigned = true;
}

std::vector<std::string_view> Scope::names() const {
  std::vector<std::string_view> names;
  for (const auto& entry : entries_) names.push_back(entry.first);
  return names;
}

Expr Scope::size_named(std::string_view name) const { return holds(name) ? entries_.at(name).size : nullptr; }

std::optional<Type> Scope::find_type(std::string_view name) const {
  return type_variables_.contains(name) ? type_variables_.at(name) : type_named(name);
}

bool Scope::is_whole_tensor(const Term& term) const {
  if (term.form != Form::name || !holds(term.name)) return false;
  const std::optional<TensorId> id = entries_.at(term.name).tensor;
  return id && tensors_[*id].rank > 0;
}

bool Scope::is_parameter(TensorId tensor) const { return tensor < std::ssize(definition_.parameters); }

TensorId Scope::add_tensor(const Name& name, size_t rank) {
  check_rank(name, rank);
  tensors_.push_back({.name = name, .rank = rank});
  is_written_.push_back(false);
  inferences_.resize(std::max(inferences_.size(), tensors_.size()));
  return static_cast<TensorId>(tensors_.size() - 1);
}

TensorId Scope::add_output(size_t output, size_t rank) {
  const Declaration& declaration = definition_.outputs[output];
  const TensorId id = add_tensor(declaration.name, declaration.sizes ? declared_rank(declaration) : rank);
  tensors_[id].starts_output = output;
  declare_type(id, declaration);
  return id;
}

std::vector<Expr> Scope::extents_of(const Term& ellipsis) const {
  const auto entry = initial_entries_.find(ellipsis.name);
  if (entry == initial_entries_.end() || !entry->second.tensor) {
    fail(ellipsis.span, fmt::format("{} does not name a parameter", quote(ellipsis.span)),
         "in a declared shape, `X...` stands for the dimensions of the `...` of the parameter `X`");
  }
  const TensorId tensor = *entry->second.tensor;
  const std::vector<Term>& sizes = *definition_.parameters[tensor].sizes;
  const Term* own = find_ellipsis(sizes);
  const size_t first = own == nullptr ? 0 : own - sizes.data();
  std::vector<Expr> extents(tensors_[tensor].rank - (own == nullptr ? 0 : sizes.size() - 1));
  for (size_t k = 0; k < extents.size(); ++k) extents[k] = make_extent(tensor, first + k);
  return extents;
}

size_t Scope::declared_rank(const Declaration& output) const {
  const Term* ellipsis = find_ellipsis(*output.sizes);
  return ellipsis == nullptr ? output.sizes->size() : output.sizes->size() - 1 + extents_of(*ellipsis).size();
}

bool Scope::has_shape(std::string_view name) const {
  const Entry& entry = entries_.at(name);
  return (entry.tensor && is_written_[*entry.tensor]) ||
         (entry.output && definition_.outputs[*entry.output].sizes);
}

void Scope::declare_type(TensorId tensor, const Declaration& declaration) {
  if (!declaration.type) return;
  change_type(tensor, {*find_type(declaration.type->text), false});
  inferences_[tensor].is_declared = true;
}

void Scope::change_type(TensorId tensor, ValueType type) {
  Inference& inference = inferences_[tensor];
  is_stale_ = is_stale_ || (inference.is_relied_on && type != inference.type);
  inference.type = type;
}

TensorId Scope::use(const Term& term) {
  if (!holds(term.name))
    fail(term.span, fmt::format("unknown tensor `{}`", term.name),
         suggest(term.name, names(), "name a parameter, or a tensor that a statement writes"));
  Entry& entry = entries_.at(term.name);
  if (entry.size)
    fail(term.span, fmt::format("`{}` is a size, not a tensor", term.name),
         "a size is a number, and has no subscripts or extents");
  if (entry.tensor) return *entry.tensor;
  if (!entry.output) {
    fail(term.span, fmt::format("the temporary `{}` is read before it is written", term.name),
         fmt::format("it is first written at {}", entry.first_target->span.place()));
  }
  entry.tensor = add_output(*entry.output, entry.first_target->operands.size());
  return *entry.tensor;
}

Scope::Entry& Scope::writable_entry(const Term& target) {
  Entry& entry = entries_.at(target.name);
  if (entry.size) {
    fail(target.span, fmt::format("`{}` is a size, and cannot be written", target.name),
         "choose another name");
  }
  return entry;
}

TensorId Scope::assign(const Term& target, size_t rank) {
  Entry& entry = writable_entry(target);

  if (!entry.tensor) {
    entry.tensor =
        entry.output ? add_output(*entry.output, rank) : add_tensor({target.name, target.span}, rank);
  }
  if (is_parameter(*entry.tensor)) {
    fail(target.span, fmt::format("`{}` is an input, and inputs are never written", target.name),
         "write to a new name");
  }
  tensors_[*entry.tensor].is_assigned = true;
  return *entry.tensor;
}

TensorId Scope::rebind(const Term& target, size_t rank) {
  Entry& entry = writable_entry(target);
  for (Loop& loop : loops_) {
    if (entry.tensor) loop.firsts.emplace(target.name, *entry.tensor);
  }
  entry.tensor = add_tensor({target.name, target.span}, rank);
  return *entry.tensor;
}

ValueType Scope::type_of(TensorId tensor) {
  inferences_[tensor].is_relied_on = true;
  return inferences_[tensor].type;
}

void Scope::record_read(TensorId tensor) {
  if (!is_written_[tensor]) tensors_[tensor].is_used_first = true;
}

void Scope::record_write(TensorId tensor, ValueType type, bool is_sum) {
  is_written_[tensor] = true;
  Inference& inference = inferences_[tensor];
  if (inference.is_declared) return;
  inference.is_sum = inference.is_sum || is_sum;
  ValueType joined = promote(inference.type, type);
  if (inference.is_sum && is_whole(joined.type) && size_in_bytes(joined.type) < 4)
    joined = {Type::int32, false};
  change_type(tensor, joined);
}

std::vector<typed::Tensor> Scope::settled_tensors() const {
  std::vector<typed::Tensor> tensors = tensors_;
  for (size_t id = 0; id < tensors.size(); ++id) tensors[id].type = inferences_[id].type.type;
  return tensors;
}

}  // namespace tc::dsl
