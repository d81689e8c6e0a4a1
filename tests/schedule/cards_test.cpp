#include <gmock/gmock.h>

#include <set>

#include "dsl/text.h"
#include "runtime/compilers/compiler.h"
#include "tests/support/programs.h"

namespace tc::test {
namespace {

using plan::Plan;
using plan::Target;
using plan::typical_target;
using testing::HasSubstr;
using testing::Not;

/// Planning never touches the elements.
Tensor blank(Type type, const Shape& shape) { return Tensor::empty(type, shape); }

std::string schedule_of(const Plan& plan) {
  return dsl::join(plan.steps, "\n", [](const plan::Step& step) { return step.description; });
}

/// `form` for each `{0}` from 1 to `count`, with `separator` between.
std::string repeated(int count, std::string_view form, std::string_view separator) {
  std::vector<std::string> parts;
  for (int k = 1; k <= count; ++k) parts.push_back(fmt::format(fmt::runtime(form), k));
  return dsl::join(parts, separator);
}

Example four_transposes(Type type, int64_t side) {
  const Tensor x = blank(type, {side, side});
  return {
      "def f<T>(T(M,N) A, T(M,N) B, T(M,N) C, T(M,N) D) -> (O) { O(n,m) = A(m,n) + B(m,n) + C(m,n) + D(m,n) "
      "}",
      {x, x, x, x}};
}

Example product(Type type, int64_t side) {
  return {"def f<T>(T(M,K) A, T(K,N) B) -> (O) { O(m,n) +=! A(m,k) * B(k,n) }",
          {blank(type, {side, side}), blank(type, {side, side})}};
}

Example image_window(Type type, int64_t side, int size) {
  return {R"(def f<T>(T(N,M,H,W,H,W) K, int S) -> (O) {
    O(n,m,i,j,k,l) +=! pad(K(n,m,i+a,j+b,k+a,l+b), 0) / (S*S)
        where exists K(n,m,i,j,k,l), a in -(S/2):S - S/2, b in -(S/2):S - S/2 })",
          {blank(type, {1, 1, side, side, side, side}), size}};
}

Example image_network(const std::string& layers, Type type, int64_t side) {
  return {network(layers), {blank(type, {4, side, side, 3}), blank(type, {4, side, side, 3})}};
}

Example column_sums(int count, const Tensor& x) {
  return {
      fmt::format("def f<T>(T(M,N) X) -> (O) {{ {}\nO(n) = {} }}",
                  repeated(count, "S{0}(n) +=! abs(X(m,n) - {0})", "\n"), repeated(count, "S{0}(n)", " * ")),
      {x}};
}

Example far_staircase(const Tensor& x) {
  return {"def f<T>(T(M,N) X) -> (O) { O(i,j) = X(i,j) + max(pad(O(i-8,j), 0), pad(O(i,j-1), 0)) }", {x}};
}

Example gated_network(int gates, const Tensor& x, const Tensor& weights) {
  return {fmt::format("def f<T>(T(S,B,N) X, T(G,N,N) W) -> (H) {{ H(t,b,n) +=! X(t,b,n) / N + {} }}",
                      repeated(gates, "W({0}-1,k,n) * tanh(pad(H(t-1,b,k), 0) / {0})", " + ")),
          {x, weights}};
}

/// A call, and what its schedule says on every card.
struct Case {
  const char* mapping;
  Example example;
};

/// One of each mapping.
std::vector<Case> spread(Type type) {
  return {
      {"shared memory", four_transposes(type, 2048)},
      {"", column_sums(2, blank(type, {4096, 4096}))},
      {"",
       {"def f<T>(T(M,N) X) -> (O) { Top(m) max=! X(m,n)  O(m,n) = exp(X(m,n) - Top(m)) }",
        {blank(type, {512, 4096})}}},
      {"tiled", product(type, 256)},
      {"stream", image_window(type, 64, 3)},
      {"cascade",
       {"def f<T>(T(B,I) X, T(J,I) U, T(L,J) W) -> (O) { H(b,j) +=! X(b,i) * U(j,i)  O(b,l) +=! tanh(H(b,j)) "
        "* W(l,j) }",
        {blank(type, {128, 64}), blank(type, {32, 64}), blank(type, {8, 32})}}},
      {"scan", {"def f<T>(T(N) X) -> (O) { O(t) = X(t) + pad(O(t-1), 0) }", {blank(type, {1 << 20})}}},
      {"",
       {"def f<T>(T(S,N) X) -> (O) { O(t,n) = X(t,n) + tanh(pad(O(t-1,n), 0)) }", {blank(type, {64, 4096})}}},
      {"staircase",
       {"def f<T>(T(M,N) X) -> (O) { O(i,j) = X(i,j) + min(pad(O(i-1,j), 0), pad(O(i,j-1), 0)) }",
        {blank(type, {1024, 1024})}}},
      {"wavefront", gated_network(1, blank(type, {16, 8, 512}), blank(type, {1, 512, 512}))},
      {"bins",
       {"def f<T>(T(N) X, int(N) Ids) -> (T(2000) O) { O(Ids(n)) +=! X(n) }",
        {blank(type, {1 << 22}), blank(Type::int32, {1 << 22})}}}};
}

