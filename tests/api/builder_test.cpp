#include "tc/builder.h"

#include <gmock/gmock.h>

#include <cstdlib>
#include <filesystem>
#include <limits>
#include <random>

#include "api/definition.h"
#include "autotune/cache.h"
#include "parser/parser.h"
#include "runtime/system/files.h"
#include "tests/support/example.h"

namespace tc::build {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr Type kFloat = Type::float32;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

std::string digest_of(const Function& function) {
  return autotune::digest_of(function.definition().module(), function.definition().syntax());
}

Function function_of(const Definition& definition, const Settings& settings = {}) {
  const Program program = define({definition}, settings);
  return program[program.names().front()];
}

tc::Tensor floats(const std::vector<float>& values, Device device = {}) {
  return tc::Tensor::from(values, {std::ssize(values)}, device);
}

/// `def f(float(N) X) -> (O)`, still without statements.
struct Unary {
  Definition f{"f"};
  Size size{"N"};
  Index i{"i"};
  Tensor x = f.input("X", kFloat, {size});
  Tensor o = f.output("O");

  [[nodiscard]] std::vector<double> on(const std::vector<float>& values,
                                       Device device = Device::reference()) const {
    return test::values_of(function_of(f, {.device = device})(floats(values, device.memory())).front());
  }
};

/// A program, built and written. The last definition is called.
struct Twins {
  std::string label;
  std::vector<Definition> built;
  std::string written;
  std::vector<Shape> shapes;  ///< Of the first arguments.
  std::vector<Argument> numbers;
};

Twins dense() {
  Definition f("dense");
  const ElementType type = f.type_variable("T");
  const Size batch, width, units;
  const Tensor x = f.input("X", type, {batch, width}), w = f.input("W", type, {units, width});
  const Tensor gain = f.input("gain", type), o = f.output("O"), sum;
  const Index b, i, j;
  f.reduce(Reduction::sum, sum(b, j), x(b, i) * w(j, i));
  f.assign(o(b, j), max(gain * sum(b, j) - 1, cast(type, 0.5)));
  return {"dense",
          {f},
          R"(def dense<T>(T(B,I) X, T(J,I) W, T gain) -> (O) {
    Sum(b,j) +=! X(b,i) * W(j,i)
    O(b,j) = max(gain * Sum(b,j) - 1, T(0.5)) })",
          {{3, 5}, {4, 5}},
          {1.5}};
}

Twins reductions() {
  Definition f("f");
  const Tensor x = f.input("X", Type::float64, {Size(), 3});
  const Index m, n;
  for (const Reduction reduction : {Reduction::sum, Reduction::product, Reduction::min, Reduction::max}) {
    const Tensor o = f.output("O" + std::to_string(static_cast<int>(reduction)));
    f.reduce(reduction, o(m), x(m, n));
    f.accumulate(reduction, o(m), x(m, n) * 3 - 1);
  }
  return {"reductions",
          {f},
          R"(def f(double(M,3) X) -> (A, B, C, D) {
    A(m) +=! X(m,n)    A(m) += X(m,n) * 3 - 1     B(m) *=! X(m,n)    B(m) *= X(m,n) * 3 - 1
    C(m) min=! X(m,n)  C(m) min= X(m,n) * 3 - 1   D(m) max=! X(m,n)  D(m) max= X(m,n) * 3 - 1 })",
          {{4, 3}}};
}

Twins operators() {
  const Unary u;
  auto [f, size, i, x, o] = u;
  const Expression first = (x(i) > 0.5 && i != 2) || !(i % 3 == 0), second = (i <= 4) < (x(i) >= 0.25);
  f.assign(o(i), select(first, -(x(i) + 1) * 2 / (x(i) - (-3 - x(0))),
                        select(second == true, call("atan2", {x(i), -1e-3}), min(-kInfinity, 2.0))));
  return {"operators",
          {f},
          R"(def f(float(N) X) -> (O) {
    O(i) = X(i) > 0.5 && i != 2 || !(i % 3 == 0) ? -(X(i) + 1) * 2 / (X(i) - (-3 - X(0)))
         : (i <= 4) < (X(i) >= 0.25) == bool(1) ? atan2(X(i), -1e-3) : min(-INFINITY, 2.0) })",
          {{16}}};
}

