#pragma once

#include <gmock/gmock.h>

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "tests/support/programs.h"

namespace tc::test {

/// A weight that is rounded before its row's sum divides it differs by up to an ulp of 16 bits.
inline constexpr double kRounding = 1.0 / 128;

inline std::vector<Input> inputs_of(const std::vector<Shape>& shapes, Type type = Type::bfloat16) {
  std::vector<Input> inputs;
  inputs.reserve(shapes.size());
  for (const Shape& shape : shapes)
    inputs.emplace_back(random_between(-2, 2, type, shape, inputs.size() + 1));
  return inputs;
}

inline std::vector<std::string> steps_of(const Example& example, const plan::Target& target = {}) {
  std::vector<std::string> steps;
  for (const plan::Step& step : plan_of(example, target).steps) steps.push_back(step.description);
  return steps;
}

/// Small examples would not choose their sweeps.
inline Example swept(Example example) {
  example = where_offered("sweep", std::move(example));
  EXPECT_THAT(steps_of(example), testing::Contains(testing::HasSubstr("a sweep"))) << example.source;
  return example;
}

/// Where one sweep alone would not be taken, asks for all those at once that a call with `large` shapes
/// offers.
inline Example swept_like(Example example, const std::vector<Shape>& large) {
  for (const plan::Decision& decision : plan_of({example.source, inputs_of(large)}).decisions) {
    if (decision.name.ends_with(".sweep")) example.options[decision.name] = 1;
  }
  return example;
}

}  // namespace tc::test
