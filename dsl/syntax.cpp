#include "dsl/syntax.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <numbers>
#include <optional>
#include <string_view>

#include "dsl/diagnostics.h"

namespace tc::dsl {
namespace {

const std::map<std::string_view, Type>& types_by_spelling() {
  static const auto types = [] {
    std::map<std::string_view, Type> all{{"byte", Type::uint8}, {"int", Type::int32}};
    for (const Type type : all_types()) all.insert({{name_of(type), type}, {sized_name_of(type), type}});
    return all;
  }();
  return types;
}

}  // namespace

void Module::add(syntax::Definition definition) {
  const syntax::Name& name = definition.name;
  if (const syntax::Definition* earlier = find(name.text)) {
    fail(name.span, fmt::format("`{}` is already defined, at {}", name.text, earlier->name.span.place()),
         "rename one of the two");
  }
  positions.emplace(name.text, definitions.size());
  definitions.push_back(std::move(definition));
}

const syntax::Definition* Module::find(std::string_view name) const {
  const auto position = positions.find(name);
  return position == positions.end() ? nullptr : &definitions[position->second];
}

std::optional<Callee> find_callee(const Module& module, std::string_view name) {
  for (const Module* home = &module; home != nullptr; home = home->library.get()) {
    if (const syntax::Definition* definition = home->find(name)) return Callee{home, definition};
  }
  return std::nullopt;
}

std::vector<std::string_view> callable_names(const Module& module) {
  std::vector<std::string_view> names;
  for (const Module* home = &module; home != nullptr; home = home->library.get()) {
    for (const syntax::Definition& definition : home->definitions) names.emplace_back(definition.name.text);
  }
  return names;
}

std::optional<Type> type_named(std::string_view spelling) {
  const auto entry = types_by_spelling().find(spelling);
  return entry == types_by_spelling().end() ? std::nullopt : std::optional(entry->second);
}

std::vector<std::string_view> type_spellings() {
  std::vector<std::string_view> spellings;
  for (const auto& entry : types_by_spelling()) spellings.push_back(entry.first);
  return spellings;
}

size_t least_arguments(const syntax::Definition& definition) {
  size_t count = definition.parameters.size();
  while (count > 0 && definition.parameters[count - 1].default_value) --count;
  return count;
}

const syntax::Term& argument_of(const syntax::Term& call, const syntax::Definition& callee, size_t k) {
  return k < call.operands.size() ? call.operands[k] : callee.parameters[k].default_value.value();
}

std::optional<double> constant_named(std::string_view name) {
  if (name == "INFINITY") return std::numeric_limits<double>::infinity();
  if (name == "NAN") return std::numeric_limits<double>::quiet_NaN();
  return name == "pi" ? std::optional(std::numbers::pi) : std::nullopt;
}

bool takes_a_number(const syntax::Declaration& parameter) { return nearest_rank(*parameter.sizes, 0) == 0; }

const syntax::Term* find_ellipsis(const std::vector<syntax::Term>& list) {
  const auto ellipsis = std::ranges::find(list, syntax::Form::ellipsis, &syntax::Term::form);
  return ellipsis == list.end() ? nullptr : &*ellipsis;
}

size_t nearest_rank(const std::vector<syntax::Term>& list, size_t rank) {
  return find_ellipsis(list) == nullptr ? list.size() : std::max(rank, list.size() - 1);
}

size_t dimension_of(const std::vector<syntax::Term>& list, size_t position, size_t rank) {
  const syntax::Term* ellipsis = find_ellipsis(list);
  return ellipsis != nullptr && ellipsis < &list[position] ? position + rank - list.size() : position;
}

}  // namespace tc::dsl
