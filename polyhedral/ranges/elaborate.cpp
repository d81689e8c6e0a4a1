#include "polyhedral/ranges/elaborate.h"

#include <fmt/core.h>

#include "dsl/arguments.h"
#include "dsl/chain_rule.h"
#include "dsl/derived.h"
#include "dsl/diagnostics.h"
#include "dsl/typer.h"
#include "polyhedral/ranges/frame.h"
#include "polyhedral/ranges/starts.h"

namespace tc::polyhedral {
namespace {

std::vector<dsl::ParameterType> checked_parameter_types(const dsl::syntax::Definition& definition,
                                                        const std::vector<dsl::ArgumentType>& arguments) {
  if (arguments.size() != definition.parameters.size()) {
    throw ArgumentError(fmt::format("`{}` takes {}, but is given {}", definition.name.text,
                                    dsl::count_of(definition.parameters.size(), "argument"),
                                    arguments.size()));
  }
  std::vector<dsl::TypeHint> hints;
  for (const dsl::ArgumentType& argument : arguments) {
    const bool is_whole = argument.value && std::holds_alternative<int64_t>(*argument.value);
    hints.push_back(argument.type ? dsl::TypeHint{{*argument.type, false}, true, argument.shape.size()}
                                  : dsl::TypeHint{{is_whole ? dsl::Type::int64 : dsl::Type::float64}});
  }
  std::vector<dsl::ParameterType> types = parameter_types(definition, hints);
  if (const auto mismatch = find_mismatch(definition, types, arguments))
    throw ArgumentError(mismatch->message);
  return types;
}

void fill(Elaboration& elaboration, const dsl::Module& module, std::string_view definition,
          const dsl::Signature& signature) {
  dsl::Typer typer;
  const auto derived = dsl::is_derived(definition) ? derive(typer, module, definition) : nullptr;
  const dsl::syntax::Definition* source = derived ? derived.get() : module.find(definition);
  if (source == nullptr) throw ArgumentError(fmt::format("there is no definition `{}`", definition));
  const dsl::typed::Definition& typed =
      typer.type({&module, source}, checked_parameter_types(*source, signature.parameters));

  dsl::Graph& graph = elaboration.graph;
  graph.name = definition;
  Frame frame{typed,
              {elaboration, std::vector<Bindings::Binding>(typed.tensors.size())},
              nullptr,
              signature.starts,
              signature.buffers};
  for (dsl::TensorId id = 0; id < std::ssize(signature.parameters); ++id) {
    const dsl::typed::Tensor& parameter = typed.tensors[id];
    graph.tensors.push_back({parameter.name.text, parameter.type,
                             parameter.rank == 0 ? dsl::Extents{} : signature.parameters[id].shape});
    frame.bindings[id].tensor = id;
    if (!is_complex(parameter.type) || signature.parameters[id].type) continue;
    // A number is real, whatever it is passed as.
    const dsl::Type part = graph.tensors[id].type = part_type(parameter.type);
    frame.bindings[id].value =
        make_apply(dsl::Op::complex, parameter.type, {make_read(id, part, {}), make_constant(part, 0.0)});
  }
  for (dsl::TensorId id = 0; id < std::ssize(signature.parameters); ++id)
    graph.parameters.push_back(elaboration.parts.of(id));
  graph.statements = statements_of(frame, elaboration);
  for (const dsl::TensorId output : typed.outputs) {
    const dsl::typed::Tensor& tensor = typed.tensors[output];
    graph.outputs.push_back({.name = tensor.name.text,
                             .tensor = elaboration.parts.of(frame.bindings[output].tensor),
                             .type = part_type(tensor.type),
                             .is_complex = is_complex(tensor.type)});
  }
  add_starts(frame, elaboration, graph.statements);
  for (dsl::Statement& statement : graph.statements) {
    statement.value = elaboration.scalars.with_fixed_values(statement.value);
    for (dsl::Expr* part : {&statement.target, &statement.value}) *part = without_slopes(*part);
  }
  graph.fixed_parameters = elaboration.scalars.fixed();
}

}  // namespace

dsl::Graph elaborate(const dsl::Module& module, std::string_view definition, const dsl::Signature& signature,
                     Need need) {
  Elaboration elaboration(signature);
  elaboration.need = need;
  fill(elaboration, module, definition, signature);
  const std::vector<dsl::Type>& types = elaboration.saved_types;
  std::vector<dsl::Output>& outputs = elaboration.graph.outputs;
  for (size_t k = 0; k < types.size(); ++k) outputs[outputs.size() - types.size() + k].type = types[k];
  return std::move(elaboration.graph);
}

Saving saving_of(const dsl::Module& module, std::string_view forward, const dsl::Signature& signature) {
  Elaboration elaboration(signature);
  elaboration.saving.emplace();
  fill(elaboration, module, forward, signature);
  return *elaboration.saving;
}

}  // namespace tc::polyhedral
