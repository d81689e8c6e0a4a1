// Any text is either refused at a place, or parsed, typed and given its ranges.
#include <cstdlib>

#include "dsl/check.h"
#include "dsl/syntax.h"
#include "kernels_library/library.h"
#include "parser/parser.h"
#include "polyhedral/ranges/elaborate.h"
#include "tc/error.h"

namespace tc {
namespace {

/// A size's value follows from its name, so that the arguments agree. Some are 0 or 1.
dsl::ArgumentType argument_for(const dsl::syntax::Declaration& parameter) {
  if (dsl::is_scalar(parameter)) return {.value = int64_t{parameter.name.text.back() % 4}};
  dsl::ArgumentType argument{dsl::declared_type(parameter).value_or(dsl::Type::float32)};
  for (const dsl::syntax::Term& size : *parameter.sizes) {
    const std::string& name = size.name.empty() ? parameter.name.text : size.name;
    argument.shape.push_back(size.form == dsl::syntax::Form::number ? std::get<int64_t>(size.value)
                                                                    : name.back() % 10);
  }
  return argument;
}

void compile(std::string text) try {
  const auto module = parser::parse(std::move(text), "input", kernels_library::module());
  dsl::check(*module);
  const dsl::syntax::Definition& last = module->definitions.back();
  dsl::Signature signature;
  for (const dsl::syntax::Declaration& parameter : last.parameters)
    signature.parameters.push_back(argument_for(parameter));
  if (polyhedral::elaborate(*module, last.name.text, signature).outputs.size() != last.outputs.size())
    std::abort();
} catch (const ProgramError& error) {
  const std::string_view message = error.what();
  if (!message.starts_with("input:") && !message.starts_with("library/")) throw;
} catch (const ArgumentError&) {
  return;
}

}  // namespace
}  // namespace tc

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  tc::compile({data, size});
  return 0;
}
