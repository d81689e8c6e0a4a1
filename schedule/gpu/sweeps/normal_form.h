#pragma once

#include "schedule/gpu/sweeps/sweep.h"

namespace tc::schedule::sweeps {

struct NormalForm {
  Expr value;
  Expr is_trusted;  ///< Where this fails, the rewrite may have spoilt the value.
};

/// Rewrites `value` so that no reduction waits for another where a running value can stand in for it. What
/// divides all weights of a row applies once, to their sum.
[[nodiscard]] NormalForm to_normal_form(const Expr& value);

}  // namespace tc::schedule::sweeps
