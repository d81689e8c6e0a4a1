#include "api/explanation.h"

#include <fmt/core.h>

#include <charconv>
#include <variant>

#include "dsl/diagnostics.h"
#include "dsl/text.h"
#include "tc/error.h"

namespace tc::api {
namespace {

std::string launch_text(const plan::Plan& plan, const plan::Step& step) {
  const auto* launch = std::get_if<plan::Launch>(&step.action);
  if (launch == nullptr) return "";
  const plan::Kernel& kernel = plan.kernels[launch->kernel];
  return fmt::format("     {}: {} of {} threads, {} bytes of shared memory\n", kernel.name,
                     dsl::count_of(launch->blocks, "block"), kernel.threads, kernel.shared_bytes);
}

std::string decision_text(const plan::Decision& decision) {
  const std::string instead =
      decision.value == decision.suggested ? "" : fmt::format(", by default {}", decision.suggested);
  return fmt::format("  {}={}  (of {}{})\n", decision.name, decision.value,
                     dsl::join(decision.candidates, " "), instead);
}

}  // namespace

plan::Target card_named(std::string_view name) {
  constexpr std::string_view kPrefix = "sm_";
  int number = 0;
  const char* end = name.data() + name.size();
  if (!name.starts_with(kPrefix) || std::from_chars(name.data() + kPrefix.size(), end, number).ptr != end ||
      number <= 0)
    throw ArgumentError(fmt::format("an architecture has a name like sm_90, not `{}`", name));
  return plan::typical_target(number);
}

std::string schedule_text(const plan::Plan& plan) {
  std::string text = fmt::format("{}, {} bytes of temporaries\n", dsl::count_of(plan.steps.size(), "step"),
                                 plan.temporary_bytes);
  for (const plan::ChunkLoop& loop : plan.chunk_loops) {
    text += fmt::format("steps {} to {} go from {} to {} in chunks of {}\n", loop.first_step + 1,
                        loop.first_step + loop.step_count, loop.first, loop.extent, loop.size);
  }
  for (size_t s = 0; s < plan.steps.size(); ++s) {
    text += fmt::format("{:3}. {}\n{}", s + 1, plan.steps[s].description, launch_text(plan, plan.steps[s]));
  }
  if (!plan.notes.empty()) text += "notes:\n  " + dsl::join(plan.notes, "\n  ") + "\n";
  if (!plan.decisions.empty())
    text += "decisions, for --option:\n" + dsl::join(plan.decisions, "", decision_text);
  return text;
}

}  // namespace tc::api
