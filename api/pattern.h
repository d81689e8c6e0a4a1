#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "api/call_numbers.h"
#include "dsl/extent.h"

namespace tc::api {

/// The values of a size that share kernels with `value`: up to 16, and then a factor of 4 each.
[[nodiscard]] dsl::Interval range_around(int64_t value);

/// Some calls of one kind: the numbers of one of them, and how those may differ.
struct Pattern {
  /// A size parameter. Its numbers are `step` times its value.
  struct Size {
    size_t position = 0;  ///< Of one of those numbers.
    int64_t step = 1;
    dsl::Interval bounds;
    std::string name;
  };

  struct Constant {};
  struct OfSize {
    size_t size = 0;
  };
  /// A stride that leaves no gap after the dimension with these two numbers.
  struct Dense {
    size_t extent = 0;
    size_t stride = 0;
  };
  using Rule = std::variant<Constant, OfSize, Dense>;

  CallNumbers model;
  std::vector<Size> sizes;
  std::vector<Rule> rules;     ///< Per number. Empty if all are constant.
  bool is_for_shapes = false;  ///< No plan will be made for it, so its tensors may be of any size.

  [[nodiscard]] bool varies() const;
  /// Per number, its formula.
  [[nodiscard]] dsl::Extents numbers() const;
  /// Per size, its value in `call`, unless one is out of bounds.
  [[nodiscard]] std::optional<std::vector<int64_t>> sizes_in(const CallNumbers& call) const;
};

}  // namespace tc::api
