#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "plan/options.h"
#include "plan/plan.h"
#include "plan/target.h"
#include "schedule/groups/terms.h"

namespace tc::transform {
struct CopiedSums;  // transform/memory/memory.h
}  // namespace tc::transform

namespace tc::schedule {

struct Trace;  // schedule/trace.h

struct PassName {
  std::string_view name;
  std::string_view effect;  ///< For people.
};

/// The passes of `lower`, in their order.
[[nodiscard]] std::vector<PassName> pass_names();

/// Fuses, maps and writes the kernels of `flow`. `layouts` has an entry per slot. The same arguments give the
/// same plan in every process. Thread-safe. Throws `Refusal` only if `options` is not empty.
[[nodiscard]] Plan lower(Flow flow, std::span<const Layout> layouts, const Target& target,
                         const Options& options, Trace* trace = nullptr,
                         transform::CopiedSums* copied = nullptr);

}  // namespace tc::schedule
