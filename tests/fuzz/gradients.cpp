#include "tests/fuzz/gradients.h"

#include <algorithm>
#include <cmath>
#include <regex>

#include "dsl/text.h"
#include "tc/tc.h"
#include "tests/fuzz/buffer.h"

namespace tc::fuzz {
namespace {

constexpr double kFineGrid = 0x1p-37;

Sample in_double(Sample sample) {
  sample.source = std::regex_replace(
      sample.source, std::regex(R"(\b(float|half|bfloat16|float8_e4m3|float8_e5m2)\b)"), "double");
  for (Parameter& parameter : sample.parameters) {
    if (is_floating(parameter.type)) parameter.type = Type::float64;
    parameter.grid = kFineGrid;
    parameter.has_specials = parameter.is_sparse = false;
  }
  sample.unit = 0x1p-53;
  return sample;
}

Operand dense(std::string name, const Shape& shape) {
  return {std::move(name), shape, dsl::row_major_strides(shape), 0, dsl::element_count(shape), kFineGrid};
}

Tensor data_for(const Operand& operand, Type type, uint64_t seed) {
  const auto buffer = std::make_shared<Tensor>(buffer_for(operand, type, seed));
  return {view_of(operand, *buffer).view(), Device::cpu(), buffer};
}

/// The sum of the products of all elements, and of their sizes.
std::pair<double, double> inner_product(const std::vector<Tensor>& left, const std::vector<Tensor>& right) {
  std::pair<double, double> sums;
  for (size_t k = 0; k < left.size(); ++k) {
    const std::vector<double> first = left[k].to_vector<double>();
    const std::vector<double> second = right[k].to_vector<double>();
    for (size_t e = 0; e < first.size(); ++e) {
      sums.first += first[e] * second[e];
      sums.second += std::abs(first[e] * second[e]);
    }
  }
  return sums;
}

/// A sample's function, with a random direction for its floating inputs and weights for its floating outputs.
class Slope {
 public:
  explicit Slope(const Sample& sample)
      : sample_(sample), program_(define(sample.source, {.device = Device::reference()})) {
    for (const Parameter& parameter : sample.parameters) {
      // A view whose elements overlap would have ties.
      const Operand apart = is_floating(parameter.type) ? dense("", parameter.shape) : Operand(parameter);
      inputs_.push_back(data_for(apart, parameter.type, inputs_.size()));
      if (is_floating(parameter.type))
        directions_.push_back(data_for(apart, Type::float64, 100 + inputs_.size()));
    }
    for (const OutputType& output :
         program_["f"].infer(std::vector<Argument>(inputs_.begin(), inputs_.end()))) {
      is_in_double_ = is_in_double_ && (!is_floating(output.type) || output.type == Type::float64);
      if (output.type == Type::float64)
        weights_.push_back(data_for(dense("", output.shape), Type::float64, 200 + weights_.size()));
    }
  }

  /// Some samples have nothing to differentiate, and some a subscript that is out of range on purpose.
  [[nodiscard]] bool exists() const try {
    return is_in_double_ && !directions_.empty() && !weights_.empty() && !call("f", inputs_, {}).empty();
  } catch (const ArgumentError&) {
    return false;
  }

  /// A long step may cross a jump, and a short one drown in rounding, so one of three must agree.
  [[nodiscard]] std::optional<std::string> fault() const {
    const auto [middle, size] = loss_at(0);
    const auto [reverse, terms] = inner_product(call("grad(f)", inputs_, weights_), directions_);
    const double forward = inner_product(call("jvp(f)", inputs_, directions_), weights_).first;
    const bool modes_agree = std::abs(reverse - forward) <= 1e-9 * (terms + size);
    std::string text = fmt::format("the slope is {} by grad and {} by jvp", reverse, forward);
    for (const double step : {1e-7, 1e-9, 1e-5}) {
      const double left = (middle - loss_at(-step).first) / step;
      const double right = (loss_at(step).first - middle) / step;
      const double tolerance = std::abs(left - right) + 1e-6 * std::abs(left) + 1e-15 * size / step;
      if (!std::isfinite(left + right) ||
          (modes_agree && std::abs(reverse - (left + right) / 2) <= tolerance))
        return std::nullopt;
      text += fmt::format(", {} and {} by steps of {}", left, right, step);
    }
    return text + ", in\n" + sample_.source;
  }

  /// The sample whose `f` is this one's gradient. Its `f` is then called `name`.
  [[nodiscard]] Sample gradient(const std::string& name) const {
    Sample sample = sample_;
    sample.results.clear();
    for (const Parameter& parameter : sample_.parameters) {
      if (is_floating(parameter.type))
        sample.results.push_back(
            {dense(name + "_" + parameter.name, parameter.shape), dsl::Request::write, HUGE_VAL});
    }
    // Rows that repeat would have ties, which last bits decide.
    for (Parameter& parameter : sample.parameters) {
      if (is_floating(parameter.type) && std::ranges::count(parameter.strides, 0) > 0)
        static_cast<Operand&>(parameter) = dense(parameter.name, parameter.shape);
    }
    for (const Tensor& weight : weights_)
      sample.parameters.push_back(
          {dense(fmt::format("{}{}", name, sample.parameters.size()), weight.shape()), Type::float64});
    const auto names_of = [](const auto& list) {
      return dsl::join(list, ", ", [](const Operand& one) { return one.name; });
    };
    sample.source.replace(sample.source.rfind("def f("), 5, "def " + name);
    sample.source += fmt::format("def f({}) -> ({}) {{ {} = grad({})({}) }}\n",
                                 dsl::join(sample.parameters, ", ", declaration_of), names_of(sample.results),
                                 names_of(sample.results), name, names_of(sample.parameters));
    return sample;
  }

 private:
  /// The floating results.
  [[nodiscard]] std::vector<Tensor> call(const std::string& name, const std::vector<Tensor>& inputs,
                                         const std::vector<Tensor>& seeds) const {
    std::vector<Argument> arguments(inputs.begin(), inputs.end());
    arguments.insert(arguments.end(), seeds.begin(), seeds.end());
    std::vector<Tensor> results = program_[name].call(arguments);
    std::erase_if(results, [](const Tensor& result) { return !is_floating(result.type()); });
    return results;
  }

  [[nodiscard]] std::pair<double, double> loss_at(double step) const {
    std::vector<Tensor> moved = inputs_;
    auto direction = directions_.begin();
    for (Tensor& input : moved) {
      if (!is_floating(input.type())) continue;
      std::vector<double> values = input.to_vector<double>();
      const std::vector<double> moves = direction++->to_vector<double>();
      for (size_t e = 0; e < values.size(); ++e) values[e] += step * moves[e];
      input = Tensor::from(values, input.shape());
    }
    return inner_product(call("f", moved, {}), weights_);
  }

  const Sample& sample_;
  Program program_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> directions_;
  std::vector<Tensor> weights_;
  bool is_in_double_ = true;
};

}  // namespace

std::optional<std::string> fault_in_gradients(const Sample& sample, const Bench& bench) try {
  if (sample.is_hard) return std::nullopt;  // Finite differences say nothing of those.
  const Sample wide = in_double(sample);
  const Slope first(wide);
  if (!first.exists()) return std::nullopt;
  if (auto fault = first.fault()) return fault;
  const Sample gradient = first.gradient("primal");
  if (auto fault = Slope(gradient).fault()) return fault;
  return bench.device == "reference" ? std::nullopt : fault_in(gradient, bench);
} catch (const std::exception& error) {
  return error.what();
}

}  // namespace tc::fuzz
