#include "dsl/derived.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <set>
#include <sstream>
#include <utility>

#include "dsl/diagnostics.h"
#include "dsl/text.h"
#include "dsl/typer.h"

namespace tc::dsl {
namespace {

using syntax::Declaration;
using syntax::Derivation;
using DerivedKind = Derivation::Kind;

/// Each order makes a program about this many times as long.
constexpr size_t kGrowth = 3;
constexpr int kMaxOrder = 8;
constexpr int kMaxBatches = 8;

std::optional<DerivedKind> kind_named(std::string_view word) {
  static const std::map<std::string_view, DerivedKind> kKinds{{"grad", DerivedKind::grad},
                                                              {"jvp", DerivedKind::jvp},
                                                              {"vmap", DerivedKind::vmap},
                                                              {"forward", DerivedKind::forward},
                                                              {"backward", DerivedKind::backward}};
  return kKinds.contains(word) ? std::optional(kKinds.at(word)) : std::nullopt;
}

bool is_a_pass(DerivedKind kind) { return kind == DerivedKind::forward || kind == DerivedKind::backward; }

void find_primal(Derivation& derivation, Typer& typer, const Module& module, const std::string& name,
                 const Span& use) {
  if (is_derived(name)) {
    derivation.primal = derive(typer, module, name, use);
    derivation.module = &module;
    const Derivation* inner = derivation_per_item(*derivation.primal);
    if (derivation.kind != DerivedKind::vmap && inner != nullptr && is_a_pass(inner->kind))
      throw ArgumentError(fmt::format("`{}` is half of a training step, and has no derivative", name));
    return;
  }
  const std::optional<Callee> callee = find_callee(module, name);
  if (!callee) {
    const std::string_view help = find_function(name) != nullptr
                                      ? "to differentiate a built-in function, call it in a definition"
                                      : "only a definition has a derivative";
    throw ArgumentError(
        fmt::format("there is no definition `{}`; {}", name, suggest(name, callable_names(module), help)));
  }
  derivation.module = callee->module;
  derivation.primal = {std::shared_ptr<void>(), callee->definition};
}

/// The definition with each type variable floating that can be. One that is used in a subscript cannot.
const typed::Definition& most_floating(Typer& typer, const Callee& callee, const Span& use) {
  const std::vector<Declaration>& parameters = callee.definition->parameters;
  std::vector<TypeHint> hints = hints_for_checking(*callee.definition);
  const syntax::Term call{.span = use.source != nullptr ? use : callee.definition->name.span,
                          .name = callee.definition->name.text};
  const typed::Definition* typed = &typer.type_callee(call, callee, hints);
  for (const syntax::Name& variable : callee.definition->type_variables) {
    std::vector<TypeHint> trial = hints;
    for (size_t k = 0; k < parameters.size(); ++k) {
      if (parameters[k].type->text == variable.text) trial[k].type.type = Type::float32;
    }
    if (const typed::Definition* floating =
            typer.try_type(callee, parameter_types(*callee.definition, trial))) {
      typed = floating;
      hints = trial;
    }
  }
  return *typed;
}

/// The positions of the floating ones among `declared`: those that `names` holds, which it loses, or all.
std::vector<size_t> choose(const std::vector<Declaration>& declared, const std::vector<Type>& types,
                           std::vector<std::string>& names) {
  std::vector<size_t> floating;
  std::vector<size_t> named;
  for (size_t k = 0; k < declared.size(); ++k) {
    if (is_whole(types[k])) continue;
    floating.push_back(k);
    if (std::erase(names, declared[k].name.text) > 0) named.push_back(k);
  }
  return named.empty() ? floating : named;
}

void choose_tensors(Derivation& derivation, const typed::Definition& typed, std::vector<std::string> names) {
  const syntax::Definition& primal = *derivation.primal;
  std::vector<Type> inputs;
  std::vector<Type> outputs;
  for (size_t k = 0; k < primal.parameters.size(); ++k) inputs.push_back(typed.tensors[k].type);
  for (const TensorId output : typed.outputs) outputs.push_back(typed.tensors[output].type);
  derivation.inputs = choose(primal.parameters, inputs, names);
  derivation.outputs = choose(primal.outputs, outputs, names);
  if (!names.empty()) {
    throw ArgumentError(
        fmt::format("`{}` is no floating input or output of `{}`", names.front(), primal.name.text));
  }
  if (derivation.inputs.empty() || derivation.outputs.empty()) {
    throw ArgumentError(fmt::format("`{}` has no floating {}, and so no derivative", primal.name.text,
                                    derivation.inputs.empty() ? "input" : "output"));
  }
}

/// The parameters that `names` holds, or else all but the scalars.
void choose_batched(Derivation& derivation, std::vector<std::string> names) {
  const syntax::Definition& primal = *derivation.primal;
  const bool takes_all = names.empty();
  for (size_t k = 0; k < primal.parameters.size(); ++k) {
    const Declaration& parameter = primal.parameters[k];
    if (takes_all ? !is_scalar(parameter) : std::erase(names, parameter.name.text) > 0)
      derivation.inputs.push_back(k);
  }
  if (!names.empty())
    throw ArgumentError(fmt::format("`{}` is no input of `{}`", names.front(), primal.name.text));
  if (derivation.inputs.empty()) {
    throw ArgumentError(
        fmt::format("`{}` takes no tensor, so name the scalars that come in a batch", primal.name.text));
  }
}

/// `parameter` with a first size, which no program can spell.
Declaration batch_of(Declaration parameter, std::string_view definition) {
  parameter.sizes->insert(
      parameter.sizes->begin(),
      {.form = syntax::Form::name, .span = parameter.span, .name = fmt::format("batch of {}", definition)});
  return parameter;
}

/// As in `T(batch,N) X`.
std::string batch_text(const Declaration& parameter) {
  std::string text(parameter.span.text());
  const size_t open = text.find('(');
  if (open == std::string::npos)
    return fmt::format("{}(batch) {}", parameter.type->text, parameter.name.text);
  return text.insert(open + 1, is_scalar(parameter) ? "batch" : "batch,");
}

/// The first word joins the names by `+`, or is `0`.
std::vector<std::string> take_saved(std::vector<std::string>& words, std::string_view name) {
  if (words.empty() || std::cmp_greater(std::ranges::count(words.front(), '+'), kMaxStatements))
    throw ArgumentError(fmt::format("`{}` needs the names of the saved tensors after the definition", name));
  std::vector<std::string> saved;
  std::istringstream word(words.front() == "0" ? "" : words.front());
  for (std::string one; std::getline(word, one, '+');) saved.push_back(one);
  words.erase(words.begin());
  return saved;
}

/// The names of the parameters and outputs that a derivation adds to its primal's parameters.
struct AddedNames {
  explicit AddedNames(const Derivation& derivation) {
    const syntax::Definition& primal = *derivation.primal;
    for (const Declaration& parameter : primal.parameters) taken_.insert(parameter.name.text);
    const bool is_jvp = derivation.kind == DerivedKind::jvp;
    const bool is_forward = derivation.kind == DerivedKind::forward;
    const bool keeps_outputs = is_forward || derivation.kind == DerivedKind::vmap;
    for (size_t k = 0; keeps_outputs && k < primal.outputs.size(); ++k)
      add(outputs, primal.outputs[k].name.text);
    for (size_t k = 0; k < derivation.saved.size(); ++k)
      add(is_forward ? outputs : parameters, fmt::format("Saved{}", k));
    if (keeps_outputs) return;
    for (const size_t k : derivation.inputs)
      add(is_jvp ? parameters : outputs, "d" + primal.parameters[k].name.text);
    for (const size_t k : derivation.outputs)
      add(is_jvp ? outputs : parameters, "d" + primal.outputs[k].name.text);
  }

