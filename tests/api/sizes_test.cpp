#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <numeric>

#include "api/definition.h"
#include "tests/support/example.h"

namespace tc {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr const char* kSized = R"(
  def total(float(N) X) -> (O) { O +=! X(i) }
  def rows(float(M,N) X) -> (O) { O(m) +=! X(m,n) }
  def head(float(N) X, int count) -> (O) { O +=! X(i) where i in 0:count }
  def window(float(N) X) -> (O) { O(i) +=! X(i + k) where k in 0:20 }
  def gather(float(N) Table, int(M) Ids) -> (O) { O(m) = Table(Ids(m)) }
  def sum_of(float(N) X, float(N) Y) -> (O) { O(i) = X(i) + Y(i) }
)";

class Sizes : public testing::TestWithParam<Device> {
 protected:
  [[nodiscard]] Function function(std::string_view name, Settings settings = {}) const {
    settings.device = GetParam();
    return define(kSized, settings)[name];
  }

  /// A view of 1, 2, 3 and so on.
  [[nodiscard]] Tensor counting(const Shape& shape, const Strides& strides = {}) const {
    return {{numbers_.data(), Type::float32, shape, strides}, numbers_.device()};
  }

  [[nodiscard]] static double first_of(const std::vector<Tensor>& outputs) {
    return test::values_of(outputs[0]).at(0);
  }
  [[nodiscard]] static double sum_up_to(int64_t count) {
    return static_cast<double>(count * (count + 1)) / 2;
  }

 private:
  static Tensor make_numbers() {
    std::vector<float> numbers(1 << 16);
    std::iota(numbers.begin(), numbers.end(), 1);
    return Tensor::from(numbers, {std::ssize(numbers)}, GetParam().memory());
  }

  Tensor numbers_ = make_numbers();
};
INSTANTIATE_TEST_SUITE_P(On, Sizes, testing::Values(Device::cpu(), test::devices().back()),
                         test::device_label);

TEST_P(Sizes, AllLengthsShareAFewKernels) {
  const Function total = function("total", {.kept_shapes = 16});
  for (int64_t count = 1; count <= 1024; ++count)
    ASSERT_EQ(first_of(total(counting({count}))), sum_up_to(count));
  const int64_t compilations = total.compilations();
  EXPECT_LE(compilations, 8);
  for (const int64_t count : {1, 2, 500}) EXPECT_EQ(first_of(total(counting({count}))), sum_up_to(count));
  EXPECT_EQ(total.compilations(), compilations);
}

TEST_P(Sizes, StridesAndScalarsVaryToo) {
  const Function rows = function("rows");
  const Function head = function("head");
  for (const int64_t count : {99, 101, 102, 77}) {
    EXPECT_EQ(test::values_of(rows(counting({3, 4}, {count, 1}))[0])[2], static_cast<double>(8 * count + 10));
    EXPECT_EQ(first_of(head(counting({200}), count)), sum_up_to(count));
  }
  EXPECT_EQ(rows.compilations(), 2);
  EXPECT_EQ(head.compilations(), 2);
}

TEST_P(Sizes, ErrorsAndEmptyTensorsAreThoseOfAFirstCall) {
  const auto outcome_of = [](const Function& called, const std::vector<Argument>& inputs) -> std::string {
    try {
      const Tensor output = called.call(inputs)[0];
      return describe(output.type(), output.shape()) + testing::PrintToString(test::values_of(output));
    } catch (const Error& error) {
      return error.what();
    }
  };
  const auto expect_the_same = [&](std::string_view name, const std::vector<std::vector<Tensor>>& calls) {
    const Function used = function(name);
    for (const std::vector<Tensor>& tensors : calls) {
      const std::vector<Argument> inputs(tensors.begin(), tensors.end());
      const Function fresh = define(kSized, {.device = GetParam()})[name];
      EXPECT_EQ(outcome_of(used, inputs), outcome_of(fresh, inputs));
    }
  };
  expect_the_same("window", {{counting({30})},
                             {counting({31})},
                             {counting({20})},
                             {counting({19})},
                             {counting({17})},
                             {counting({0})}});
  expect_the_same(
      "sum_of",
      {{counting({30}), counting({30})}, {counting({31}), counting({31})}, {counting({32}), counting({31})}});

  const Function head = function("head");
  for (const int count : {70, 71, 100}) EXPECT_EQ(first_of(head(counting({100}), count)), sum_up_to(count));
  EXPECT_THROW((void)head(counting({100}), 101), Error);
}

