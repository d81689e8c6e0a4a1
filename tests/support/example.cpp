#include "tests/support/example.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <random>
#include <sstream>

#include "api/definition.h"
#include "api/device.h"
#include "dsl/evaluate.h"
#include "dsl/text.h"
#include "tests/support/error_bounds.h"

namespace tc::test {
namespace {

/// An example whose inputs lie on a device.
struct Prepared {
  /// Planning needs no values, and its shapes may be large.
  Prepared(Device device, const Example& example, bool has_values = true)
      : Prepared(define_last(device, example), device, example, has_values) {}

  Prepared(Function called, Device device, const Example& example, bool has_values = true)
      : function(std::move(called)) {
    const auto& parameters = function.definition().syntax().parameters;
    tensors.reserve(example.inputs.size());
    for (const Input& input : example.inputs) {
      if (input.number) {
        arguments.push_back(*input.number);
        continue;
      }
      const Type type = dsl::declared_type(parameters.at(arguments.size())).value_or(Type::float32);
      if (input.shape && !has_values) {
        arguments.emplace_back(tensors.emplace_back(Tensor::empty(type, *input.shape, device)));
        continue;
      }
      const Tensor host = input.shape ? random(type, *input.shape, arguments.size()) : input.tensor;
      arguments.emplace_back(tensors.emplace_back(host.to(device)));
    }
  }

  static Function define_last(Device device, const Example& example) {
    const Program program =
        define(example.source, {.device = device, .strict = example.is_strict, .options = example.options});
    return program[program.names().back()];
  }

  [[nodiscard]] std::shared_ptr<api::Specialization> specialize() const {
    return function.definition().specialize(function.definition().call_of(arguments, {}, nullptr));
  }

  Function function;
  std::vector<Tensor> tensors;
  std::vector<Argument> arguments;
};

/// Rounding errors of a sum grow like the root of its length.
double tolerance_for(const dsl::Graph& graph) {
  const bool is_all_double = std::ranges::none_of(
      graph.tensors, [](const dsl::TensorInfo& tensor) { return held_type(tensor.type) == Type::float32; });
  return (is_all_double ? 0x1p-52 : 0x1p-23) * (32 + 4 * std::sqrt(longest_reduction(graph)));
}

std::vector<dsl::Scalar> scalars_of(const Tensor& tensor) {
  const runtime::Tensor host = runtime::download(api::backend_of(tensor.device()), tensor.view());
  std::vector<dsl::Scalar> scalars(tensor.size());
  const char* next = static_cast<const char*>(host.view.data);
  for (dsl::Scalar& scalar : scalars) {
    scalar = dsl::load_scalar(next, tensor.type());
    next += size_in_bytes(tensor.type());
  }
  return scalars;
}

std::string subscripts_of(int64_t position, const Shape& shape) {
  Shape subscripts(shape.size());
  for (size_t d = shape.size(); d-- > 0; position /= shape[d]) subscripts[d] = position % shape[d];
  return dsl::join(subscripts, ",");
}

/// `allows` is asked about each floating element that differs: its position, its expected value and the
/// error.
testing::AssertionResult compare(const Tensor& actual, const Tensor& expected,
                                 const std::function<bool(int64_t, double, double)>& allows) {
  if (actual.type() != expected.type() || actual.shape() != expected.shape()) {
    return testing::AssertionFailure() << "got " << describe(actual.type(), actual.shape()) << ", expected "
                                       << describe(expected.type(), expected.shape());
  }
  const std::vector<dsl::Scalar> found = scalars_of(actual);
  const std::vector<dsl::Scalar> wanted = scalars_of(expected);
  std::vector<int64_t> wrong;
  for (int64_t e = 0; e < std::ssize(found); ++e) {
    if (found[e] == wanted[e]) continue;
    const double* left = std::get_if<double>(&found[e]);
    const double* right = std::get_if<double>(&wanted[e]);
    if (left != nullptr && std::isnan(*left) && std::isnan(*right)) continue;
    if (left == nullptr || !std::isfinite(*left) || !std::isfinite(*right) ||
        !allows(e, *right, std::abs(*left - *right)))
      wrong.push_back(e);
  }
  if (wrong.empty()) return testing::AssertionSuccess();
  const auto text_of = [](auto number) { return fmt::format("{}", number); };
  return testing::AssertionFailure() << fmt::format(
             "element ({}) is {}, expected {}; {} of {} differ", subscripts_of(wrong.front(), actual.shape()),
             std::visit(text_of, found[wrong.front()]), std::visit(text_of, wanted[wrong.front()]),
             wrong.size(), found.size());
}

/// The interpreter's outputs for an example. Their bounds are worked out only once an element needs them.
class Expectation {
 public:
  explicit Expectation(const Example& example)
      : prepared_(Device::reference(), example),
        outputs_(prepared_.function.call(prepared_.arguments)),
        specialization_(prepared_.specialize()),
        tolerance_(example.tolerance.value_or(tolerance_for(specialization_->problem().graph))),
        rounds_to_storage_(!example.tolerance) {}

