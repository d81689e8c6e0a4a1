#pragma once

#include <set>
#include <string>
#include <string_view>

#include "schedule/assembly/account.h"
#include "transform/context.h"

namespace tc::schedule {

/// Collects the flow as text after chosen passes of `lower`, and what the plan costs.
struct Trace {
  std::set<std::string, std::less<>> passes;
  /// If `lower` throws, this still holds all that came before.
  std::string text;
  Account account;

  /// `section` says which part of the call `context` holds, and is empty if it holds all.
  void record(std::string_view pass, std::string_view section, const transform::Context& context);
};

}  // namespace tc::schedule
