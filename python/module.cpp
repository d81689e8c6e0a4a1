// The private half of the Python package. `tensor_comprehensions/_core.pyi` describes it.

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <bit>

#include "api/device.h"
#include "api/explanation.h"
#include "api/size_range.h"
#include "autotune/key.h"
#include "parser/parser.h"
#include "polyhedral/ranges/elaborate.h"
#include "python/call.h"
#include "python/savings.h"
#include "python/shape_formulas.h"
#include "python/shortcut.h"
#include "python/tuning.h"
#include "python/xla.h"
#include "schedule/trace.h"
#include "tc/npy.h"

namespace tc::python {
namespace {

using namespace nb::literals;
using api::Problem;

Program make_program(std::optional<std::string> source, const std::optional<std::string>& device, bool strict,
                     Options options, std::string cache) {
  Settings settings{.cache = std::move(cache), .strict = strict, .options = std::move(options)};
  if (device) settings.device = Device::named(*device);
  return source ? define(std::move(*source), settings) : library(settings);
}

std::vector<bool> scalar_flags(const Function& function) {
  std::vector<bool> flags;
  for (const auto& parameter : function.definition().syntax().parameters) {
    flags.push_back(dsl::is_scalar(parameter));
  }
  return flags;
}

nb::dict defaults_of(const Function& function) {
  nb::dict defaults;
  for (const auto& parameter : function.definition().syntax().parameters) {
    if (!parameter.default_value) continue;
    std::visit([&](auto number) { defaults[parameter.name.text.c_str()] = number; },
               parameter.default_value->value);
  }
  return defaults;
}

std::pair<std::optional<int>, std::optional<size_t>> declaration_of(const Function& function,
                                                                    size_t position) {
  const dsl::syntax::Declaration& parameter = function.definition().syntax().parameters.at(position);
  const std::optional<Type> type = dsl::declared_type(parameter);
  const bool has_rank = parameter.sizes && dsl::find_ellipsis(*parameter.sizes) == nullptr;
  return {type ? std::optional(static_cast<int>(*type)) : std::nullopt,
          has_rank ? std::optional(parameter.sizes->size()) : std::nullopt};
}

std::optional<size_t> ellipsis_position(const Function& function, size_t position) {
  const auto& sizes = function.definition().syntax().parameters.at(position).sizes;
  const dsl::syntax::Term* ellipsis = sizes ? dsl::find_ellipsis(*sizes) : nullptr;
  if (ellipsis == nullptr) return std::nullopt;
  return ellipsis - sizes->data();
}

void append_names(const dsl::syntax::Term& term, std::string& text) {
  text += " " + term.name;
  for (const dsl::syntax::Term& operand : term.operands) append_names(operand, text);
}

/// Parses without the library, whose definitions then count by name alone and may improve between releases.
/// The tuner's digest is blind to names, which here tell one argument from another and `NAN` from `INFINITY`.
std::string describe_syntax(std::string source, const std::string& name) {
  const std::shared_ptr<const dsl::Module> module = parser::parse(std::move(source), Settings{}.file);
  std::string text = autotune::digest_of(*module, module->definitions[module->positions.at(name)]);
  for (const dsl::syntax::Definition& definition : module->definitions) {
    for (const dsl::syntax::Declaration& parameter : definition.parameters) text += " " + parameter.name.text;
    for (const dsl::syntax::Statement& statement : definition.statements) {
      append_names(statement.value, text);
      for (const dsl::syntax::Clause& clause : statement.clauses) {
        for (const dsl::syntax::Term& term : clause.terms) append_names(term, text);
      }
    }
  }
  return text;
}

std::vector<int> input_types(const Call& call) {
  const dsl::Graph& graph = call.specialization().problem().graph;
  std::vector<int> types;
  for (const dsl::TensorId parameter : graph.parameters)
    types.push_back(static_cast<int>(graph.tensors[parameter].type));
  return types;
}

/// `expand` is `None`, or maps the described inputs of a call to the `Arguments` of the calls it leads to.
void compile_range(const Arguments& smallest, const Arguments& largest, nb::handle expand) {
  PyThreadState* const thread = PyThreadState_Get();
  nb::object latest;
  const api::Expansion expansion = [&](const api::Call& call, const api::CallVisitor& visit) {
    std::vector<const Arguments*> calls;
    with_gil(thread, [&] {
      latest = expand(described_inputs(call));
      for (const nb::handle one : latest) calls.push_back(nb::cast<const Arguments*>(one));
    });
    for (const Arguments* one : calls) visit(one->function().definition(), one->arguments());
  };
  const bool expands = !expand.is_none();
  const ReleasedGil released;
  api::compile_range(largest.function().definition(), smallest.arguments(), largest.arguments(),
                     expands ? expansion : nullptr);
}

/// For a typical card of `architecture`, if there is one. Else for the call's own device if that `fits`, or
/// an H100.
plan::Target target_for(const Problem& problem, const std::optional<std::string>& architecture, bool fits) {
  if (architecture) return api::card_named(*architecture);
  return fits ? api::backend_of(problem.device).properties().target : plan::Target{};
}

std::string explain(const Call& call, const Options& options,
                    const std::optional<std::string>& architecture) {
  const dsl::ForkDelay delay;
  const Problem problem = call.exact_problem();
  plan::Target target = target_for(problem, architecture, true);
  if (architecture) target.libraries = &plan::assumed_libraries();
  schedule::Trace trace;
  const plan::Plan plan = api::plan_of(problem, target, options, &trace);
  return api::schedule_text(plan, trace.account, target);
}

std::string cuda_source(const Call& call, const Options& options,
                        const std::optional<std::string>& architecture) {
  const dsl::ForkDelay delay;
  const Problem problem = call.exact_problem();
  const plan::Target target = target_for(problem, architecture, problem.device.is_cuda());
  return runtime::cuda_source(api::plan_of(problem, target, options).kernels);
}

/// The elements are read only if `wants_elements`.
auto read_npy(const std::string& path, bool wants_elements) {
  const Tensor tensor = wants_elements ? load_npy(path) : inspect_npy(path);
  const auto bytes = static_cast<size_t>(wants_elements ? tensor.size() * size_in_bytes(tensor.type()) : 0);
  return std::tuple(static_cast<int>(tensor.type()), tensor.shape(), tensor.view().strides,
                    nb::bytes(tensor.data(), bytes));
}

Tensor make_tensor(int type, const Shape& shape, int ordinal) {
  return Tensor::empty(static_cast<Type>(type), shape, device_numbered(ordinal));
}

void copy_bytes(const Tensor& tensor, void* to, const void* from, size_t bytes, uintptr_t stream) {
  if (static_cast<int64_t>(bytes) != tensor.size() * size_in_bytes(tensor.type())) {
    throw InternalError("a tensor and its copy on the host differ in size");
  }
  const ReleasedGil released;
  synchronize(tensor.device(), reinterpret_cast<Stream>(stream));
  api::backend_of(tensor.device())
      .copy_bytes(to, from, static_cast<int64_t>(bytes), reinterpret_cast<Stream>(stream));
}

void write_tensor(const Tensor& self, const nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>& from,
                  uintptr_t stream) {
  copy_bytes(self, self.data(), from.data(), from.nbytes(), stream);
}

void read_tensor(const Tensor& self, const nb::ndarray<nb::c_contig, nb::device::cpu>& to, uintptr_t stream) {
  copy_bytes(self, to.data(), self.data(), to.nbytes(), stream);
}

template <class... Framework>
nb::ndarray<Framework...> to_array(const Tensor& tensor) {
  const DLTensor view = tensor.dl_tensor();
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  return {view.data,
          shape.size(),
          shape.data(),
          nb::find(tensor),
          nullptr,
          std::bit_cast<nb::dlpack::dtype>(view.dtype),
          view.device.device_type,
          view.device.device_id};
}

/// Python names a type by its number, which is a position in this list.
std::vector<std::string> type_names() {
  std::vector<std::string> names(dsl::all_types().size());
  for (const Type type : dsl::all_types()) names.at(static_cast<size_t>(type)) = dsl::sized_name_of(type);
  return names;
}

void bind_errors(nb::module_& module) {
  const nb::exception<Error> base(module, "Error", PyExc_RuntimeError);
  const nb::exception<ProgramError> program(module, "ProgramError", base);
  const nb::exception<ArgumentError> argument(module, "ArgumentError",
                                              nb::make_tuple(base, nb::handle(PyExc_ValueError)));
  const nb::exception<polyhedral::UnknownTemporary> temporary(module, "UnknownTemporary", argument);
  const nb::exception<DeviceError> device(module, "DeviceError", base);
  const nb::exception<OutOfMemoryError> memory(module, "OutOfMemoryError", device);
  const nb::exception<InternalError> internal(module, "InternalError", base);
}

void bind_calls(nb::module_& module) {
  nb::class_<Program>(module, "Program")
      .def_prop_ro("names", &Program::names)
      .def("function", [](const Program& self, const std::string& name) { return self[name]; });
  module.def("make_program", make_program, "source"_a.none(), "device"_a.none(), "strict"_a,
             "options"_a = Options{}, "cache"_a = "", WithoutGil());
  module.def("describe_syntax", describe_syntax, WithoutGil());

  nb::class_<Function>(module, "Function")
      .def_prop_ro("name", &Function::name)
      .def_prop_ro("parameter_names", &Function::parameter_names)
      .def_prop_ro("output_names", &Function::output_names)
      .def_prop_ro("compilations", &Function::compilations)
      .def_prop_ro("scalar_flags", scalar_flags)
      .def_prop_ro("defaults", defaults_of)
      .def("declaration", declaration_of)
      .def("ellipsis_position", ellipsis_position)
      .def_prop_ro("comment", [](const Function& self) { return self.definition().syntax().comment; })
      .def_prop_ro("header", [](const Function& self) {
        return std::string(self.definition().syntax().header.text());
      });

  nb::class_<Arguments>(module, "Arguments")
      .def(nb::init<Function, const nb::list&, nb::handle, uintptr_t>(), "function"_a, "inputs"_a,
           "outputs"_a.none(), "stream"_a)
      .def_prop_ro("function", &Arguments::function)
      .def("compile_up_to", compile_range, "largest"_a, "expand"_a.none());

  nb::class_<Call, Arguments> call(module, "Call");
  bind_tuning(module, call);
  bind_shape_formulas(call);
  bind_xla(module);
  call.def(nb::init<Function, const nb::list&, nb::handle, uintptr_t>(), "function"_a, "inputs"_a,
           "outputs"_a.none(), "stream"_a)
      .def_prop_ro("is_loaded", [](const Call& self) { return self.specialization().is_loaded(); })
      .def("explain", explain, "options"_a, "architecture"_a.none(), WithoutGil())
      .def("cuda", cuda_source, "options"_a, "architecture"_a.none(), WithoutGil())
      .def_prop_ro("input_types", input_types)
      .def_prop_ro("output_types", &Call::output_types)
      .def(
          "load",
          [](const Call& self, const std::optional<Options>& options) {
            load(self.function().definition(), self.specialization(), self.arguments(), options);
          },
          "options"_a.none(), WithoutGil())
      .def("run", &Call::run, "addresses"_a, "scratch"_a.none());
}

void bind_memory(nb::module_& module) {
  nb::class_<Tensor>(module, "Tensor")
      .def_prop_ro("address", [](const Tensor& self) { return reinterpret_cast<uintptr_t>(self.data()); })
      .def_prop_ro("ordinal", [](const Tensor& self) { return number_of(self.device()); })
      .def("write", write_tensor)
      .def("read", read_tensor, "to"_a.noconvert(), "stream"_a)
      .def("to_dlpack", to_array<>)
      .def("to_jax", to_array<nb::jax>);
  module.def("read_npy", read_npy);
  module.def("type_names", type_names);
  module.def("make_tensor", make_tensor, WithoutGil());
  module.def("cuda_device_count", cuda_device_count, WithoutGil());
  module.def(
      "synchronize",
      [](int ordinal, uintptr_t stream) {
        synchronize(Device::cuda(ordinal), reinterpret_cast<Stream>(stream));
      },
      WithoutGil());
}

}  // namespace
}  // namespace tc::python

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param): nanobind's signature
  // Frameworks keep registered operators, and with them our functions, beyond the interpreter's end.
  nanobind::set_leak_warnings(false);
  module.attr("version") = TC_VERSION;
  tc::python::prepare_for_exit();
  tc::python::bind_errors(module);
  tc::python::bind_calls(module);
  tc::python::bind_savings(module);
  tc::python::bind_shortcut(module);
  tc::python::bind_memory(module);
}
