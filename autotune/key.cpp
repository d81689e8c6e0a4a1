#include "autotune/key.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <string>

#include "dsl/derived.h"
#include "dsl/op_table.h"
#include "dsl/text.h"
#include "runtime/compilers/kernel_cache.h"

namespace tc::autotune {
namespace {

using dsl::Op;
using dsl::syntax::Clause;
using dsl::syntax::Declaration;
using dsl::syntax::Definition;
using dsl::syntax::Form;
using dsl::syntax::Operator;
using dsl::syntax::Statement;
using dsl::syntax::Term;
using Digests = std::map<const Definition*, std::string>;

// Saved caches and Gram runs are found by digests of these numbers. Give a new enumerator a new one, and
// change none.

int code_of(Op item) {
  static const std::map<Op, int> kCodes{{Op::add, 0},     {Op::multiply, 2}, {Op::min, 7},
                                        {Op::max, 8},     {Op::minimum, 9},  {Op::maximum, 10},
                                        {Op::argmin, 11}, {Op::argmax, 12}};
  return kCodes.at(item);
}

int code_of(Clause::Kind item) {
  static const std::map<Clause::Kind, int> kCodes{
      {Clause::Kind::range, 0}, {Clause::Kind::value, 1}, {Clause::Kind::exists, 2}};
  return kCodes.at(item);
}

int code_of(Form item) {
  static const std::map<Form, int> kCodes{{Form::number, 0},   {Form::name, 1},        {Form::extent, 2},
                                          {Form::ellipsis, 3}, {Form::application, 4}, {Form::prefix, 5},
                                          {Form::chain, 6},    {Form::choice, 7}};
  return kCodes.at(item);
}

int code_of(Operator item) {
  static const std::map<Operator, int> kCodes{
      {Operator::plus, 0},        {Operator::minus, 1},        {Operator::times, 2},
      {Operator::over, 3},        {Operator::modulo, 4},       {Operator::less, 5},
      {Operator::less_equal, 6},  {Operator::greater, 7},      {Operator::greater_equal, 8},
      {Operator::equal, 9},       {Operator::not_equal, 10},   {Operator::logical_and, 11},
      {Operator::logical_or, 12}, {Operator::logical_not, 13}, {Operator::bit_and, 14},
      {Operator::bit_or, 15},     {Operator::bit_xor, 16},     {Operator::bit_not, 17},
      {Operator::shift_left, 18}, {Operator::shift_right, 19}, {Operator::power, 20}};
  return kCodes.at(item);
}

int code_of(const dsl::Scalar& value) { return std::holds_alternative<double>(value) ? 1 : 0; }

/// Writes a definition with numbers for its names, and digests for the definitions that it calls.
class Normaliser {
 public:
  static const std::string& digest(const dsl::Module& module, const Definition& definition, Digests& known) {
    if (!known.contains(&definition))
      known[&definition] = runtime::digest_of(Normaliser(module, known).text_of(definition));
    return known[&definition];
  }

 private:
  Normaliser(const dsl::Module& module, Digests& known) : module_(module), known_(known) {}

  std::string text_of(const Definition& definition) {
    if (definition.derivation) return callee_text(definition.name.text);
    for (const dsl::syntax::Name& variable : definition.type_variables) declare("<" + variable.text);
    for (const Declaration& parameter : definition.parameters) {
      declare(parameter.name.text);
      for (const Term& size : parameter.sizes.value_or(std::vector<Term>{})) declare(size.name);
    }
    for (const Declaration& output : definition.outputs) declare(output.name.text);
    for (const Statement& statement : definition.statements) {
      for (const Term& target : statement.targets) declare(target.name);
    }
    // One at a time: writing a list numbers its indices.
    std::string text = list(definition.parameters);
    text += list(definition.outputs);
    // A loop's variable is one name in all of its statements.
    for (const dsl::syntax::Loop& loop : definition.loops) {
      declare(loop.range.name.text);
      text += fmt::format("for{}:{}{}", loop.first, loop.end, text_of(loop.range));
    }
    return text + list(definition.statements);
  }

  std::string text_of(const Declaration& declaration) {
    const std::string type = declaration.type ? type_text(declaration.type->text) : "";
    const std::string text =
        type + name_text(declaration.name.text) + (declaration.sizes ? list(*declaration.sizes) : "");
    return declaration.default_value ? text + "=" + text_of(*declaration.default_value) : text;
  }

  std::string text_of(const Statement& statement) {
    indices_.clear();
    std::string text = list(statement.targets) + (statement.is_padded ? "pad" : "");
    text +=
        fmt::format("{}{}=", statement.reduction ? code_of(*statement.reduction) : -1, statement.restarts);
    text += text_of(statement.value);
    return text + list(statement.clauses);
  }

  std::string text_of(const Clause& clause) {
    const std::string head = fmt::format("{}{}", code_of(clause.kind), name_text(clause.name.text));
    return head + list(clause.terms);
  }

  std::string text_of(const Term& term) {
    // A stated slope changes no value, so stating one keeps what was tuned.
    if (term.name == dsl::info_of(Op::with_slope).name && term.operands.size() == 3 &&
        !declared_.contains(term.name))
      return text_of(term.operands.front());
    std::string text = term.form == Form::application                                 ? callee_text(term.name)
                       : dsl::type_named(term.name) && !declared_.contains(term.name) ? type_text(term.name)
                                                                                      : name_text(term.name);
    text += std::visit(
        [&](auto number) {
          return fmt::format(":{}:{}:{}", code_of(term.form), code_of(term.value), number);
        },
        term.value);
    for (const Operator op : term.operators) text += fmt::format(":{}", code_of(op));
    return text + list(term.operands);
  }

