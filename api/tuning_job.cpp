#include "api/tuning_job.h"

#include <algorithm>

#include "api/device.h"
#include "autotune/tuner.h"

#include "runtime/call.h"
#include "schedule/phases.h"

namespace tc::api {
namespace {

using Role = autotune::SlotData::Role;

autotune::Key key_of(const Definition& definition, const Problem& problem) {
  return autotune::key_of(autotune::digest_of(definition.module(), definition.syntax()), problem.graph,
                          problem.signature, problem.requests, problem.views, problem.is_strict,
                          backend_of(problem.device).properties());
}

/// `problem` must outlive the result.
autotune::Lowering lowering_of(const Problem& problem, plan::Target target) {
  target.is_strict = problem.is_strict;
  return [&problem, target,
          phases = polyhedral::build_phases(problem.graph, problem.requests)](const Options& options) {
    plan::Plan plan = schedule::lower(phases, problem.layouts, target, options);
    runtime::check_limits(plan, target);
    return plan;
  };
}

Role role_of(const Problem& problem, int slot) {
  if (!problem.views[slot]) return Role::unused;
  const int output = slot - dsl::output_slot(problem.graph, 0);
  if (output < 0) return problem.layouts[slot].is_by_value ? Role::value : Role::input;
  const dsl::Request request = problem.requests[output];
  const bool is_read = request == dsl::Request::add ||
                       (request == dsl::Request::update && problem.graph.outputs[output].start);
  return is_read ? Role::sum : Role::output;
}

std::vector<autotune::Argument> arguments_of(const Problem& problem, const Binding& binding) {
  std::vector<autotune::Argument> arguments;
  for (int slot = 0; slot < dsl::slot_count(problem.graph); ++slot) {
    arguments.push_back({role_of(problem, slot), in_parts(problem.views[slot].value_or(dsl::TensorView{})),
                         problem.layouts[slot].alignment_bytes});
    arguments.back().view.data = binding.slots[slot];
  }
  return arguments;
}

Type precision_of(const Problem& problem) {
  Type least = Type::float64;
  const auto meet = [&](Type type) {
    if (is_floating(type) && size_in_bytes(type) < size_in_bytes(least)) least = type;
  };
  for (const dsl::TensorInfo& tensor : problem.graph.tensors) meet(tensor.type);
  for (const dsl::Output& output : problem.graph.outputs) meet(output.type);
  return least;
}

}  // namespace

std::optional<autotune::Match> cache_match(const Definition& definition, const Problem& problem,
                                           const std::string& path, const plan::Target& target) {
  if (path.empty()) return std::nullopt;
  const autotune::Key key = key_of(definition, problem);
  std::vector<autotune::Entry> entries = autotune::Cache(path).find(key.program);
  if (entries.empty()) return std::nullopt;
  return autotune::best_match(std::move(entries), key, lowering_of(problem, target));
}

std::optional<Options> cached_options(const Definition& definition, const Problem& problem,
                                      const std::string& path) {
  if (path.empty()) return std::nullopt;
  const auto match = cache_match(definition, problem, path, backend_of(problem.device).properties().target);
  return match && match->plan ? std::optional(autotune::options_of(*match->plan)) : std::nullopt;
}

TuneResult tune(const Definition& definition, const Specialization& specialization, const Call& call,
                const TuneSettings& settings, const std::string& path) {
  const Problem& problem = specialization.problem();
  if (problem.device == Device::reference())
    throw ArgumentError("the reference device has no kernels to tune");
  // The workers have outputs of their own.
  std::byte never_written{};
  const Binding binding = specialization.bind(call, std::vector<void*>(call.outputs.size(), &never_written));
  runtime::Device& device = backend_of(problem.device);
  device.synchronize(call.stream);
  return autotune::tune({.lower = lowering_of(problem, device.properties().target),
                         .device = &device,
                         .arguments = arguments_of(problem, binding),
                         .precision = precision_of(problem),
                         .key = key_of(definition, problem),
                         .name = definition.syntax().name.text,
                         .cache = path.empty() ? std::nullopt : std::optional(autotune::Cache(path))},
                        settings);
}

}  // namespace tc::api