  [[nodiscard]] const std::vector<Tensor>& outputs() const { return outputs_; }

  [[nodiscard]] testing::AssertionResult is_met_by(const std::vector<Tensor>& actual) {
    for (size_t o = 0; o < outputs_.size(); ++o) {
      double largest = 0;
      for (const double value : values_of(outputs_[o]))
        largest = std::max(largest, std::isinf(value) ? 0 : std::abs(value));
      const auto allows = [&](int64_t e, double expected, double error) {
        if (rounds_to_storage_) error -= storage_spacing(outputs_[o].type(), expected);
        return error <= tolerance_ * std::abs(expected) ||
               (error <= tolerance_ * largest && error <= bounds()[o][e]);
      };
      if (testing::AssertionResult result = compare(actual.at(o), outputs_[o], allows); !result)
        return result << "\nin " << specialization_->problem().graph.outputs[o].name;
    }
    return testing::AssertionSuccess();
  }

 private:
  const std::vector<std::vector<double>>& bounds() {
    if (!bounds_.empty()) return bounds_;
    const api::Problem& problem = specialization_->problem();
    const api::Binding binding =
        specialization_->bind(prepared_.function.definition().call_of(prepared_.arguments, {}, nullptr),
                              api::addresses_of(outputs_));
    std::vector<dsl::TensorView> parameters;
    for (size_t p = 0; p < problem.graph.parameters.size(); ++p)
      parameters.emplace_back(problem.views[p].value_or(dsl::TensorView{})).data = binding.slots[p];
    return bounds_ = error_bounds(problem.graph, problem.requests, parameters, tolerance_);
  }

