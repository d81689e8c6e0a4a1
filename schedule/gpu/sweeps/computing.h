#pragma once

#include "schedule/gpu/sweeps/multiplier.h"

namespace tc::schedule::sweeps {

/// What a sweep stores: values as those of its outputs, at offsets in terms of their indices and of `split`.
struct Results {
  std::vector<Store> stores;
  Expr split;
};

/// All the work of a group that computes.
void write_computing(const Group& group, const Results& results);

}  // namespace tc::schedule::sweeps