Twins clauses() {
  Unary u;
  auto& [f, size, i, x, o] = u;
  const Tensor reach = f.input("reach", Type::int32), prefix = f.output("Prefix", Type::float64);
  f.require(size % 2 == 0);
  const Index k;
  const Named value("value", pad(x(i + k), 0)), square("square", value * value);
  f.reduce(Reduction::sum, o(i), square + value, {exists(x(i)), value, k.in(-reach, reach + 1)});
  f.reduce(Reduction::sum, prefix(i), x(k), {i.in(0, x.extent(0)), k.in(0, i + 1)});
  return {"clauses",
          {f},
          R"(def f(float(N) X, int reach) -> (O, double Prefix) where N % 2 == 0 {
    O(i) +=! s + v where exists X(i), v = pad(X(i+k), 0), k in -reach:reach+1, s = v * v
    Prefix(i) +=! X(j) where i in 0:X.0, j in 0:i+1 })",
          {{6}},
          {2}};
}

Twins gather_and_scatter() {
  Definition f("f");
  const Size rows("E");
  const Tensor table = f.input("Table", kFloat, {rows}), ids = f.input("Ids", Type::int64, {Size()});
  const Tensor o = f.output("O", kFloat, {rows + 1});
  const Index n;
  f.reduce(Reduction::sum, o(ids(n) + 1), table(7 - ids(n)));
  return {"gather_and_scatter",
          {f},
          "def f(float(E) Table, int64(N) Ids) -> (float(E + 1) O) { O(Ids(n) + 1) +=! Table(7 - Ids(n)) }",
          {{8}, {20}}};
}

Twins recurrence() {
  Unary u;
  u.f.assign(u.o(u.i), u.x(u.i) + 0.5 * pad(u.o(u.i + 1), 0));
  return {"recurrence", {u.f}, "def f(float(N) X) -> (S) { S(i) = X(i) + 0.5 * pad(S(i+1), 0) }", {{9}}};
}

Twins any_rank() {
  Definition f("f");
  const Tensor g = f.input("G", kFloat, {ellipsis(), Size()}), scale = f.input("Scale", kFloat, {ellipsis()});
  const Index c;
  f.reduce(Reduction::sum, f.output("O", kFloat, {scale.extents()})(ellipsis()),
           g(ellipsis(), c) * scale(ellipsis()));
  return {"any_rank",
          {f},
          R"(def f(float(..., C) G, float(...) Scale) -> (float(Scale...) O) {
    O(...) +=! G(..., c) * Scale(...) })",
          {{2, 3, 4}, {3}}};
}

Twins calls() {
  Definition twice("twice");
  twice.assign(twice.output("y"), 2 * twice.input("x", kFloat));
  Unary moments{Definition("moments")};
  moments.f.reduce(Reduction::sum, moments.o, moments.x(moments.i));
  moments.f.reduce(Reduction::max, moments.f.output("Top"), moments.x(moments.i));
  Unary u;
  const Tensor positive, sum, top;
  u.f.call({positive}, "relu", {u.x});
  u.f.call({sum, top}, "moments", {positive});
  u.f.assign(u.o(u.i), call("twice", {call("gelu", {u.x(u.i)})}) / sum + top());
  return {"calls",
          {twice, moments.f, u.f},
          R"(def twice(float x) -> (y) { y = 2 * x }
    def moments(float(N) X) -> (Sum, Top) { Sum +=! X(i)  Top max=! X(i) }
    def f(float(N) X) -> (O) { P = relu(X)  S, T = moments(P)  O(i) = twice(gelu(X(i))) / S + T() })",
          {{5}}};
}

// NOLINTNEXTLINE(readability-identifier-naming): GoogleTest's name
void PrintTo(const Twins& twins, std::ostream* stream) { *stream << twins.label; }

