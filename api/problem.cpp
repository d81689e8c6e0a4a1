#include "api/problem.h"

#include <algorithm>
#include <bit>

#include "api/device.h"
#include "api/dlpack.h"
#include "api/overlap.h"
#include "dsl/assumptions.h"
#include "dsl/diagnostics.h"
#include "dsl/evaluate.h"
#include "dsl/text.h"
#include "kernels_library/library.h"
#include "polyhedral/ranges/elaborate.h"
#include "runtime/compilers/kernel_cache.h"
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

/// The tensors of a call, with the formulas of a pattern for their numbers if there is one.
class GivenForms {
 public:
  GivenForms(const Syntax& definition, const Call& call, const Pattern* pattern)
      : definition_(definition),
        call_(call),
        pattern_(pattern),
        numbers_(pattern != nullptr ? pattern->numbers() : dsl::Extents{}) {}

  /// Of a slot that has a tensor.
  [[nodiscard]] Form in(size_t slot) const {
    const dsl::TensorView view = view_of(*call_.tensor_in(slot), slot_name(definition_, slot));
    Form form{view.type, dsl::as_extents(view.shape), dsl::as_extents(view.strides)};
    for (size_t d = 0; pattern_ != nullptr && d < view.shape.size(); ++d) {
      form.shape[d] = numbers_[pattern_->model.extent_position(slot, d)];
      form.strides[d] = numbers_[pattern_->model.stride_position(slot, d)];
    }
    return form;
  }

  [[nodiscard]] dsl::ArgumentType type_in(size_t slot) const {
    Form form = in(slot);
    return {form.type, std::move(form.shape)};
  }

  [[nodiscard]] std::optional<dsl::Extent> size_of(size_t parameter) const {
    return pattern_ != nullptr && numbers_[parameter].varies() ? std::optional(numbers_[parameter])
                                                               : std::nullopt;
  }

 private:
  const Syntax& definition_;
  const Call& call_;
  const Pattern* pattern_;
  dsl::Extents numbers_;
};

dsl::Signature signature_of(const Syntax& definition, const Call& call, const GivenForms& forms) {
  dsl::Signature signature;
  for (size_t p = 0; p < call.inputs.size(); ++p) {
    dsl::ArgumentType argument;
    if (call.tensor_in(p) != nullptr) argument = forms.type_in(p);
    // A floating tensor cannot shape the graph, so it is never worth a wait for the GPU.
    if (!argument.type || (dsl::is_scalar(definition.parameters[p]) && is_whole(*argument.type))) {
      argument.value = value_of(call.inputs[p], call.stream);
      argument.size = forms.size_of(p);
    }
    signature.parameters.push_back(std::move(argument));
  }
  for (size_t o = 0; o < call.outputs.size(); ++o) {
    const bool has_start = call.outputs[o].start() != nullptr;
    const size_t slot = call.inputs.size() + (has_start ? 0 : call.outputs.size()) + o;
    std::optional<dsl::ArgumentType> given;
    if (call.tensor_in(slot) != nullptr) given = forms.type_in(slot);
    signature.starts.push_back(has_start ? given : std::nullopt);
    signature.buffers.push_back(given ? std::optional(given->shape) : std::nullopt);
  }
  return signature;
}

/// What the program expects in each slot that it touches, row-major.
std::vector<std::optional<Form>> expected_forms(const Problem& problem) {
  const dsl::Graph& graph = problem.graph;
  std::vector<std::optional<Form>> forms(dsl::slot_count(graph));
  const auto expect = [&](size_t slot, const dsl::TensorInfo& info) {
    forms[slot] = {info.type, info.shape, dense_strides(info.shape)};
  };
  for (size_t p = 0; p < graph.parameters.size(); ++p)
    expect(p, as_passed(graph.tensors[graph.parameters[p]]));
  for (size_t o = 0; o < graph.outputs.size(); ++o) {
    const dsl::Output& output = graph.outputs[o];
    if (output.start) expect(dsl::start_slot(graph, o), as_passed(graph.tensors[*output.start]));
    if (problem.requests[o] != dsl::Request::skip)
      expect(dsl::output_slot(graph, o), as_passed(graph, output));
  }
  return forms;
}

dsl::TensorView view_at(const Form& form, const plan::SizeValues& sizes) {
  return {nullptr, form.type, sizes(form.shape), sizes(form.strides)};
}

void check_buffer(const Form& buffer, const Form& expected, std::string_view name) {
  if (buffer.type != expected.type || !decide_same_shape(buffer.shape, expected.shape)) {
    const bool is_larger = buffer.type == expected.type &&
                           std::ranges::equal(typical_of(buffer.shape), typical_of(expected.shape),
                                              std::ranges::greater_equal{});
    throw ArgumentError(fmt::format(
        "the buffer for `{}` is {}, but the output is {}{}", name,
        describe_extents(buffer.type, buffer.shape), describe_extents(expected.type, expected.shape),
        is_larger ? "; to write a part of it, declare the output with the buffer's shape" : ""));
  }
  if (may_overlap_itself(view_at(buffer, {}))) {
    throw ArgumentError(fmt::format("the buffer for `{}` has strides ({}) that let its elements overlap",
                                    name, dsl::join(buffer.strides, ",")));
  }
}