  template <class Item>
  std::string list(const std::vector<Item>& items) {
    return "(" + dsl::join(items, ",", [&](const Item& item) { return text_of(item); }) + ")";
  }

  void declare(const std::string& name) {
    if (!name.empty()) declared_.emplace(name, declared_.size());
  }

  std::string name_text(const std::string& name) {
    if (name.empty()) return name;
    if (declared_.contains(name)) return fmt::format("${}", declared_[name]);
    return fmt::format("#{}", indices_.emplace(name, indices_.size()).first->second);
  }

  std::string type_text(const std::string& name) {
    if (declared_.contains("<" + name)) return name_text("<" + name);
    const std::optional<dsl::Type> type = dsl::type_named(name);
    return type ? std::string(dsl::name_of(*type)) : name;
  }

  std::string callee_text(const std::string& name) {
    if (declared_.contains(name)) return name_text(name);
    if (dsl::is_derived(name)) {
      const dsl::DerivedName parts = dsl::parse_derived(name);
      return fmt::format("{}({},{})", name.substr(0, name.find('(')), callee_text(parts.primal),
                         dsl::join(parts.words, ","));
    }
    if (const dsl::OpInfo* function = dsl::find_function(name)) return std::string(function->name);
    for (const dsl::Module* module = &module_; module != nullptr; module = module->library.get()) {
      const Definition* callee = module->find(name);
      if (callee != nullptr) return digest(*module, *callee, known_);
    }
    return type_text(name);
  }

  const dsl::Module& module_;
  Digests& known_;
  std::map<std::string, size_t> declared_;
  std::map<std::string, size_t> indices_;  ///< Of the current statement.
};

/// The stride along an extent of 1 means nothing, and frameworks disagree on it.
dsl::Strides plain_strides(const dsl::TensorView& view) {
  dsl::Strides strides = dsl::row_major_strides(view.shape);
  for (size_t d = 0; d < view.strides.size(); ++d)
    strides[d] = view.shape[d] > 1 ? view.strides[d] : strides[d];
  return strides;
}

ptrdiff_t contiguous_dimension(const dsl::Strides& strides) {
  return std::find(strides.rbegin(), strides.rend(), 1) - strides.rbegin();
}

double magnitude_of(int64_t extent) {
  return std::log2(std::max(std::abs(static_cast<double>(extent)), 0.5));
}

}  // namespace

std::string digest_of(const dsl::Module& module, const Definition& definition) {
  Digests known;
  return Normaliser::digest(module, definition, known);
}

Key key_of(std::string program, const dsl::Graph& graph, const dsl::Signature& signature,
           const std::vector<dsl::Request>& requests,
           const std::vector<std::optional<dsl::TensorView>>& views, bool is_strict,
           const runtime::Device::Properties& device) {
  Key key = {
      .program = std::move(program),
      .is_strict = is_strict,
      .model = device.model,
      .architecture = device.ordinal < 0 ? 8 * device.toolchain.vector_bytes : device.target.architecture};
  std::vector<std::string> types;
  for (const std::optional<dsl::TensorView>& view : views) {
    types.emplace_back(view ? dsl::name_of(view->type) : "-");
    key.shapes.push_back(view ? view->shape : dsl::Shape{});
    key.strides.push_back(view ? plain_strides(*view) : dsl::Strides{});
  }
  for (size_t o = 0; o < requests.size(); ++o) {
    if (requests[o] == dsl::Request::add) types[dsl::output_slot(graph, o)].insert(0, "+");
  }
  for (const int position : graph.fixed_parameters) {
    const dsl::Scalar value = signature.parameters[position].value.value_or(int64_t{0});
    key.shapes[position] = {std::visit([](auto number) { return static_cast<int64_t>(number); }, value)};
  }
  key.types = dsl::join(types, ",");
  return key;
}

double distance_between(const Key& left, const Key& right) {
  constexpr double kFar = 4;
  const auto have_one_rank = [](const auto& one, const auto& other) { return one.size() == other.size(); };
  if (left.program != right.program || left.types != right.types ||
      !std::ranges::equal(left.shapes, right.shapes, have_one_rank) ||
      !std::ranges::equal(left.strides, right.strides, have_one_rank)) {
    return std::numeric_limits<double>::infinity();
  }
  // A size shows in several tensors, so only the most changed one counts.
  double distance = 0;
  for (size_t slot = 0; slot < left.shapes.size(); ++slot) {
    double change = 0;
    for (size_t d = 0; d < left.shapes[slot].size(); ++d) {
      change += std::abs(magnitude_of(left.shapes[slot][d]) - magnitude_of(right.shapes[slot][d]));
    }
    distance = std::max(distance, change);
  }
  if (!std::ranges::equal(left.strides, right.strides, {}, contiguous_dimension, contiguous_dimension))
    distance += kFar;
  if (left.architecture != right.architecture || left.is_strict != right.is_strict) distance += kFar;
  return distance + (left.model != right.model ? 0.5 : 0);
}

}  // namespace tc::autotune