class BuiltTwin : public testing::TestWithParam<Twins> {
 protected:
  static Function last_of(const Program& program) { return program[program.names().back()]; }
};

INSTANTIATE_TEST_SUITE_P(Of, BuiltTwin,
                         testing::Values(dense(), reductions(), operators(), clauses(), gather_and_scatter(),
                                         recurrence(), any_rank(), calls()),
                         testing::PrintToStringParamName());

TEST_P(BuiltTwin, HasTheKeyOfTheText) {
  const std::string written = digest_of(last_of(define(GetParam().written)));
  EXPECT_EQ(digest_of(last_of(define(GetParam().built))), written);
  std::string listed;
  for (const Definition& definition : GetParam().built) listed += definition.text();
  EXPECT_EQ(digest_of(last_of(define(listed))), written);
}

TEST_P(BuiltTwin, HasTheValuesOfTheTextOnEachDevice) {
  const Twins& twins = GetParam();
  const auto results = [&](const auto& program, Device device) {
    const Function function = last_of(define(program, {.device = device}));
    std::vector<tc::Tensor> tensors;
    for (const Shape& shape : twins.shapes) {
      const auto type = dsl::declared_type(function.definition().syntax().parameters[tensors.size()]);
      tensors.push_back(test::random(type.value_or(kFloat), shape, tensors.size()).to(device.memory()));
    }
    std::vector<Argument> inputs(tensors.begin(), tensors.end());
    inputs.insert(inputs.end(), twins.numbers.begin(), twins.numbers.end());
    std::vector<tc::Tensor> outputs = function.call(inputs);
    for (tc::Tensor& output : outputs) output = output.to(Device::cpu());
    return outputs;
  };
  const std::vector<tc::Tensor> expected = results(twins.written, Device::reference());
  std::vector<Device> devices = test::devices();
  devices.push_back(Device::reference());
  for (const Device device : devices) {
    const std::vector<tc::Tensor> actual = results(twins.built, device);
    ASSERT_EQ(actual.size(), expected.size());
    for (size_t o = 0; o < actual.size(); ++o)
      EXPECT_TRUE(test::is_close(actual[o], expected[o], 1e-5)) << device.name();
  }
}

TEST(Builder, ListsRandomExpressionsAsTheParserReadsThem) {
  using Infix = Expression (*)(Expression, Expression);
  const std::vector<Infix>
      infixes{operator*, operator/, operator%, operator+, operator-, operator<, operator<=, operator>
              ,
              operator>=, operator==, operator!=, operator&&, operator|| };
  std::mt19937 dice(1);
  for (int trial = 0; trial < 300; ++trial) {
    Unary u;
    std::vector<Expression> pool{u.x(u.i), -2.5, 1e20, 3.0};
    const auto any = [&] { return pool[dice() % pool.size()]; };
    for (int step = 0; step < 12; ++step) {
      const size_t kind = dice() % (infixes.size() + 4);
      pool.push_back(kind < infixes.size()        ? infixes[kind](any(), any())
                     : kind == infixes.size()     ? -any()
                     : kind == infixes.size() + 1 ? !any()
                                                  : select(any(), any(), any()));
    }
    u.f.assign(u.o(u.i), pool.back(), {exists(u.x(u.i))});
    const auto module = parser::parse(u.f.text(), "listed");
    ASSERT_EQ(autotune::digest_of(*module, module->definitions.front()), digest_of(function_of(u.f)))
        << u.f.text();
  }
}