/// Calls that an H100 gives much of its shared memory.
std::vector<Example> hungry_calls(Type type) {
  return {four_transposes(type, 4099),
          image_window(type, 64, 5),
          image_window(type, 48, 9),
          image_network("crcrcrcrcrcrcrc", type, 32),
          image_network("wrwrwrwrwrwrwrw", type, 64),
          column_sums(8, blank(type, {4096, 4096})),
          column_sums(30, blank(type, {256, 1024})),
          far_staircase(blank(type, {8192, 256})),
          product(type, 1024)};
}

TEST(Cards, NoCallIsRefusedWithoutOptions) {
  for (const Type type : {Type::float32, Type::float64}) {
    std::vector<Example> examples = hungry_calls(type);
    for (Case& one : spread(type)) examples.push_back(std::move(one.example));
    for (const int architecture : {75, 86, 90}) {
      Target least = typical_target(architecture);
      least.shared_bytes_per_block = 48 << 10;
      for (const Target& target : {typical_target(architecture), least}) {
        for (const Example& example : examples)
          EXPECT_NO_THROW((void)plan_of(example, target))
              << target.shared_bytes_per_block << " bytes for " << example.source;
      }
    }
  }
}

TEST(Cards, ARefusalBlamesOptionsOnlyIfThereAreAny) {
  Example example = four_transposes(Type::float64, 2048);
  Target target = typical_target(75);
  const auto plan = [&] { (void)plan_of(example, target); };
  example.options[decision_about(example, "x_span")] = 256;
  EXPECT_THAT(plan, testing::ThrowsMessage<ArgumentError>(HasSubstr("options do not go together")));
  example.options.clear();
  target.shared_bytes_per_block = 1024;
  EXPECT_THAT(plan, testing::ThrowsMessage<ArgumentError>(
                        AllOf(HasSubstr("shared memory"), Not(HasSubstr("option")))));
}

struct Architecture : testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(Sm, Architecture, testing::Values(75, 80, 86, 89, 90, 100, 120),
                         testing::PrintToStringParamName());

TEST_P(Architecture, NvrtcAssemblesEveryMapping) {
  std::vector<plan::Kernel> kernels;
  std::set<std::string> names;
  for (const Type type : {Type::float32, Type::float64, Type::half, Type::bfloat16}) {
    for (const auto& [mapping, example] : spread(type)) {
      const Plan plan = plan_of(example, typical_target(GetParam()));
      if (type == Type::float32) {
        EXPECT_THAT(schedule_of(plan), HasSubstr(mapping));
      }
      for (const plan::Kernel& kernel : plan.kernels) {
        if (names.insert(kernel.name).second) kernels.push_back(kernel);
      }
    }
  }
  EXPECT_THAT(runtime::compile_cached(kernels, {.architecture = GetParam()}), testing::StartsWith("\177ELF"));
}

TEST(Cards, OnlyFastDoublesTakeFloatProductsToTensorCores) {
  for (const Type type : {Type::float32, Type::float64}) {
    Example unswept = product(type, 1024);
    if (type == Type::float32) unswept.options["s2.sweep"] = 0;  // Any card gains from a sweep's limbs.
    Target target;
    EXPECT_THAT(schedule_of(plan_of(unswept, target)), HasSubstr("tensor cores"));
    target.double_slowdown = 64;
    EXPECT_THAT(schedule_of(plan_of(unswept, target)),
                AllOf(HasSubstr("tiled"), Not(HasSubstr("tensor cores"))));
    EXPECT_THAT(schedule_of(plan_of(product(Type::half, 1024), target)), HasSubstr("tensor cores"));
  }
}

TEST(Cards, CutDownChipsAreKnownWhateverTheDriverReports) {
  for (const char* model : {"NVIDIA H800 PCIe", "NVIDIA H20", "NVIDIA H20-3e"})
    EXPECT_EQ(plan::double_slowdown_of(model, 2), 64) << model;
  for (const char* model :
       {"NVIDIA H100 80GB HBM3", "NVIDIA H200", "NVIDIA GH200 480GB", "NVIDIA A800-SXM4-80GB"})
    EXPECT_EQ(plan::double_slowdown_of(model, 2), 2) << model;
  EXPECT_EQ(plan::double_slowdown_of("Tesla T4", 32), 32);
}

}  // namespace
}  // namespace tc::test
