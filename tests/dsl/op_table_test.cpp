#include "dsl/op_table.h"

#include <gmock/gmock.h>

#include <cmath>
#include <random>
#include <set>

#include "dsl/derivative.h"
#include "dsl/evaluate.h"

namespace tc::dsl {
namespace {

using testing::DoubleEq;
using testing::ElementsAre;
using Numbers = std::vector<double>;

Scalar value_of(const Expr& expr) {
  if (expr->kind == Kind::constant) return expr->value;
  std::vector<Scalar> operands;
  for (const Expr& operand : expr->operands) operands.push_back(value_of(operand));
  return evaluate(*expr, operands);
}

double number_of(const Expr& expr) {
  return std::get<double>(convert(value_of(expr), expr->type, Type::float64));
}

Expr applied(Op op, const Numbers& point, Type type = Type::float64) {
  std::vector<Expr> operands;
  for (size_t k = 0; k < point.size(); ++k) {
    const Type own = info_of(op).operands[k].type.value_or(type);
    operands.push_back(make_constant(own, convert(point[k], Type::float64, own)));
  }
  return make_apply(op, operands);
}

/// By the floating operands.
Numbers slopes_of(const Expr& node) {
  const std::vector<Expr> partials = partials_of(node).value();
  Numbers slopes;
  for (const Expr& partial : partials) {
    if (partial) slopes.push_back(number_of(partial));
  }
  return slopes;
}

/// Of both signs and of sizes up to 6, with small whole numbers for operands that are not floating.
Numbers random_point(const OpInfo& row, std::mt19937& random) {
  Numbers point;
  for (const Operand& operand : row.operands) {
    const double reach = random() % 2 == 0 ? 1 : 6;
    point.push_back(operand.type ? static_cast<double>(random() % 4)
                                 : std::uniform_real_distribution(-reach, reach)(random));
  }
  return point;
}

/// Nothing outside the domain, or so near a jump, a kink or a pole that the two sides disagree.
std::optional<double> finite_difference(Op op, const Numbers& point, size_t k) {
  constexpr double kStep = 1e-6;
  const auto at = [&](double shift) {
    Numbers moved = point;
    moved[k] += shift;
    return number_of(applied(op, moved));
  };
  const double left = (at(0) - at(-kStep)) / kStep;
  const double right = (at(kStep) - at(0)) / kStep;
  if (!(std::abs(left - right) < 1e-4 * (1 + std::abs(left)))) return std::nullopt;
  return (left + right) / 2;
}

TEST(OpTable, HasOneRowForEachEnumerator) {
  ASSERT_EQ(all_ops().size(), static_cast<size_t>(Op::count));
  for (size_t k = 0; k < all_ops().size(); ++k) EXPECT_EQ(info_of(static_cast<Op>(k)).op, static_cast<Op>(k));
}

TEST(OpTable, LetsProgramsCallTheLanguagesFunctionsAndNoOthers) {
  for (const OpInfo& row : all_ops()) {
    EXPECT_EQ(find_function(row.name), row.has(trait::kCallable) ? &row : nullptr) << row.name;
    if (!row.has(trait::kCallable)) continue;
    const OpInfo& meant = info_of(row.stands_for.value_or(row.op));
    EXPECT_TRUE(meant.on_type != nullptr || meant.in_double != nullptr) << row.name;
    EXPECT_EQ(meant.operands.size(), row.operands.size()) << row.name;
  }
}

TEST(OpTable, StatesNumericalTraitsThatHold) {
  std::mt19937 random(1);
  for (const OpInfo& row : all_ops()) {
    if (row.on_type == nullptr && row.in_double == nullptr) continue;
    const Type type = row.has(trait::kOnBits) ? Type::int32 : Type::float64;
    for (int trial = 0; trial < 50; ++trial) {
      const Numbers point = random_point(row, random);
      const double value = number_of(applied(row.op, point, type));
      if (std::isnan(value)) continue;
      SCOPED_TRACE(std::string(row.name) + testing::PrintToString(point));
      const auto is_result = [&](double operand) { return std::abs(operand) == std::abs(value); };
      EXPECT_TRUE(!row.has(trait::kNeverNegative) || value >= 0);
      EXPECT_TRUE(!row.has(trait::kNeverZero) || value != 0);
      EXPECT_TRUE(!row.has(trait::kKeepsNonNegative) || value >= 0 || std::ranges::min(point) < 0);
      EXPECT_TRUE(!row.has(trait::kHandsOn) || std::ranges::any_of(point, is_result));
      EXPECT_EQ(number_of(applied(row.exact_form.value_or(row.op), point, type)), value);
    }
  }
}

TEST(Derivatives, MatchFiniteDifferences) {
  std::mt19937 random(2);
  for (const OpInfo& row : all_ops()) {
    for (size_t k = 0; row.slopes != nullptr && k < row.operands.size(); ++k) {
      if (row.operands[k].type || row.op == Op::with_slope) continue;
      int compared = 0;
      for (int trial = 0; trial < 200; ++trial) {
        const Numbers point = random_point(row, random);
        const std::optional<double> expected = finite_difference(row.op, point, k);
        if (!expected) continue;
        ++compared;
        const double slope = number_of(partials_of(applied(row.op, point)).value()[k]);
        ASSERT_NEAR(slope, *expected, 1e-6 * (1 + std::abs(*expected)))
            << row.name << testing::PrintToString(point) << " by operand " << k;
      }
      EXPECT_GE(compared, 20) << row.name << " by operand " << k;
    }
  }
}

TEST(Derivatives, StayInTheTypeOfTheOperands) {
  for (const OpInfo& row : all_ops()) {
    if (row.slopes == nullptr) continue;
    const Expr node = applied(row.op, Numbers(row.operands.size(), 0.5), Type::float32);
    const std::vector<Expr> partials = partials_of(node).value();
    for (size_t k = 0; k < partials.size(); ++k) {
      ASSERT_EQ(partials[k] != nullptr, is_floating(node->operands[k]->type)) << row.name;
      if (!partials[k]) continue;
      EXPECT_EQ(partials[k]->type, Type::float32) << row.name;
      visit({partials[k]}, [&](const Expr& part) { EXPECT_NE(part->type, Type::float64) << row.name; });
    }
  }
}

TEST(Derivatives, AreMissingOnlyForBitsAndWhatIsLoweredOrInternal) {
  std::set<Op> missing;
  for (const OpInfo& row : all_ops()) {
    if (row.slopes == nullptr && !row.stands_for) missing.insert(row.op);
  }
  EXPECT_EQ(missing,
            (std::set{Op::bit_and, Op::bit_or, Op::bit_xor, Op::shift_left, Op::shift_right, Op::popcount,
                      Op::bitcast, Op::complex, Op::real, Op::imag, Op::conj, Op::argmin, Op::argmax, Op::pad,
                      Op::fallback, Op::pack_half, Op::pack_bfloat16, Op::word_product}));
  EXPECT_EQ(partials_of(applied(Op::pad, {2, 2})), std::nullopt);
}

TEST(Derivatives, ShareTiesAndPassOverNan) {
  for (const Op op : {Op::min, Op::max}) {
    EXPECT_THAT(slopes_of(applied(op, {3, 3})), ElementsAre(0.5, 0.5));
    EXPECT_THAT(slopes_of(applied(op, {NAN, 3})), ElementsAre(0, 1));
  }
  EXPECT_THAT(slopes_of(applied(Op::abs, {0})), ElementsAre(0));
  EXPECT_THAT(slopes_of(applied(Op::fdim, {2, 2})), ElementsAre(0.5, -0.5));
  EXPECT_THAT(slopes_of(applied(Op::clamp_unit, {-1})), ElementsAre(0.5));
  EXPECT_THAT(slopes_of(applied(Op::select, {1, 2, NAN})), ElementsAre(1, 0));
}

TEST(Derivatives, AreOneForFloatingCastsAndZeroForRoundings) {
  const Expr two = make_constant(Type::float32, 2.0);
  EXPECT_THAT(slopes_of(make_cast(Type::half, two)), ElementsAre(1));
  EXPECT_THAT(slopes_of(make_cast(Type::float64, two)), ElementsAre(1));
  EXPECT_THAT(slopes_of(make_cast(Type::int32, two)), ElementsAre(0));
  EXPECT_THAT(slopes_of(applied(Op::floor, {2})), ElementsAre(0));
}

TEST(Derivatives, AreFiniteWhereOnlyThePlainFormulaIsNot) {
  EXPECT_THAT(slopes_of(applied(Op::pow, {0, 2})), ElementsAre(0, 0));
  EXPECT_THAT(slopes_of(applied(Op::pow, {0, 0})), ElementsAre(0, 0));
  EXPECT_THAT(slopes_of(applied(Op::hypot, {0, 0})), ElementsAre(0, 0));
  EXPECT_THAT(slopes_of(applied(Op::j1, {0})), ElementsAre(0.5));
  EXPECT_THAT(slopes_of(applied(Op::jn, {1, 0})), ElementsAre(0.5));
  EXPECT_THAT(slopes_of(applied(Op::cyl_bessel_i1, {0})), ElementsAre(0.5));
  EXPECT_THAT(slopes_of(applied(Op::asinh, {1e200})), ElementsAre(DoubleEq(1e-200)));
  EXPECT_THAT(slopes_of(applied(Op::atan2, {0, 1e-200})), ElementsAre(DoubleEq(1e200), 0));
}

}  // namespace
}  // namespace tc::dsl
