#include "polyhedral/products/library_step.h"

#include <algorithm>

namespace tc::polyhedral::products {

bool picks_library(Context& context, TensorId tensor, const std::string& knob, double library_us,
                   double generated_us, bool may_suggest) {
  constexpr double kLargestMisjudgement = 2.5;
  constexpr double kSmallMicroseconds = 25;
  if (library_us > kLargestMisjudgement * generated_us + kSmallMicroseconds) return false;
  return context.pick_flag(tensor, knob,
                           may_suggest && context.target.libraries != nullptr && library_us < generated_us);
}

Part library_part(Context& context, Action call, int64_t workspace_bytes,
                  std::vector<Part::Parameter> parameters, std::string description) {
  if (workspace_bytes > 0) {
    const TensorId served =
        std::find_if(parameters.rbegin(), parameters.rend(), std::mem_fn(&Part::Parameter::is_written))
            ->tensor;
    parameters.push_back(
        {context.derive_temporary(served, "workspace", Type::uint8, {workspace_bytes}), true});
  }
  return {.library_call = std::move(call),
          .parameters = std::move(parameters),
          .description = std::move(description)};
}

}  // namespace tc::polyhedral::products
