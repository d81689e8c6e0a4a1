#include "api/problem.h"

#include <algorithm>
#include <bit>

#include "api/device.h"
#include "api/dlpack.h"
#include "api/overlap.h"
#include "dsl/diagnostics.h"
#include "dsl/evaluate.h"
#include "dsl/text.h"
#include "kernels_library/library.h"
#include "polyhedral/ranges/elaborate.h"
#include "runtime/compilers/kernel_cache.h"
#include "runtime/tensor.h"
#include "schedule/phases.h"

namespace tc::api {
namespace {

using dsl::syntax::Declaration;
using Syntax = dsl::syntax::Definition;

void check_count(const Syntax& definition, const std::vector<Declaration>& declared, size_t given,
                 std::string_view noun) {
  if (given == declared.size()) return;
  const std::string names = dsl::join(declared, ", ", [](const Declaration& one) { return one.name.text; });
  throw ArgumentError(fmt::format("`{}` takes {} ({}), not {}", definition.name.text,
                                  dsl::count_of(declared.size(), noun), names, given));
}

const std::string& slot_name(const Syntax& definition, size_t slot) {
  const size_t count = definition.parameters.size();
  if (slot < count) return definition.parameters[slot].name.text;
  return definition.outputs[(slot - count) % definition.outputs.size()].name.text;
}

/// A scalar that the host holds travels with the launch, whatever the device.
bool is_by_value(const Syntax& definition, const Call& call, size_t slot) {
  if (slot >= call.inputs.size()) return false;
  const DLTensor* tensor = call.tensor_in(slot);
  return tensor == nullptr ||
         (dsl::is_scalar(definition.parameters[slot]) && tensor->dtype.code != kDLComplex &&
          !device_of(*tensor, slot_name(definition, slot)).is_cuda());
}

Device device_for(const Syntax& definition, std::optional<Device> device, const Call& call) {
  std::string reason = "the call runs";
  for (size_t slot = 0; slot < call.slot_count(); ++slot) {
    const DLTensor* tensor = call.tensor_in(slot);
    if (tensor == nullptr || is_by_value(definition, call, slot)) continue;
    const std::string& name = slot_name(definition, slot);
    const Device own = device_of(*tensor, name);
    if (!device) {
      device = own;
      reason = fmt::format("`{}` is", name);
    } else if (own != device->memory()) {
      throw ArgumentError(
          fmt::format("`{}` is on {}, but {} on {}", name, own.name(), reason, device->name()));
    }
  }
  return device.value_or(Device::cpu());
}

dsl::ArgumentType argument_type_of(const DLTensor& tensor, std::string_view name) {
  dsl::TensorView view = view_of(tensor, name);
  return {view.type, std::move(view.shape)};
}

dsl::Signature signature_of(const Syntax& definition, const Call& call) {
  dsl::Signature signature;
  for (size_t p = 0; p < call.inputs.size(); ++p) {
    const DLTensor* tensor = call.tensor_in(p);
    dsl::ArgumentType argument;
    if (tensor != nullptr) argument = argument_type_of(*tensor, slot_name(definition, p));
    // A floating tensor cannot shape the graph, so it is never worth a wait for the GPU.
    if (!argument.type || (dsl::is_scalar(definition.parameters[p]) && is_whole(*argument.type))) {
      argument.value = value_of(call.inputs[p], call.stream);
    }
    signature.parameters.push_back(std::move(argument));
  }
  for (size_t o = 0; o < call.outputs.size(); ++o) {
    const DLTensor* start = call.outputs[o].start();
    const DLTensor* buffer = start != nullptr ? start : call.outputs[o].buffer();
    std::optional<dsl::ArgumentType> given;
    if (buffer != nullptr) given = argument_type_of(*buffer, definition.outputs[o].name.text);
    signature.starts.push_back(start != nullptr ? given : std::nullopt);
    signature.buffers.push_back(given ? std::optional(given->shape) : std::nullopt);
  }
  return signature;
}

/// What the program expects in each slot that it touches, row-major.
std::vector<std::optional<dsl::TensorView>> expected_views(const Problem& problem) {
  const dsl::Graph& graph = problem.graph;
  std::vector<std::optional<dsl::TensorView>> views(dsl::slot_count(graph));
  const auto expect = [&](size_t slot, const dsl::TensorInfo& info) {
    views[slot] = {nullptr, info.type, info.shape, dsl::row_major_strides(info.shape)};
  };
  for (size_t p = 0; p < graph.parameters.size(); ++p)
    expect(p, as_passed(graph.tensors[graph.parameters[p]]));
  for (size_t o = 0; o < graph.outputs.size(); ++o) {
    const dsl::Output& output = graph.outputs[o];
    if (output.start) expect(dsl::start_slot(graph, o), as_passed(graph.tensors[*output.start]));
    if (problem.requests[o] != dsl::Request::skip)
      expect(dsl::output_slot(graph, o), as_passed(graph, output));
  }
  return views;
}

void check_buffer(const dsl::TensorView& buffer, const dsl::TensorView& expected, std::string_view name) {
  if (buffer.type != expected.type || buffer.shape != expected.shape) {
    const bool is_larger = buffer.type == expected.type &&
                           std::ranges::equal(buffer.shape, expected.shape, std::ranges::greater_equal{});
    throw ArgumentError(
        fmt::format("the buffer for `{}` is {}, but the output is {}{}", name,
                    describe(buffer.type, buffer.shape), describe(expected.type, expected.shape),
                    is_larger ? "; to write a part of it, declare the output with the buffer's shape" : ""));
  }
  if (may_overlap_itself(buffer)) {
    throw ArgumentError(fmt::format("the buffer for `{}` has strides ({}) that let its elements overlap",
                                    name, dsl::join(buffer.strides, ",")));
  }
}

/// Gives `view` the caller's strides where they matter, so that equal layouts make equal problems.
plan::Layout adopt_layout(dsl::TensorView& view, const DLTensor& tensor, std::string_view name) {
  plan::Layout layout;
  if (dsl::element_count(view.shape) == 0) return layout;
  layout.alignment_bytes = alignment_of(tensor);
  if (layout.alignment_bytes < size_in_bytes(part_type(view.type))) {
    throw ArgumentError(fmt::format("the address of `{}` is not a multiple of its elements' size", name));
  }
  for (size_t d = 0; tensor.strides != nullptr && d < view.shape.size(); ++d) {
    if (view.shape[d] > 1) view.strides[d] = tensor.strides[d];
  }
  if (!runtime::is_row_major(view)) layout.strides = in_parts(view).strides;
  return layout;
}

/// The library's text is part of the compiler's own digest.
std::string source_digest_of(const dsl::Module& module, const Syntax& definition) {
  std::string texts = definition.span.place();
  const dsl::Module* library = kernels_library::module().get();
  for (const dsl::Module* home = &module; home != nullptr && home != library; home = home->library.get()) {
    for (const auto& source : home->sources) texts += '\0' + source->place_of(0) + '\0' + source->text();
    texts += '\0';
  }
  return runtime::digest_of(texts);
}

}  // namespace

const std::string& Problem::name_of(size_t slot) const {
  const size_t count = graph.parameters.size();
  return slot < count ? graph.tensors[graph.parameters[slot]].name
                      : graph.outputs[(slot - count) % graph.outputs.size()].name;
}

Problem pose(const dsl::Module& module, const Syntax& definition, const Settings& settings,
             const Call& call) {
  check_count(definition, definition.parameters, call.inputs.size(), "argument");
  check_count(definition, definition.outputs, call.outputs.size(), "output");
  Problem problem{.device = device_for(definition, settings.device, call), .is_strict = settings.strict};
  problem.source_digest = source_digest_of(module, definition);
  problem.signature = signature_of(definition, call);
  problem.signature.is_strict = settings.strict;
  problem.graph = polyhedral::elaborate(module, definition.name.text, problem.signature);
  for (const Output& output : call.outputs) problem.requests.push_back(output.request());
  problem.views = expected_views(problem);
  problem.layouts.resize(call.slot_count());
  for (size_t slot = 0; slot < call.slot_count(); ++slot) {
    const DLTensor* tensor = call.tensor_in(slot);
    std::optional<dsl::TensorView>& view = problem.views[slot];
    const std::string& name = slot_name(definition, slot);
    if (is_by_value(definition, call, slot)) {
      problem.layouts[slot].is_by_value = true;
    } else if (tensor != nullptr && view) {
      if (slot >= call.inputs.size() + call.outputs.size()) check_buffer(view_of(*tensor, name), *view, name);
      problem.layouts[slot] = adopt_layout(*view, *tensor, name);
    }
  }
  return problem;
}

std::optional<dsl::Scalar> value_of(const Argument& argument, Stream stream) {
  const DLTensor* tensor = argument.tensor();
  if (tensor == nullptr) return argument.number();
  const dsl::TensorView view = view_of(*tensor, "a scalar");
  if (view.data == nullptr || dsl::element_count(view.shape) != 1) return std::nullopt;
  int64_t bits = 0;
  backend_of(device_of(*tensor, "a scalar")).copy_bytes(&bits, view.data, size_in_bytes(view.type), stream);
  return dsl::load_scalar(&bits, view.type);
}

int alignment_of(const DLTensor& tensor) {
  constexpr uintptr_t kWidestAccessBytes = 16;
  return 1 << std::countr_zero(reinterpret_cast<uintptr_t>(address_of(tensor)) | kWidestAccessBytes);
}

plan::Plan plan_of(const Problem& problem, plan::Target target, const Options& options,
                   schedule::Trace* trace) {
  target.is_strict = problem.is_strict;
  try {
    return schedule::lower(polyhedral::build_phases(problem.graph, problem.requests), problem.layouts, target,
                           options, trace);
  } catch (const plan::Refusal& refusal) {
    throw ArgumentError(fmt::format(
        "{}: {}", options.empty() ? "the call does not fit the device" : "the options do not go together",
        refusal.what()));
  }
}

}  // namespace tc::api