TEST(Builder, KeepsTheEdgesOfNumbers) {
  constexpr int64_t kLeast = std::numeric_limits<int64_t>::min();
  Definition f("f");
  f.assign(f.output("Least", Type::int64), kLeast);
  f.assign(f.output("Zero", Type::float64), 1 / Expression(-0.0));
  f.assign(f.output("Nan"), call("isnan", {std::numeric_limits<float>::quiet_NaN()}));
  f.assign(f.output("Third", Type::float64), 1.0 / 3);
  const std::vector<tc::Tensor> outputs = function_of(f, {.device = Device::reference()})();
  EXPECT_THAT(outputs[0].to_vector<int64_t>(), ElementsAre(kLeast));
  EXPECT_THAT(outputs[1].to_vector<double>(), ElementsAre(-kInfinity));
  EXPECT_THAT(outputs[2].to_vector<bool>(), ElementsAre(true));
  EXPECT_THAT(outputs[3].to_vector<double>(), ElementsAre(1.0 / 3));
}

TEST(Builder, WritesASharedOperandOnce) {
  Unary u;
  Expression value = u.x(ellipsis());
  for (int step = 0; step < 100; ++step) value = (value + value) / 2 + pad(u.x(ellipsis()), value);
  u.f.assign(u.o(ellipsis()), value);
  EXPECT_THAT(u.on({1, 2}), ElementsAre(101, 202));
  EXPECT_LT(u.f.text().size(), 100 * 200);  // Written out, it would triple with each step.
}

TEST(Builder, TakesExpressionsTooDeepOrTooLongToWrite) {
  Unary deep;
  Expression value = deep.x(deep.i);
  for (int step = 0; step < 501; ++step) value = 1 - value;
  deep.f.assign(deep.o(deep.i), value);
  EXPECT_THAT(deep.on({3}), ElementsAre(-2));
  EXPECT_EQ(digest_of(define(deep.f.text())["f"]), digest_of(function_of(deep.f)));

  Unary wide;
  const Expression two = wide.x(wide.i) + wide.x(wide.i);
  Expression sum = two;
  for (int step = 0; step < 5000; ++step) sum += wide.x(wide.i);
  wide.f.assign(wide.o(wide.i), sum / two);
  EXPECT_THAT(wide.on({1}), ElementsAre(2501));
}

TC_DEVICE_SUITE(Built);

TEST_P(Built, LabelsChangeNothing) {
  for (const char* label :
       {"X", "exp", "INFINITY", "in", "", "threadIdx", "7 {}\n*/ #error '; DROP TABLE entries"}) {
    Definition f("__global__");
    const Size rows(label), columns(label);
    const Index m(label), n(label);
    const Tensor x = f.input("X", kFloat, {rows, columns}), sum(label), top(label);
    f.reduce(Reduction::sum, sum(m), Named(label, exp(0 * x(m, n))));
    f.reduce(Reduction::max, top(m), min(x(m, n), kInfinity));
    f.assign(f.output("blockIdx")(m), 10 * sum(m) + top(m));
    const tc::Tensor input = tc::Tensor::from<float>({1, 2, 3, 6, 5, 4}, {2, 3}, GetParam());
    EXPECT_THAT(test::values_of(function_of(f)(input).front()), ElementsAre(33, 36)) << label;
  }
}

TEST_P(Built, CallsTheDefinitionsOfAnotherProgram) {
  Unary u;
  u.f.call({u.o}, "step", {u.x});
  for (const int amount : {1, 2}) {
    const Program callees =
        define("def step(float(N) X) -> (O) { O(i) = X(i) + " + std::to_string(amount) + " }");
    EXPECT_THAT(test::values_of(define({u.f}, callees)["f"](floats({5}, GetParam())).front()),
                ElementsAre(5 + amount));
  }
}

TEST_P(Built, HasLoopsBitsExtremesAndDefaults) {
  Unary u;
  const Tensor steps = u.f.optional_input("steps", Type::int32, int64_t{3});
  const Tensor top("Top");
  const Index t("t");
  u.f.assign(u.o(u.i), u.x(u.i));
  u.f.repeat(t, 0, steps, [&] {
    u.f.reduce(Reduction::argmax, top, u.o(u.i));
    u.f.accumulate(Reduction::sum, pad(u.o(top - 1)), (1 << t) | 8);
  });
  EXPECT_THAT(u.on({1, 2, 5}, GetParam()), ElementsAre(11, 11, 5));
  EXPECT_EQ(digest_of(function_of(u.f)), digest_of(define(u.f.text())["f"]));
}

