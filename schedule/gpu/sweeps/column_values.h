#pragma once

#include "schedule/gpu/sweeps/masks.h"

namespace tc::schedule::sweeps {

/// The parts of a sweep's terms that depend on the column but not on the row, such as the saved maximum and
/// sum of a softmax where the rows are its keys. One thread can work each out for the whole block.
struct ColumnValues {
  /// Has no values.
  static ColumnValues none(const Sweep& sweep, const Mask& mask);
  /// Has none unless `sweep` is swept.
  static ColumnValues of(const Sweep& sweep, const Mask& mask);

  std::vector<Expr> values;
  /// The terms for a *usual* step, which no mask cuts and all of whose columns are *moderate*. A divisor then
  /// has an inverse, and what an exponent is measured from cancels too little to matter in 16 bits.
  std::vector<Expr> usual_terms;
  Expr is_moderate = dsl::make_boolean(true);
};

/// The like for the values of a row, which its threads test themselves.
struct ModerateRows {
  static ModerateRows of(const Sweep& sweep, const Expr& term);

  Expr usual_term;
  Expr is_moderate;
};

}  // namespace tc::schedule::sweeps
