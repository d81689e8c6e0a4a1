#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kernel/ir.h"
#include "plan/plan.h"

namespace tc::kernel {

/// The work of some stages: a run of blocks that has a launch to itself or shares one, or a library call.
struct Part {
  struct Parameter {
    TensorId tensor = 0;
    bool is_written = false;       ///< A written tensor may be read too.
    std::optional<TensorMap> map;  ///< The kernel takes this in place of the address.
  };

  ir::Function body;
  std::optional<Action> library_call;  ///< In place of a body.
  /// In place of a body, for the `cpu` device. It takes the fault record last.
  std::optional<Kernel> host_kernel;
  std::vector<Parameter> parameters;
  /// What the host works out for a body or a host kernel, which takes them after `parameters`. A body's
  /// `blocks` are among them if they vary.
  Extents sizes;

  Extent blocks = 1;
  Extent rounds = 1;  ///< As in `Launch`.
  int threads = 1;
  int resident_blocks = 0;  ///< If not 0, registers are capped so that this many blocks fit a multiprocessor.
  bool may_reverse = false;     ///< Its blocks go through memory in order, and none waits for another.
  bool repeats_points = false;  ///< A block may compute what another stores, as in a halo.
  bool is_reversed = false;     ///< The last block runs first.
  bool is_short = false;        ///< Takes about as long as its launch.

  double estimate_us = 0;  ///< Set by a mapping that has a cost model of its own.
  std::string description;
  std::vector<std::string> scopes;

  [[nodiscard]] bool reports() const {
    return host_kernel || calls(body, &PrimitiveInfo::takes_fault_record);
  }
  /// Whether its threads meet at barriers or shuffles.
  [[nodiscard]] bool is_cooperative() const {
    return calls(body, [](const PrimitiveInfo& info) { return info.meeting != Meeting::none; });
  }
};

}  // namespace tc::kernel