TEST_P(Built, SharesATunedEntryWithItsText) {
  const Twins twins = dense();
  const tc::Tensor x = tc::Tensor::random(kFloat, {8, 64}, GetParam());
  for (const bool tunes_the_built : {true, false}) {
    const runtime::TemporaryFolder folder;
    const Settings settings{.cache = folder.path() / "tuned.tccache"};
    Function tuned = define(twins.built, settings)["dense"];
    Function other = define(twins.written, settings)["dense"];
    if (!tunes_the_built) std::swap(tuned, other);
    const auto options_of = [&](const Function& function) {
      api::Definition& definition = function.definition();
      const std::vector<Argument> inputs{x, x, 2.0};
      return definition.options_for(
          definition.specialize(definition.call_of(inputs, {}, nullptr))->problem());
    };
    EXPECT_TRUE(options_of(other).empty());
    const TuneResult result = tuned.tune({x, x, 2.0}, {.generations = 0});
    ASSERT_FALSE(result.options.empty());
    EXPECT_EQ(options_of(other), result.options);
    other.tune({x, x, 2.0}, {.generations = 0});
    const std::vector<autotune::Entry> entries = autotune::Cache(settings.cache).read().entries;
    ASSERT_EQ(entries.size(), 1);
    EXPECT_EQ(entries.front().name, "dense");
  }
}

TEST(Builder, KeepsPlansOnDiskByStructure) {
  const runtime::TemporaryFolder folder;
  const auto run_in_folder = [&] {
    setenv("XDG_CACHE_HOME", folder.path().c_str(), 1);  // NOLINT(concurrency-mt-unsafe)
    const auto file_count_after = [&](double bound, double expected) {
      Unary u;
      u.f.assign(u.o(u.i), min(u.x(u.i), -bound));
      if (u.on({1}, Device::cpu()) != std::vector{expected}) std::_Exit(1);
      return std::ranges::count_if(std::filesystem::recursive_directory_iterator(folder.path()),
                                   [](const auto& entry) { return entry.is_regular_file(); });
    };
    // A plan and a kernel each. The tuner's digest cannot tell these two numbers apart.
    const auto first_count = file_count_after(kInfinity, -kInfinity);
    const bool holds = first_count == 2 && file_count_after(kInfinity, -kInfinity) == 2 &&
                       file_count_after(std::numeric_limits<double>::quiet_NaN(), 1) == 4;
    std::_Exit(holds ? 0 : 2);
  };
  EXPECT_EXIT(run_in_folder(), testing::ExitedWithCode(0), "");
}

TEST(Builder, LeavesAProgramAsItWasDefined) {
  Unary u;
  u.f.assign(u.o(u.i), u.x(u.i));
  const Function before = function_of(u.f, {.device = Device::reference()});
  u.f.accumulate(Reduction::sum, u.o(u.i), 1);
  EXPECT_THAT(test::values_of(before(floats({2})).front()), ElementsAre(2));
  EXPECT_THAT(u.on({2}), ElementsAre(3));
}

TEST(Builder, MarksThePlaceOfAFault) {
  Unary u;
  u.f.assign(u.o(u.i), 1);
  u.f.assign(u.o(u.i), 2 * u.x(u.i, u.i));
  EXPECT_THAT([&] { std::ignore = define({u.f}); },
              ThrowsMessage<ProgramError>(
                  HasSubstr("<built f>:3:16: error: `X` has rank 1, but is given 2 subscripts\n"
                            "      O(i) = 2 * X(i, i)\n"
                            "                 ^~~~~~~")));
}

