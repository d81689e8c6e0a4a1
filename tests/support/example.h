#pragma once

#include <gtest/gtest.h>

#include <optional>
#include <string>
#include <vector>

#include "plan/plan.h"
#include "plan/target.h"
#include "tc/tc.h"

namespace tc::test {

/// A shape for random data of the declared type (`float` for a type variable), a tensor, or a number.
struct Input {
  Input(std::initializer_list<int64_t> extents) : shape(extents) {}
  Input(Shape extents) : shape(std::move(extents)) {}
  Input(Tensor values) : tensor(std::move(values)) {}
  template <class T>
  requires std::is_arithmetic_v<T> Input(T value) : number(value) {}

  std::optional<Shape> shape;
  std::optional<Argument> number;
  Tensor tensor;  ///< On the host, with any strides.
};

/// A call to test, as in `{source, {{7, 33}, {33}, 2.5}, {{"s1.threads", 64}}}`.
struct Example {
  std::string source;  ///< The last definition is called.
  std::vector<Input> inputs;
  Options options;
  bool is_strict = false;
  /// Relative to each element, or to its terms where they cancel, but never to more than the output's largest
  /// finite value. By default it follows the type and the longest reduction.
  std::optional<double> tolerance;
};

/// On the host. Floating values are uniform in (0, 1] and integers in [0, 8), unless a range is given.
[[nodiscard]] Tensor random(Type type, const Shape& shape, uint64_t seed = 1);
[[nodiscard]] Tensor random_between(double low, double high, Type type, const Shape& shape,
                                    uint64_t seed = 1);
/// In row-major order, from any device and type.
[[nodiscard]] std::vector<double> values_of(const Tensor& tensor);

/// All outputs, on the host.
[[nodiscard]] std::vector<Tensor> run(Device device, const Example& example);
/// What the emulator would run.
[[nodiscard]] plan::Plan plan_of(const Example& example);
[[nodiscard]] plan::Plan plan_of(const Example& example, const plan::Target& target);

/// `tolerance` is relative to each element. Integers must be equal, and so must NaNs and infinities.
[[nodiscard]] testing::AssertionResult is_close(const Tensor& actual, const Tensor& expected,
                                                double tolerance);

/// Whether `outputs` are the interpreter's, each element within its own bound.
[[nodiscard]] testing::AssertionResult are_right(const Example& example, const std::vector<Tensor>& outputs);

/// Compares all outputs with the interpreter's. Also fails if the plan did not follow one of the options.
[[nodiscard]] testing::AssertionResult matches_reference(Device device, const Example& example);
/// As `matches_reference`, and again for every other candidate of each decision whose name contains one of
/// the words in `knobs`. Candidates that lowering refuses are passed over. Each costs a compilation.
[[nodiscard]] testing::AssertionResult matches_for_each_choice(Device device, const Example& example,
                                                               const std::string& knobs = "");

/// Makes the example's call and then those with the `later` inputs, all on one function, and compares each
/// with the interpreter's. Also fails if they compile more than `most_compilations` times.
[[nodiscard]] testing::AssertionResult matches_as_sizes_change(Device device, const Example& example,
                                                               const std::vector<std::vector<Input>>& later,
                                                               int most_compilations = 2);

/// `emulator`, and `cuda:0` where there is one.
[[nodiscard]] std::vector<Device> devices();
[[nodiscard]] std::string device_label(const testing::TestParamInfo<Device>& info);

}  // namespace tc::test

/// Declares a suite whose `TEST_P`s run with each of `devices()` as `GetParam()`.
#define TC_DEVICE_SUITE(Suite)                                                                           \
  struct Suite /* NOLINT(bugprone-macro-parentheses): a name */ : testing::TestWithParam<tc::Device> {}; \
  INSTANTIATE_TEST_SUITE_P(On, Suite, testing::ValuesIn(tc::test::devices()), tc::test::device_label)
