#pragma once

#include <functional>
#include <unordered_map>
#include <utility>

#include "dsl/expr.h"

namespace tc::dsl {

/// Writes complex arithmetic out in real and imaginary parts.
class ComplexLowering {
 public:
  /// `parts_of` gives the tensor that holds a complex one's parts along a further, last dimension.
  explicit ComplexLowering(std::function<TensorId(TensorId)> parts_of) : parts_of_(std::move(parts_of)) {}

  /// `expr`, which is not complex, with no complex node under it.
  [[nodiscard]] Expr real_value(const Expr& expr);
  /// The real part of the complex `expr` where the `int64` `which` is 0, and the imaginary one where it is 1.
  [[nodiscard]] Expr part(const Expr& expr, const Expr& which);

 private:
  struct Parts {
    Expr real;
    Expr imaginary;
  };

  [[nodiscard]] Parts parts(const Expr& expr);
  [[nodiscard]] Parts find_parts(const Expr& expr);

  std::function<TensorId(TensorId)> parts_of_;
  std::unordered_map<Expr, Expr> reals_;
  std::unordered_map<Expr, Parts> parts_;
};

}  // namespace tc::dsl