TEST_P(Sizes, ABadSubscriptIsReportedWithTheExtentOfItsCall) {
  const Function gather = function("gather");
  const Tensor ids = Tensor::from<int>({0, 29}, {2}, GetParam().memory());
  for (const int64_t count : {40, 41, 30})
    EXPECT_EQ(test::values_of(gather(counting({count}), ids)[0])[1], 30);
  EXPECT_THAT([&] { (void)test::values_of(gather(counting({29}), ids)[0]); },
              ThrowsMessage<ArgumentError>(
                  HasSubstr("the subscript 29 is out of range for Table, whose extent Table.0 is 29")));
  EXPECT_EQ(gather.compilations(), 2);
}

TEST_P(Sizes, ABufferIsCheckedAtEachSize) {
  const Function rows = function("rows");
  const Tensor buffer = Tensor::empty(Type::float32, {64}, GetParam().memory());
  const auto call = [&](int64_t count, int64_t room) {
    const Tensor part({buffer.data(), Type::float32, {room}}, buffer.device());
    rows.run({counting({count, 2})}, {Output::overwrite(part)});
    return test::values_of(part).back();
  };
  for (const int64_t count : {20, 21, 22}) EXPECT_EQ(call(count, count), static_cast<double>(4 * count - 1));
  EXPECT_THAT([&] { call(23, 22); },
              ThrowsMessage<ArgumentError>(HasSubstr("the buffer for `O` is float(22)")));
}

TEST_P(Sizes, ASmallTrialLeavesTheRealJobItsConstants) {
  const Function rows = function("rows");
  const auto sizes_after = [&](const Shape& shape) {
    const Tensor x = counting(shape);
    const std::array inputs{Argument(x)};
    EXPECT_EQ(first_of(rows.call(inputs)), sum_up_to(shape[1]));
    api::Definition& definition = rows.definition();
    return definition.specialize(definition.call_of(inputs, {}, nullptr))
        ->compiled()
        ->coverage()
        .pattern()
        .sizes;
  };
  EXPECT_THAT(sizes_after({3, 5}), testing::IsEmpty());
  EXPECT_THAT(sizes_after({100, 256}), testing::IsEmpty());
  EXPECT_THAT(sizes_after({101, 256}), testing::ElementsAre(testing::Field(&api::Pattern::Size::name, "M")));
  EXPECT_THAT(sizes_after({3, 2048}), testing::ElementsAre(testing::Field(&api::Pattern::Size::step, 8)));
}

TEST_P(Sizes, SizesThatGrowTogetherLeaveTheirRangesTogether) {
  const Function head = function("head");
  for (int64_t length = 60; length <= 70; ++length)
    EXPECT_EQ(first_of(head(counting({length}), length - 3)), sum_up_to(length - 3));
  EXPECT_EQ(head.compilations(), 3);
}

TEST_P(Sizes, StrictModeCompilesEachShapeForItself) {
  const Function total = function("total", {.strict = true});
  for (const int64_t count : {100, 101, 102}) EXPECT_EQ(first_of(total(counting({count}))), sum_up_to(count));
  EXPECT_EQ(total.compilations(), 3);
}

TEST_P(Sizes, ARangeThatWasCompiledAheadCompilesNoMore) {
  const Function head = function("head");
  head.compile_range({counting({1}), 1}, {counting({60}), 50});
  const int64_t compilations = head.compilations();
  for (int64_t length = 1; length <= 60; ++length) {
    for (int64_t count = 1; count <= std::min<int64_t>(length, 50); count += 1 + length / 8)
      ASSERT_EQ(first_of(head(counting({length}), count)), sum_up_to(count));
  }
  EXPECT_EQ(head.compilations(), compilations);
  EXPECT_THAT(
      [&] {
        head.compile_range({counting({9}), 1}, {counting({8}), 2});
      },
      ThrowsMessage<ArgumentError>(HasSubstr("`N` is greater at the start")));
}

TEST(VaryingSizes, OffsetsWidenWhereTheyMust) {
  const Function rows = define(kSized, {.device = Device::cpu()})["rows"];
  // Pages that nobody touches take no memory.
  const Tensor memory = Tensor::empty(Type::float32, {(int64_t{1} << 31) + 16});
  for (const int64_t stride : {(1 << 28) + 1, (1 << 28) + 2, (1 << 29) + 1, (1 << 30) - 1, (1 << 30) + 1}) {
    for (int64_t row = 0; row < 3; ++row)
      std::fill_n(static_cast<float*>(memory.data()) + row * stride, 2, row + 1);
    const Tensor view({memory.data(), Type::float32, {3, 2}, {stride, 1}}, Device::cpu());
    EXPECT_THAT(test::values_of(rows(view)[0]), testing::ElementsAre(2, 4, 6)) << stride;
  }
}

}  // namespace
}  // namespace tc
