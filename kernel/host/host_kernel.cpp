#include "kernel/host/host_kernel.h"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <string>

#include "kernel/host/host_printer.h"
#include "kernel/host/invariants.h"
#include "kernel/kernel.h"

namespace tc::kernel {
namespace {

/// Adds the sizes of `part` to `whole`, which has all its parameters, and gives the text that hands them on.
std::string pass_sizes(const Part& part, Part& whole) {
  std::string text;
  for (const Extent& size : part.sizes) {
    const auto position = std::ranges::find(whole.sizes, size) - whole.sizes.begin();
    if (position == std::ssize(whole.sizes)) whole.sizes.push_back(size);
    text += fmt::format(", ({})*(const long long*)parameters[{}]", size_type(size),
                        std::ssize(whole.parameters) + position);
  }
  return text;
}

}  // namespace

Part write_host_kernel(const Flow& flow, const std::vector<Part>& parts, const Workspace& workspace,
                       const std::set<TensorId>& streamed, int64_t vector_bytes) {
  Part whole;
  std::vector<std::string> functions;
  std::vector<std::string> arguments;
  for (const Part& part : parts) {
    std::string& function = functions.emplace_back("(int block, bool (*is_abandoned)(), tc_fault* fault");
    std::string& passed = arguments.emplace_back();
    std::set<int> own_streamed;
    for (size_t k = 0; k < part.parameters.size(); ++k) {
      const Part::Parameter& parameter = part.parameters[k];
      const std::string type = parameter_type(flow, parameter);
      if (streamed.contains(parameter.tensor)) own_streamed.insert(static_cast<int>(k));
      function += fmt::format(", {} p{}", type, k);
      if (workspace.offset_bytes.contains(parameter.tensor)) {
        passed += fmt::format(", ({})(workspace + {})", type, workspace.offset_bytes.at(parameter.tensor));
        continue;
      }
      const auto position = std::ranges::find(whole.parameters, parameter.tensor, &Part::Parameter::tensor) -
                            whole.parameters.begin();
      if (position == std::ssize(whole.parameters)) whole.parameters.push_back(parameter);
      whole.parameters[position].is_written |= parameter.is_written;
      passed += fmt::format(", *({} const*)parameters[{}]", type, position);
    }
    for (size_t k = 0; k < part.sizes.size(); ++k)
      function += fmt::format(", {} n{}", size_type(part.sizes[k]), k);
    const ir::Function body = hoist_loop_invariants(part.body, part.threads);
    function += ") {\n" + print_for_host(body, part.threads, vector_bytes, own_streamed) + "}\n";
  }
  for (size_t k = 0; k < parts.size(); ++k) arguments[k] += pass_sizes(parts[k], whole);
  const auto text_for = [&](const std::string& name) {
    std::string text;
    std::string calls;
    for (size_t k = 0; k < parts.size(); ++k) {
      // GCC 12 drops a call whose only stores are in assembly, unless it is kept from looking into it.
      text += fmt::format("static __attribute__((noinline, noipa)) void {}_{}{}", name, k, functions[k]);
      calls += fmt::format("  {}_{}(block, is_abandoned, fault{});\n", name, k, arguments[k]);
    }
    return fmt::format(
        "{}extern \"C\" __attribute__((visibility(\"default\")))\n"
        "void {}_entry(void** parameters, char* workspace, int block, bool (*is_abandoned)()) {{\n"
        "  tc_fault* const fault = *(tc_fault**)parameters[{}];\n{}}}\n",
        text, name, whole.parameters.size() + whole.sizes.size(), calls);
  };
  const std::string name = fmt::format(
      "kernel_{:016x}", std::hash<std::string>{}(fmt::format("{} {}", workspace.bytes, text_for(""))));
  whole.host_kernel = {name, text_for(name), 1, workspace.bytes};
  return whole;
}

}  // namespace tc::kernel