/// Gives `form` the caller's strides where they matter, so that equal layouts make equal problems.
plan::Layout adopt_layout(Form& form, const Form& given, int alignment_bytes, std::string_view name) {
  if (count_of_elements(form.shape) == 0) return {};
  if (alignment_bytes < size_in_bytes(part_type(form.type))) {
    throw ArgumentError(fmt::format("the address of `{}` is not a multiple of its elements' size", name));
  }
  plan::Layout layout{.alignment_bytes = alignment_bytes};
  const dsl::Extents dense = dense_strides(given.shape);
  bool is_dense = true;
  for (size_t d = 0; d < form.shape.size(); ++d)
    is_dense = is_dense && (given.shape[d] == 1 || given.strides[d] == dense[d]);
  if (is_dense) return layout;
  for (size_t d = 0; d < form.shape.size(); ++d) {
    if (given.shape[d] != 1) form.strides[d] = given.strides[d];
    layout.strides.push_back(form.strides[d] * (is_complex(form.type) ? 2 : 1));
  }
  if (is_complex(form.type)) layout.strides.emplace_back(1);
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

const std::string& slot_name(const Syntax& definition, size_t slot) {
  const size_t count = definition.parameters.size();
  if (slot < count) return definition.parameters[slot].name.text;
  return definition.outputs[(slot - count) % definition.outputs.size()].name.text;
}

const std::string& Problem::name_of(size_t slot) const {
  const size_t count = graph.parameters.size();
  return slot < count ? graph.tensors[graph.parameters[slot]].name
                      : graph.outputs[(slot - count) % graph.outputs.size()].name;
}

Problem pose(const dsl::Module& module, const Syntax& definition, const Settings& settings, const Call& call,
             const Pattern* pattern) {
  check_count(definition, definition.parameters, call.inputs.size(), "argument");
  check_count(definition, definition.outputs, call.outputs.size(), "output");
  const dsl::Assumptions assumptions;
  const GivenForms given(definition, call, pattern);
  Problem problem{.device = device_for(definition, settings.device, call), .is_strict = settings.strict};
  problem.source_digest = source_digest_of(module, definition);
  problem.signature = signature_of(definition, call, given);
  problem.signature.is_strict = settings.strict;
  const bool is_for_shapes = pattern != nullptr && pattern->is_for_shapes;
  problem.graph = polyhedral::elaborate(module, definition.name.text, problem.signature,
                                        is_for_shapes ? polyhedral::Need::shapes : polyhedral::Need::all);
  for (const Output& output : call.outputs) problem.requests.push_back(output.request());
  problem.forms = expected_forms(problem);
  problem.layouts.resize(call.slot_count());
  for (size_t slot = 0; slot < call.slot_count(); ++slot) {
    const DLTensor* tensor = call.tensor_in(slot);
    std::optional<Form>& form = problem.forms[slot];
    const std::string& name = slot_name(definition, slot);
    if (is_by_value(definition, call, slot)) {
      problem.layouts[slot].is_by_value = true;
    } else if (tensor != nullptr && form) {
      if (slot >= call.inputs.size() + call.outputs.size()) check_buffer(given.in(slot), *form, name);
      problem.layouts[slot] = adopt_layout(*form, given.in(slot), alignment_of(*tensor), name);
    }
  }
  problem.views = views_of(problem.forms, {});
  problem.assumptions = assumptions.conditions();
  return problem;
}

std::vector<std::optional<dsl::TensorView>> views_of(const std::vector<std::optional<Form>>& forms,
                                                     const plan::SizeValues& sizes) {
  std::vector<std::optional<dsl::TensorView>> views(forms.size());
  for (size_t slot = 0; slot < forms.size(); ++slot) {
    if (const std::optional<Form>& form = forms[slot]) views[slot] = view_at(*form, sizes);
  }
  return views;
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

std::function<plan::Plan(const Options&, schedule::Trace*)> planner_of(const Problem& problem,
                                                                       plan::Target target) {
  target.is_strict = problem.is_strict;
  const dsl::Assumptions earlier(problem.assumptions);
  auto phases = polyhedral::build_phases(problem.graph, problem.requests);
  return [&problem, target, phases = std::move(phases), conditions = earlier.conditions()](
             const Options& options, schedule::Trace* trace) {
    const dsl::Assumptions assumptions(conditions);
    plan::Plan plan = schedule::lower(phases, problem.layouts, target, options, trace);
    plan.assumptions = assumptions.conditions();
    return plan;
  };
}

plan::Plan plan_of(const Problem& problem, plan::Target target, const Options& options,
                   schedule::Trace* trace) {
  try {
    return planner_of(problem, target)(options, trace);
  } catch (const plan::Refusal& refusal) {
    throw ArgumentError(fmt::format(
        "{}: {}", options.empty() ? "the call does not fit the device" : "the options do not go together",
        refusal.what()));
  }
}

}  // namespace tc::api
