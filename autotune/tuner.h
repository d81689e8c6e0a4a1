#pragma once

#include <optional>

#include "autotune/cache.h"
#include "autotune/laboratory.h"
#include "autotune/lookup.h"
#include "tc/tuning.h"

namespace tc::autotune {

/// One call to tune.
struct Job {
  Lowering lower;
  runtime::Device* device = nullptr;
  std::vector<Argument> arguments;  ///< Per slot. They are only read.
  /// The least precise floating type that the call computes in, which sets how far two right results may
  /// differ.
  dsl::Type precision = dsl::Type::float32;
  Key key;
  std::string name;
  std::optional<Cache> cache;  ///< Gives starting points, and gets each improvement as it is found.
};

/// Throws `ArgumentError` for settings out of range or a cache that cannot be written, and whatever the
/// default mapping would throw when called.
[[nodiscard]] TuneResult tune(const Job& job, const TuneSettings& settings);

}  // namespace tc::autotune