TEST(Builder, MarksThePlaceOfAFaultThatOnlyACallShows) {
  Unary halves;
  halves.f.require(halves.size % 2 == 0);
  halves.f.assign(halves.o(halves.i), halves.x(cast(Type::int32, halves.x(halves.i))));
  EXPECT_THAT([&] { std::ignore = halves.on({0}); },
              ThrowsMessage<Error>(
                  AllOf(HasSubstr("<built f>:1:32"), HasSubstr("needs `N % 2 == 0`"), HasSubstr("N = 1"))));
  EXPECT_THAT(
      [&] {
        std::ignore = halves.on({0, 7}, Device::cpu());
      },
      ThrowsMessage<ArgumentError>(AllOf(HasSubstr("<built f>:2:"), HasSubstr("the subscript 7"))));
}

TEST(Builder, RefusesWhatTextCouldNotSay) {
  const auto refuses = [](const char* words, const std::function<void(Unary&)>& spoil) {
    Unary u;
    u.f.assign(u.o(u.i), u.x(u.i));
    spoil(u);
    EXPECT_THAT([&] { std::ignore = define({u.f}); },
                ThrowsMessage<ProgramError>(AllOf(HasSubstr("<built f>:"), HasSubstr(words))));
  };
  refuses("`a'; --` is not a name", [](Unary& u) { u.f.input("a'; --", kFloat); });
  refuses("`where` is not a name", [](Unary& u) { u.f.input("where", kFloat); });
  refuses("`` is not a name", [](Unary& u) { u.f.assign(u.o(u.i), call("", {1})); });
  refuses("`X` is already the name", [](Unary& u) { u.f.input("X", kFloat); });
  refuses("`exp` is hidden",
          [](Unary& u) { u.f.assign(u.o(u.i), exp(u.i) + u.f.input("exp", kFloat, {3})(0)); });
  refuses("`NAN` is hidden",
          [](Unary& u) { u.f.assign(u.o(u.i), u.f.input("NAN", kFloat) + (kInfinity - kInfinity)); });
  refuses("has the size `N_2`", [](Unary& u) { u.f.reduce(Reduction::sum, u.o(u.i), u.x(Size("N"))); });
  refuses("`X_2` is no input", [](Unary& u) { u.f.assign(u.o(u.i), Unary().x(u.i)); });
  refuses("a target must be", [](Unary& u) { u.f.assign(u.o(u.i) + 1, 1); });
  refuses("`exists` must be", [](Unary& u) { u.f.assign(u.o(u.i), 1, {exists(u.i)}); });
  refuses("`pad` must be", [](Unary& u) { u.f.assign(u.o(u.i), pad(1, 0)); });
  refuses("only one `...`", [](Unary& u) { u.f.input("Y", kFloat, {ellipsis(), ellipsis()}); });
  refuses("needs a result", [](Unary& u) { u.f.call({}, "relu", {u.x}); });
  refuses("needs an output", [](Unary& u) { u.f = Definition("f"); });
  refuses("range of int64", [](Unary& u) { u.f.assign(u.o(u.i), ~uint64_t{0}); });
  refuses("recursion", [](Unary& u) { u.f.call({u.o}, "f", {u.x}); });
  refuses("divides integers", [](Unary& u) { u.f.assign(u.o(u.i), u.x(u.i) * (Expression(1) / 2)); });

  const auto repeated = [](Expression value, int count, Expression (*step)(const Expression&)) {
    for (int k = 0; k < count; ++k) value = step(value);
    return value;
  };
  for (const int count : {3000, 200'000})
    refuses("limit of 2000", [&](Unary& u) { u.f.assign(u.o(u.i), repeated(u.x(u.i), count, sin)); });
  refuses("200 levels", [&](Unary& u) { u.f.require(repeated(u.size, 300, abs)); });
  refuses("1000000 operations", [&](Unary& u) {
    u.f.require(repeated(u.size, 60, [](const Expression& x) { return max(x, x); }));
  });

  Unary u;
  u.f.assign(u.o(u.i), u.x(u.i));
  EXPECT_THAT(
      [&] {
        std::ignore = define({u.f, u.f});
      },
      ThrowsMessage<ProgramError>(HasSubstr("already defined")));
  EXPECT_THROW(std::ignore = define(std::vector<Definition>{}), ProgramError);
}

}  // namespace
}  // namespace tc::build
