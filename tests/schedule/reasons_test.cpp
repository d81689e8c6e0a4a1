#include <gmock/gmock.h>

#include <set>

#include "schedule/groups/group.h"
#include "tests/support/programs.h"

namespace tc::test {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

const char* const kProduct = "def f<T>(T(M,K) A, T(K,N) B) -> (O) { O(m,n) +=! A(m,k) * B(k,n) }";
const char* const kWindow = "def f(float(N) X, float(K) W) -> (O) { O(i) +=! X(i+k) * W(k) }";
const char* const kTriple =
    "def f(float(B,I,J) X, float(B,J,K) Y, float(B,K,L) Z) -> (O) { O(b,i,l) +=! X(b,i,j) * Y(b,j,k) * "
    "Z(b,k,l) }";

plan::Target with_libraries(int architecture = 90) {
  plan::Target target = plan::typical_target(architecture);
  target.libraries = &plan::assumed_libraries();
  return target;
}

std::vector<std::string> reasons_in(const plan::Plan& plan) {
  std::vector<std::string> reasons = plan.notes;
  std::erase_if(reasons, [](const std::string& note) { return note.find("]: not ") == std::string::npos; });
  EXPECT_EQ(std::set(reasons.begin(), reasons.end()).size(), reasons.size()) << "a reason is repeated";
  return reasons;
}
std::vector<std::string> reasons_of(const Example& example) { return reasons_in(plan_of(example)); }

auto says(const std::string& text) { return Contains(HasSubstr(text)).Times(1); }

Example recurrence(const std::string& step, int64_t steps = 4096) {
  return {"def f(float(N) X) -> (O) { O(t) = t < 20 ? X(t) : " + step + " where t in 0:N }", {{steps}}};
}

TEST(Reasons, AreNotGivenForMappingsThatNobodyWouldExpect) {
  EXPECT_THAT(reasons_of({"def f(float(M,N) X) -> (O) { O(m) +=! X(m,n) * X(m,n) }", {{64, 64}}}), IsEmpty());
  EXPECT_THAT(reasons_of({"def f(float(N) X) -> (O) { O(i) = exp(X(i)) }", {{4096}}}), IsEmpty());
  EXPECT_THAT(reasons_in(plan_of({kProduct, {{8, 8}, {8, 8}}}, with_libraries())),
              ElementsAre(HasSubstr("not cuBLASLt: estimated at"),
                          HasSubstr("not tiled: it is too small: 512 terms")));
}

TEST(Reasons, TellAnOptionFromTheHeuristic) {
  const Example large{kProduct, {{256, 256}, {256, 256}}};
  EXPECT_THAT(reasons_of(large), Not(Contains(HasSubstr("not tiled"))));
  EXPECT_THAT(reasons_of(with(large, {{"tiled", 0}})),
              says("not tiled: the option " + decision_about(large, "tiled") + " turns it off"));
  EXPECT_THAT(reasons_of(large), says("not cuBLASLt: this device only imitates"));
}

TEST(Reasons, NameWhatRulesOutALibraryOrTensorCores) {
  const std::vector<std::string> integers = reasons_of(
      {"def f(int32(M,K) A, int32(K,N) B) -> (O) { O(m,n) +=! A(m,k) * B(k,n) }", {{128, 128}, {128, 128}}});
  EXPECT_THAT(integers, says("not cuBLASLt: its numbers are not floating"));
  EXPECT_THAT(integers, says("not on tensor cores: it is not one sum of products"));
  EXPECT_THAT(reasons_in(plan_of({kProduct, {{128, 128}, {128, 128}}}, plan::typical_target(86))),
              says("not on tensor cores: this card has none that keep the precision of float"));
  EXPECT_THAT(reasons_of({kProduct, {{128, 24}, {24, 128}}}),
              says("not on tensor cores: its sum is so short"));
  EXPECT_THAT(reasons_of({kProduct, {{128, 128}, {128, 128}}, {}, true}),
              says("not on tensor cores: strict mode"));
  EXPECT_THAT(
      reasons_of({"def f(float(M,K) A, float(K) X) -> (O) { O(m) +=! A(m,k) * X(k) }", {{512, 512}, {512}}}),
      ElementsAre(HasSubstr("not cuBLASLt: one factor has all the indices"),
                  HasSubstr("not tiled: it uses each value")));
}

TEST(Reasons, ExplainWindows) {
  EXPECT_THAT(reasons_of({kWindow, {{999}, {5}}}), says("not FFT: its window has 5 points"));
  EXPECT_THAT(reasons_of({kWindow, {{999}, {64}}, {}, true}), says("not FFT: strict mode"));
  EXPECT_THAT(
      reasons_of({"def f(float(N) X, float(K) W) -> (O) { O(i) +=! X(2*i+k) * W(k) }", {{999}, {64}}}),
      says("not FFT: its window is strided"));
  EXPECT_THAT(
      reasons_of({"def f(float(G,K) X, float(N,K) W) -> (O) { O(n) +=! X(n/4,k) * W(n,k) where n in 0:N }",
                  {{4, 8}, {16, 8}}}),
      says("not split indices: it is too small"));
}

TEST(Reasons, AreNotRepeatedWhenAStageIsMappedAnew) {
  const Example masked{"def f(float(M,K) A, float(K,N) B) -> (O) { O(m,n) +=! k <= m ? A(m,k) * B(k,n) : 0 }",
                       {{8, 8}, {8, 8}}};
  EXPECT_THAT(reasons_of(masked), says("not padded factors: it is too small"));
  const Example window{
      "def f(float(N) X, float(K) W) -> (O) { O(i) +=! i >= k ? X(i-k) * W(k) : 0 where i in 0:N }",
      {{99}, {5}}};
  EXPECT_THAT(reasons_of(window), says("not FFT"));
  const Example filters{
      "def f(float(B,N) X, float(F,K) W) -> (O) { O(b,f,i) +=! i >= k ? X(b,i-k) * W(f,k) : 0 where i in 0:N "
      "}",
      {{4, 99}, {4, 5}}};
  EXPECT_THAT(reasons_of(with(filters, {{"pad_factors", 1}})), says("not FFT"));
}

TEST(Reasons, ExplainFactoringAndCascades) {
  const Example triple{kTriple, {{512, 8, 8}, {512, 8, 8}, {512, 8, 8}}};
  EXPECT_THAT(reasons_of(with(triple, {{"factor", 0}})), says("not factored: the option"));
  EXPECT_THAT(reasons_of(with(triple, {{"factor", 1}, {"cascade", 0}})), says("not a cascade: the option"));
}

TEST(Reasons, ExplainRecurrences) {
  EXPECT_THAT(reasons_of(recurrence("O(t-1) + X(t)")), IsEmpty());
  EXPECT_THAT(reasons_of(recurrence("tanh(O(t-1)) + X(t)")), says("not a scan: its step is not linear"));
  EXPECT_THAT(reasons_of(recurrence("max(O(t-1) * 0.5, X(t))")), says("not a scan: its step mixes"));
  EXPECT_THAT(reasons_of(recurrence("O(t-1) - O(t-2)")),
              says("not a scan: it reads itself more than one step"));
  EXPECT_THAT(reasons_of(recurrence("O(t-1) + O(t-20)")),
              ElementsAre(HasSubstr("not a scan or chains: it reads itself 20 steps back"),
                          HasSubstr("not a staircase: it reads itself 20 places away")));
}

TEST(Reasons, ExplainWhyAScatterIsNoSlice) {
  const char* const source = "def f(float(N) X, int32(N) I) -> (float(8) O) { O(I(i)) +=! X(i) }";
  for (const bool is_strict : {false, true})
    EXPECT_THAT(reasons_of({source, {{99}, {99}}, {}, is_strict}),
                says("not a slice: its subscripts come from data"));
}

TEST(Reasons, ReplaceTheNotesOfAMappingThatDeclines) {
  using namespace schedule;
  Flow flow;
  flow.tensors.push_back({.name = "O"});
  schedule::Context context({flow, {}, {}}, nullptr);
  const auto trial = [&] {
    note_declined(context, 0, "inner", Declined("thrown away"));
    return Declined("no room");
  };
  EXPECT_EQ(map_by_first(context, 0, {{"first", trial}, {"last", [] { return Parts(1); }}}).size(), 1);
  EXPECT_THAT(context.notes, ElementsAre("O[s0]: not first: no room"));
}

}  // namespace
}  // namespace tc::test
