#pragma once

#include <optional>
#include <string>
#include <vector>

#include "plan/plan.h"

namespace tc::tcc {

[[nodiscard]] std::string schedule_json(const plan::Plan& plan);

/// What `bench` found under one set of options.
struct Timing {
  std::string options;
  std::string error;  ///< Why there is no time; empty if there is one.
  const plan::Plan* plan = nullptr;
  double us = 0;
  double compile_ms = 0;
  std::vector<double> step_us;
  /// The largest difference from the first set's outputs, relative to their largest finite value.
  std::optional<double> difference;
};

[[nodiscard]] std::string timing_text(const Timing& timing);
[[nodiscard]] std::string timing_json(const Timing& timing, const std::string& device);

}  // namespace tc::tcc
