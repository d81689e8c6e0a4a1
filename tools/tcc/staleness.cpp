#include "tools/tcc/staleness.h"

#include <algorithm>

#include "api/device.h"
#include "api/tuning_job.h"
#include "tools/tcc/values.h"

namespace tc::tcc {
namespace {

using autotune::Key;

std::optional<Device> device_of_model(const std::string& model) {
  const auto is_model = [&](Device device) { return api::backend_of(device).properties().model == model; };
  for (const Device host : {Device::emulator(), Device::cpu()}) {
    if (is_model(host)) return host;
  }
  for (int index = 0; index < cuda_device_count(); ++index) {
    if (is_model(Device::cuda(index))) return Device::cuda(index);
  }
  return std::nullopt;
}

/// The call that `key` stands for, without data. Throws `ArgumentError` or `ProgramError` if there is none.
api::Problem problem_of(const api::Definition& definition, const Key& key) {
  const auto& parameters = definition.syntax().parameters;
  const size_t output_count = definition.syntax().outputs.size();
  const std::vector<std::string> types = split(key.types, ',');
  const size_t slot_count = parameters.size() + 2 * output_count;
  if (types.size() != slot_count || key.shapes.size() != slot_count || key.strides.size() != slot_count)
    throw ArgumentError("its slots are not those of the definition");

  const auto type_in = [&](size_t slot) {
    for (const Type type : dsl::all_types()) {
      if (types[slot].substr(types[slot].starts_with('+') ? 1 : 0) == dsl::name_of(type)) return type;
    }
    throw ArgumentError("it names an unknown type");
  };
  std::vector<Tensor> tensors(slot_count);
  const auto tensor_in = [&](size_t slot) -> const Tensor& {
    return tensors[slot] =
               Tensor({nullptr, type_in(slot), key.shapes[slot], key.strides[slot]}, Device::cpu());
  };
  std::vector<Argument> inputs;
  for (size_t p = 0; p < parameters.size(); ++p) {
    const bool is_fixed = dsl::is_scalar(parameters[p]) && !key.shapes[p].empty();
    inputs.push_back(is_fixed ? Argument(key.shapes[p].front()) : Argument(tensor_in(p)));
  }
  std::vector<Output> outputs;
  for (size_t start = parameters.size(); start < parameters.size() + output_count; ++start) {
    const size_t slot = start + output_count;
    const Output output = types[slot] == "-"             ? Output::skip()
                          : types[slot].starts_with('+') ? Output::add_to(tensor_in(slot))
                                                         : Output::overwrite(tensor_in(slot));
    outputs.push_back(types[start] == "-" ? output : output.starting_from(tensor_in(start)));
  }
  return api::pose(definition.module(), definition.syntax(), {.strict = key.is_strict}, {inputs, outputs});
}

}  // namespace

std::optional<std::string> staleness_of(const autotune::Entry& entry, const std::string& path,
                                        const std::optional<Program>& program) {
  if (std::optional<std::string> reason = obsolescence_of(entry); reason || !program) return reason;
  const std::optional<Device> device = device_of_model(entry.key.model);
  if (!device) return std::nullopt;
  for (const std::string& name : program->names()) {
    const api::Definition& definition = (*program)[name].definition();
    if (autotune::digest_of(definition.module(), definition.syntax()) != entry.key.program) continue;
    api::Problem problem;
    try {
      problem = problem_of(definition, entry.key);
    } catch (const Error& error) {
      return std::string("no call has its key: ") + error.what();
    }
    problem.device = *device;
    const auto match =
        api::cache_match(definition, problem, path, api::backend_of(*device).properties().target);
    if (match && match->is_own && !match->plan) return match->objection;
  }
  return std::nullopt;
}

}  // namespace tc::tcc
