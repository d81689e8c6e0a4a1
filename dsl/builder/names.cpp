#include "dsl/builder/names.h"

#include <fmt/core.h>

#include <algorithm>

#include "dsl/notation.h"

namespace tc::build {
namespace {

using Kind = Node::Kind;

std::string stem_of(const Node& node) {
  const bool has_label = node.kind == Kind::index || node.kind == Kind::size || node.kind == Kind::tensor ||
                         node.kind == Kind::named;
  std::string stem = has_label ? node.name : "part";
  std::ranges::replace_if(
      stem,
      [](char letter) {
        return !dsl::is_name(std::string{'_', letter});
      },
      '_');
  return dsl::is_name(stem) ? stem : "_" + stem;
}

}  // namespace

Names::Names(const Parts& parts) : taken_{"INFINITY", "NAN", "pi"} {
  for (const auto* declarations : {&parts.parameters, &parts.outputs}) {
    for (const Parts::Declaration& declaration : *declarations) {
      const Node& tensor = declaration.tensor.node();
      names_[&tensor] = tensor.name;
      defined_.insert(&tensor);
      declared_.insert(tensor.name);
      taken_.insert(tensor.name);
    }
  }
  for (const Parts::Declaration& parameter : parts.parameters) {
    for (const Expression& size : *parameter.sizes) defined_.insert(&size.node());
  }
  for (const Parts::Statement& statement : parts.statements) {
    for (const Expression& target : statement.targets)
      defined_.insert(&target.node().tensor.value_or(target).node());
  }
  const Census census(parts.expressions());
  for (const Node* node : census.nodes) {
    if (node->kind == Kind::function) taken_.insert(node->name);
  }
}

const std::string& Names::of(const Node& node) {
  const auto [entry, is_new] = names_.try_emplace(&node);
  std::string& name = entry->second;
  if (!is_new) return name;
  const std::string stem = stem_of(node);
  int& suffix = last_suffixes_.try_emplace(stem, 1).first->second;
  for (name = stem; !taken_.insert(name).second;) name = fmt::format("{}_{}", stem, ++suffix);
  return name;
}

}  // namespace tc::build
