#include "plan/prelude/prelude.h"

#include <fmt/core.h>

#include "dsl/op_table.h"

namespace tc::plan {
namespace {

constexpr const char* kHeaders =
#include "values.cuh.inc"
//
#include "memory.cuh.inc"
//
#include "float_math.cuh.inc"
//
#include "double_math.cuh.inc"
//
#include "barriers.cuh.inc"
//
#include "tensor_cores.cuh.inc"
//
#include "warpgroups.cuh.inc"
    ;

/// `tc_NAME` as a call of CUDA's function. A template, so that the compiler skips it unless it is used.
std::string forward_to_cuda(const dsl::OpInfo& function) {
  std::string parameters;
  std::string arguments;
  for (size_t k = 0; k < function.operands.size(); ++k) {
    const char* comma = k == 0 ? "" : ", ";
    parameters += fmt::format("{}{} x{}", comma, function.operands[k].type ? "int" : "T", k);
    arguments += fmt::format("{}x{}", comma, k);
  }
  if (function.result == dsl::Type::boolean) {
    return fmt::format("template <class T> TC_INLINE bool tc_{0}(T x0) {{ return {0}(x0); }}\n",
                       function.name);
  }
  return fmt::format(
      "template <class T> TC_INLINE T tc_{0}({1}) {{\n"
      "  if constexpr (sizeof(T) == 4) return {0}f({2}); else return {0}({2});\n}}\n",
      function.name, parameters, arguments);
}

}  // namespace

std::string device_prelude() {
  std::string text = "#define TC_INLINE static __device__ __forceinline__\n";
  for (const dsl::OpInfo& function : dsl::all_ops()) {
    if (function.has(dsl::trait::kFromCuda)) text += forward_to_cuda(function);
  }
  return text + kHeaders;
}

}  // namespace tc::plan