  Prepared prepared_;
  std::vector<Tensor> outputs_;
  std::shared_ptr<api::Specialization> specialization_;
  double tolerance_;
  bool rounds_to_storage_;  ///< A 16-bit output may also be rounded to the other side.
  std::vector<std::vector<double>> bounds_;
};

testing::AssertionResult matches(Device device, const Example& example, Expectation& expectation,
                                 const std::optional<Function>& used = std::nullopt) {
  const std::vector<Tensor>& expected = expectation.outputs();
  const Prepared prepared(used ? *used : Prepared::define_last(device, example), device, example);
  // Buffers that start out random show an element that no kernel writes.
  std::vector<Tensor> actual(expected.size());
  std::vector<Output> outputs(expected.size());
  for (size_t o = 0; o < expected.size(); ++o) {
    actual[o] = Tensor::random(expected[o].type(), expected[o].shape(), device, 99);
    outputs[o] = Output::overwrite(actual[o]);
  }
  prepared.function.run(prepared.arguments, outputs);
  const auto specialization = prepared.function.definition().specialize({prepared.arguments, outputs});
  const plan::Plan& plan = specialization->executable()->plan();
  for (const auto& [name, value] : example.options) {
    const auto decision = std::ranges::find(plan.decisions, name, &plan::Decision::name);
    if (decision == plan.decisions.end() || decision->value != value) {
      return testing::AssertionFailure() << "the plan did not follow " << name << "=" << value;
    }
  }
  testing::AssertionResult result = expectation.is_met_by(actual);
  if (result) return result;
  result << " of " << example.source;
  for (const plan::Decision& decision : plan.decisions)
    result << " " << decision.name << "=" << decision.value;
  for (const plan::Step& step : plan.steps) result << "\n" << step.description;
  return result;
}

plan::Plan plan_on(Device device, const Example& example) {
  return api::plan_of(Prepared(device, example, false).specialize()->problem(),
                      api::backend_of(device).properties().target, example.options);
}

bool is_refused(Device device, const Example& example) try {
  (void)plan_on(device, example);
  return false;
} catch (const ArgumentError&) {
  return true;
}

}  // namespace

Tensor random(Type type, const Shape& shape, uint64_t seed) { return Tensor::random(type, shape, {}, seed); }

Tensor random_between(double low, double high, Type type, const Shape& shape, uint64_t seed) {
  Tensor tensor = Tensor::empty(type, shape);
  std::mt19937_64 generator(seed);
  std::uniform_real_distribution<double> distribution(low, high);
  for (int64_t e = 0; e < tensor.size(); ++e) {
    const double value = is_floating(type) ? distribution(generator) : std::floor(distribution(generator));
    dsl::store_scalar(static_cast<char*>(tensor.data()) + e * size_in_bytes(type), type,
                      dsl::convert(value, Type::float64, type));
  }
  return tensor;
}

std::vector<double> values_of(const Tensor& tensor) {
  std::vector<double> values;
  for (const dsl::Scalar& scalar : scalars_of(tensor)) {
    values.push_back(std::get<double>(dsl::convert(scalar, tensor.type(), Type::float64)));
  }
  return values;
}

std::vector<Tensor> run(Device device, const Example& example) {
  const Prepared prepared(device, example);
  std::vector<Tensor> outputs = prepared.function.call(prepared.arguments);
  for (Tensor& output : outputs) output = output.to(Device::cpu());
  return outputs;
}

plan::Plan plan_of(const Example& example) { return plan_on(Device::emulator(), example); }

plan::Plan plan_of(const Example& example, const plan::Target& target) {
  return api::plan_of(Prepared(Device::emulator(), example, false).specialize()->problem(), target,
                      example.options);
}

testing::AssertionResult is_close(const Tensor& actual, const Tensor& expected, double tolerance) {
  return compare(actual, expected, [&](int64_t /*position*/, double value, double error) {
    return error <= tolerance * std::abs(value);
  });
}

testing::AssertionResult are_right(const Example& example, const std::vector<Tensor>& outputs) {
  return Expectation(example).is_met_by(outputs);
}

testing::AssertionResult matches_reference(Device device, const Example& example) {
  Expectation expected(example);
  return matches(device, example, expected);
}

testing::AssertionResult matches_for_each_choice(Device device, const Example& example,
                                                 const std::string& knobs) {
  Expectation expected(example);
  if (testing::AssertionResult result = matches(device, example, expected); !result) return result;
  const std::vector<plan::Decision> decisions = plan_on(device, example).decisions;
  std::istringstream words(knobs + " ");
  for (std::string knob; std::getline(words, knob, ' ');) {
    int tried = 0;
    for (const plan::Decision& decision : decisions) {
      if (decision.name.find(knob) == std::string::npos) continue;
      for (const int64_t candidate : decision.candidates) {
        Example varied = example;
        varied.options[decision.name] = candidate;
        if (candidate == decision.value || is_refused(device, varied)) continue;
        if (testing::AssertionResult result = matches(device, varied, expected); !result) return result;
        ++tried;
      }
    }
    if (tried == 0)
      return testing::AssertionFailure() << "no decision named like `" << knob << "` has a choice";
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult matches_as_sizes_change(Device device, const Example& example,
                                                 const std::vector<std::vector<Input>>& later,
                                                 int most_compilations) {
  const Function function = Prepared::define_last(device, example);
  Example next = example;
  for (size_t call = 0; call <= later.size(); ++call) {
    if (call > 0) next.inputs = later[call - 1];
    Expectation expected(next);
    if (testing::AssertionResult result = matches(device, next, expected, function); !result)
      return result << "\nin call " << call;
    if (function.compilations() <= most_compilations) continue;
    return testing::AssertionFailure()
           << "call " << call << " is compilation " << function.compilations() << " of " << example.source;
  }
  return testing::AssertionSuccess();
}

std::vector<Device> devices() {
  if (cuda_device_count() == 0) return {Device::emulator()};
  return {Device::emulator(), Device::cuda()};
}

std::string device_label(const testing::TestParamInfo<Device>& info) {
  return info.param.is_cuda() ? "cuda" : info.param.name();
}

}  // namespace tc::test
