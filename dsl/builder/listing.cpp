#include "dsl/builder/listing.h"

#include <fmt/core.h>

#include <string>
#include <vector>

#include "dsl/builder/term_writer.h"
#include "dsl/typed.h"

namespace tc::build {
namespace {

namespace syntax = dsl::syntax;

/// What `write_one` makes of each item, with commas between.
template <class Item, class WriteOne>
auto separated(TermWriter& writer, const std::vector<Item>& items, const WriteOne& write_one) {
  std::vector<decltype(write_one(items.front()))> results;
  for (const Item& item : items) {
    writer.write(results.empty() ? "" : ", ");
    results.push_back(write_one(item));
  }
  return results;
}

syntax::Declaration write_declaration(TermWriter& writer, const Parts::Declaration& given,
                                      bool is_parameter) {
  const size_t begin = writer.position();
  syntax::Declaration declaration;
  if (given.type) {
    declaration.type = writer.name(given.type->name);
    if (is_parameter && given.sizes->empty()) {
      declaration.sizes.emplace();
    } else if (given.sizes) {
      declaration.sizes = writer.bracketed(*given.sizes);
    }
    writer.write(" ");
  }
  declaration.name = writer.name(given.tensor.node().name);
  declaration.span = writer.span_from(begin);
  if (given.default_value) {
    writer.write(" = ");
    const Expression number = std::visit([](auto value) { return Expression(value); }, *given.default_value);
    declaration.default_value =
        syntax::Term{.span = writer.value(number).span, .value = *given.default_value};
  }
  return declaration;
}

syntax::Definition write_header(TermWriter& writer, const Parts& parts) {
  writer.write("def ");
  syntax::Definition definition{writer.name(parts.name)};
  if (!parts.type_variables.empty()) {
    writer.write("<");
    definition.type_variables =
        separated(writer, parts.type_variables, [&](const auto& one) { return writer.name(one); });
    writer.write(">");
  }
  writer.write("(");
  definition.parameters = separated(writer, parts.parameters,
                                    [&](const auto& one) { return write_declaration(writer, one, true); });
  writer.write(") -> (");
  definition.outputs = separated(writer, parts.outputs,
                                 [&](const auto& one) { return write_declaration(writer, one, false); });
  writer.write(parts.conditions.empty() ? ")" : ") where ");
  definition.conditions =
      separated(writer, parts.conditions, [&](const auto& one) { return writer.value(one); });
  definition.header = writer.span_from(0);
  if (parts.outputs.empty()) writer.refuse(definition.name.span, "a definition needs an output");
  return definition;
}

syntax::Statement write_statement(TermWriter& writer, const Parts::Statement& given) {
  const size_t begin = writer.position();
  if (!given.is_call) writer.start_naming(given);
  syntax::Statement statement{.reduction = given.reduction, .restarts = given.restarts};
  statement.targets = separated(writer, given.targets, [&](const Expression& one) {
    const Node& node = one.node();
    statement.is_padded =
        node.kind == Node::Kind::function && node.name == dsl::typed::kPad && node.operands.size() == 1;
    if (!statement.is_padded) return writer.reference(one, "a target");
    writer.write("pad");
    return writer.bracketed(node.operands, true).front();
  });
  writer.write(fmt::format(" {}{} ", dsl::assignment_spelling(given.reduction), given.restarts ? "!" : ""));
  statement.value = writer.value(given.value);
  statement.span = writer.span_from(begin);
  statement.clauses = writer.where(given.clauses);
  if (given.targets.empty()) writer.refuse(statement.span, "a call needs a result");
  return statement;
}

void write_body(TermWriter& writer, const Parts& parts, syntax::Definition& definition) {
  std::vector<size_t> ends;  // Of the loops that are open.
  const auto start_line = [&] { writer.write("\n" + std::string(4 * (ends.size() + 1), ' ')); };
  for (;;) {
    const size_t position = definition.statements.size();
    if (!ends.empty() && ends.back() == position) {
      ends.pop_back();
      start_line();
      writer.write("}");
    } else if (definition.loops.size() < parts.loops.size() &&
               parts.loops[definition.loops.size()].first == position) {
      const Parts::Loop& loop = parts.loops[definition.loops.size()];
      start_line();
      writer.write("for ");
      definition.loops.push_back({writer.clause(loop.range), loop.first, loop.end});
      writer.write(" {");
      ends.push_back(loop.end);
      if (ends.size() > dsl::kMaxLoopDepth)
        writer.refuse(definition.loops.back().range.name.span,
                      fmt::format("loops pass the limit of {} deep", dsl::kMaxLoopDepth));
    } else if (position < parts.statements.size()) {
      start_line();
      definition.statements.push_back(write_statement(writer, parts.statements[position]));
    } else {
      return;
    }
  }
}

}  // namespace

Listing list(const Parts& parts) {
  // Spans point to the source, so it exists before its text does.
  Listing listing{std::make_unique<dsl::Source>("", "")};
  TermWriter writer(parts, listing);
  listing.definition = write_header(writer, parts);
  writer.write(" {");
  write_body(writer, parts, listing.definition);
  writer.write("\n}");
  listing.definition.span = writer.span_from(0);
  *listing.source = dsl::Source(writer.take_text(),
                                dsl::is_name(parts.name) ? fmt::format("<built {}>", parts.name) : "<built>");
  return listing;
}

}  // namespace tc::build
