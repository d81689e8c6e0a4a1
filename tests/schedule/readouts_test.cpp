#include <gmock/gmock.h>

#include "tests/support/programs.h"

namespace tc::test {
namespace {

using testing::Contains;
using testing::Field;
using testing::HasSubstr;

TC_DEVICE_SUITE(Readouts);

const std::string kScan =
    R"(def scan<T>(T(B,L,D) X, T(B,L,D) Dt, T(D,N) A, T(B,L,N) In, T(B,L,N) Out) -> (Y) {
    Decay(b,t,d,n) = exp(-Dt(b,t,d) * A(d,n))
    H(b,t,d,n) = Decay(b,t,d,n) * pad(H(b,t-1,d,n), 0) + Dt(b,t,d) * In(b,t,n) * X(b,t,d)
    Y(b,t,d) +=! H(b,t,d,n) * Out(b,t,n)
    Y(b,t,d) += X(b,t,d) })";
const std::string kGradient = kScan + R"(
  def f<T>(T(B,L,D) X, T(B,L,D) Dt, T(D,N) A, T(B,L,N) In, T(B,L,N) Out, T(B,L,D) dY) -> (dX, dDt, dA, dIn, dOut) {
    dX, dDt, dA, dIn, dOut = grad(scan)(X, Dt, A, In, Out, dY) })";

Example scanning(const std::string& source, int64_t b, int64_t l, int64_t d, int64_t n) {
  Example example{source, {{b, l, d}, {b, l, d}, {d, n}, {b, l, n}, {b, l, n}}};
  if (source != kScan) example.inputs.push_back(example.inputs.front());
  return example;
}

Example read_out(Example example) {
  for (const plan::Decision& decision : plan_of(example).decisions) {
    if (decision.name.ends_with(".readout") && example.options.empty()) example.options[decision.name] = 1;
  }
  EXPECT_THAT(plan_of(example).steps, Contains(Field(&plan::Step::description, HasSubstr("read out"))))
      << example.source;
  return example;
}

TEST(ReadoutPlans, StoreTheStatesOfASelectiveScanInNeitherPass) {
  constexpr int64_t kStateBytes = int64_t{4} * 512 * 1024 * 16 * 4;
  EXPECT_LE(plan_of(scanning(kScan, 4, 512, 1024, 16)).temporary_bytes.typical(), kStateBytes / 16);
  EXPECT_LE(plan_of(scanning(kGradient, 4, 512, 1024, 16)).temporary_bytes.typical(), kStateBytes / 3);
}

TEST_P(Readouts, ScanWithAnySizes) {
  EXPECT_TRUE(matches_for_each_choice(GetParam(), read_out(scanning(kScan, 2, 21, 37, 8)), "states"));
  EXPECT_TRUE(matches_reference(GetParam(), read_out(scanning(kScan, 1, 3, 5, 12))));
}

TEST_P(Readouts, GiveAllGradientsInOneKernel) {
  EXPECT_TRUE(matches_for_each_choice(
      GetParam(), with("batch", read_out(scanning(kGradient, 2, 11, 37, 4)), 4), "states"));
  EXPECT_TRUE(matches_reference(GetParam(), read_out(scanning(kGradient, 1, 33, 9, 6))));
}

TEST_P(Readouts, RunEitherWayAndGiveSingleSteps) {
  const Example example{R"(def f(double(L,D) X, double(D,N) Start) -> (Last, Energy, Total) {
      H(t,d,n) = tanh(pad(H(t+1,d,n), 0) + X(t,d) * Start(d,n))
      G(t,d,n) = (t > 0 ? G(t-1,d,n) / 2 : Start(d,n)) + H(t,d,n) * pad(H(t-1,d,n), 1) - pad(H(t+1,d,n), 2)
      Last(n,d) = 2 * G(L-1,d,n) + H(0,d,n)
      Energy(n) +=! G(t,d,n) * H(t,d,n)
      Total(t) +=! G(t,d,n) })",
                        {{19, 70}, {70, 2}}};
  EXPECT_TRUE(matches_for_each_choice(GetParam(), with("batch", read_out(example), 4), "states"));
}

TEST_P(Readouts, AddSubnormalTermsOfManyWarps) {
  for (const double term : {0x1p-140, 0x1p-130, 0x1p-110, 1.0}) {
    const Example example{R"(def f(float(L,D,N) X) -> (Total) {
        H(t,d,n) = pad(H(t-1,d,n), 0) + X(t,d,n)
        Total(t) +=! H(t,d,n) })",
                          {random_between(term, term, Type::float32, {3, 70, 4})}};
    EXPECT_THAT(values_of(run(GetParam(), read_out(example)).front()),
                testing::ElementsAre(280 * term, 560 * term, 840 * term));
  }
}

TEST_P(Readouts, RunBeforeAllThatReadTheirSums) {
  for (const std::string reader : {"S(t,d) = W(t,d) * A(t,d)", "S(d) +=! W(t,d) * A(t,d)"}) {
    const Example example{R"(def f(float(L,D,N) X, float(L,D) W) -> (A, Y, C, S) {
        H(t,d,n) = pad(H(t-1,d,n), 0) / 2 + X(t,d,n)
        A(t,d) +=! H(t,d,n)
        Y(t,d) = tanh(W(t,d))
        C(t,n) +=! H(t,d,n)
        )" + reader + " }",
                          {{77, 32, 4}, {77, 32}}};
    EXPECT_TRUE(matches_reference(GetParam(), where_offered("ride", read_out(example))));
  }
  const Example interleaved{R"(def f(float(L,D,N) X, float(L,D,N) Z) -> (A, B, C, E) {
      H(t,d,n) = pad(H(t-1,d,n), 0) / 2 + X(t,d,n)
      G(t,d,n) = pad(G(t-1,d,n), 0) / 3 + Z(t,d,n)
      A(t,d) +=! G(t,d,n)
      B(t,d) +=! H(t,d,n) * A(t,d)
      C(t,n) +=! H(t,d,n)
      E(t,n) +=! G(t,d,n) })",
                            {{9, 8, 4}, {9, 8, 4}}};
  EXPECT_TRUE(matches_reference(GetParam(), where_offered("readout", read_out(interleaved))));
}

TEST_P(Readouts, ReadATensorAsItWasBeforeAScatter) {
  const Example example{R"(def f(float(L,D) X, float(D,N) A, int32(K) J) -> (P, O) {
      T(t,d) = X(t,d)
      T(J(k),d) += 1
      U(t,d,n) = T(t,d) * A(d,n)
      T(J(k),d) += 100
      H(t,d,n) = pad(H(t-1,d,n), 0) / 2 + U(t,d,n)
      O(t,d) +=! H(t,d,n) * U(t,d,n)
      P(d) +=! T(t,d) })",
                        {{19, 8}, {8, 4}, {2}}};
  EXPECT_TRUE(matches_reference(GetParam(), where_offered("readout", example)));
}

TEST(ReadoutPlans, LeaveStatesThatAreNeededOtherwise) {
  for (const std::string use :
       {"O(t,d) max=! H(t,d,n)", "O(t,d) +=! H(t,d,n) * H(t,0,n)", "O(t,d,n) = H(t,d,n) + 1"}) {
    const Example example{
        "def f(float(L,D,N) X) -> (O) { H(t,d,n) = pad(H(t-1,d,n), 0) + X(t,d,n)\n" + use + " }",
        {{9, 8, 4}}};
    EXPECT_THAT(plan_of(example).decisions, Not(Contains(Field(&plan::Decision::name, HasSubstr("readout")))))
        << use;
  }
}

}  // namespace
}  // namespace tc::test