  std::vector<std::string> parameters;
  std::vector<std::string> outputs;

 private:
  void add(std::vector<std::string>& list, std::string name) {
    while (!taken_.insert(name).second) name += '_';
    list.push_back(name);
  }

  std::set<std::string> taken_;
};

/// An added parameter has a type variable of its own and any rank, so it also takes a number.
syntax::Definition write_header(const std::string& name, Derivation& derivation) {
  const syntax::Definition& primal = *derivation.primal;
  const AddedNames added(derivation);
  const auto declaration_of = [](const std::string& parameter) { return "any(...) " + parameter; };
  std::vector<std::string> texts;
  for (const Declaration& parameter : primal.parameters)
    texts.push_back(derivation.batches(texts.size()) ? batch_text(parameter)
                                                     : std::string(parameter.span.text()));
  std::ranges::transform(added.parameters, std::back_inserter(texts), declaration_of);
  derivation.header = std::make_unique<Source>(
      fmt::format("def {}({}) -> ({})", name, join(texts, ", "), join(added.outputs, ", ")),
      "<" + name + ">");
  const Span header{derivation.header.get(), 0, derivation.header->text().size()};
  const auto span_of = [&](const std::string& text) {
    const size_t begin = header.text().rfind(text);
    return Span{header.source, begin, begin + text.size()};
  };

  syntax::Definition definition{.name = {name, span_of(name)},
                                .type_variables = primal.type_variables,
                                .parameters = primal.parameters,
                                .header = header,
                                .span = header};
  for (size_t k = 0; k < primal.parameters.size(); ++k) {
    if (!derivation.batches(k)) continue;
    definition.parameters[k].span = span_of(texts[k]);
    definition.parameters[k] = batch_of(definition.parameters[k], primal.name.text);
  }
  for (const std::string& parameter : added.parameters) {
    const Span span = span_of(declaration_of(parameter));
    definition.type_variables.push_back({"the type of " + parameter, span});
    definition.parameters.push_back({{parameter, span},
                                     definition.type_variables.back(),
                                     std::vector{syntax::Term{.form = syntax::Form::ellipsis, .span = span}},
                                     span});
  }
  for (const std::string& output : added.outputs)
    definition.outputs.push_back({.name = {output, span_of(output)}, .span = span_of(output)});
  return definition;
}

}  // namespace

bool names_a_derivative(std::string_view word) {
  const std::optional<DerivedKind> kind = kind_named(word);
  return kind && !is_a_pass(*kind);
}

DerivedName parse_derived(std::string_view name) {
  std::string text(name);
  std::erase_if(text, [](unsigned char letter) { return std::isspace(letter) != 0; });
  const size_t open = text.find('(');
  const std::optional<DerivedKind> kind = kind_named(std::string_view(text).substr(0, open));
  if (!kind || !text.ends_with(')'))
    throw ArgumentError(
        fmt::format("`{}` is no name of a derivative, such as `grad(f)` or `jvp(f, X)`", name));
  int batches = 0;
  for (size_t at = text.find("vmap("); at != std::string::npos; at = text.find("vmap(", at + 1)) ++batches;
  if (batches > kMaxBatches) throw ArgumentError(fmt::format("`vmap` is nested over {} times", kMaxBatches));
  if (std::ranges::count(text, '(') - batches - static_cast<int>(kind == DerivedKind::forward) > kMaxOrder)
    throw ArgumentError(fmt::format("derivatives pass the limit of order {}", kMaxOrder));
  std::vector<std::string> words(1);
  int depth = 0;
  for (const char letter : text.substr(open + 1, text.size() - open - 2)) {
    depth += static_cast<int>(letter == '(') - static_cast<int>(letter == ')');
    letter == ',' && depth == 0 ? void(words.emplace_back()) : words.back().push_back(letter);
  }
  return {*kind, words.front(), {words.begin() + 1, words.end()}};
}

std::shared_ptr<const syntax::Definition> derive(Typer& typer, const Module& module, std::string_view name,
                                                 const Span& use) {
  DerivedName parts = parse_derived(name);
  const auto derivation = std::make_shared<Derivation>(Derivation{.kind = parts.kind});
  find_primal(*derivation, typer, module, parts.primal, use);
  if (is_a_pass(parts.kind)) derivation->saved = take_saved(parts.words, name);
  if (parts.kind == DerivedKind::vmap) {
    choose_batched(*derivation, parts.words);
  } else {
    choose_tensors(*derivation, most_floating(typer, {derivation->module, derivation->primal.get()}, use),
                   parts.words);
  }
  syntax::Definition definition = write_header(std::string(name), *derivation);
  definition.derivation = derivation;
  return std::make_shared<const syntax::Definition>(std::move(definition));
}

const Derivation* derivation_per_item(const syntax::Definition& definition) {
  const Derivation* derivation = definition.derivation.get();
  return derivation != nullptr && derivation->kind == DerivedKind::vmap
             ? derivation_per_item(*derivation->primal)
             : derivation;
}

typed::Definition type_derived(const syntax::Definition& definition,
                               const std::vector<typed::Tensor>& parameters,
                               const typed::Definition& primal) {
  const Derivation& derivation = *definition.derivation;
  std::vector<TensorId> models;  // The tensors of the primal whose types and ranks the outputs have.
  const bool is_batch = derivation.kind == DerivedKind::vmap;
  if (derivation.kind == DerivedKind::forward || is_batch) {
    models = primal.outputs;
  } else if (derivation.kind == DerivedKind::jvp) {
    for (const size_t k : derivation.outputs) models.push_back(primal.outputs[k]);
  } else {
    models.assign(derivation.inputs.begin(), derivation.inputs.end());
  }
  typed::Definition result{
      .source = &definition, .tensors = parameters, .size = primal.size, .primal = &primal};
  ++result.size.call_depth;
  if (!is_batch) {
    result.size.operations *= kGrowth;
    result.size.depth = std::min(2 * primal.size.depth, kMaxDepth + 1);
  }
  for (size_t k = 0; k < definition.outputs.size(); ++k) {
    const typed::Tensor model = k < models.size() ? primal.tensors[models[k]] : typed::Tensor{};
    result.outputs.push_back(static_cast<TensorId>(result.tensors.size()));
    result.tensors.push_back({definition.outputs[k].name, model.type, model.rank + (is_batch ? 1 : 0)});
  }
  return result;
}

}  // namespace tc::dsl
