#pragma once

#include <string>
#include <vector>

namespace tc::schedule {

struct Bundle;   // schedule/assembly/launches.h
struct Context;  // schedule/groups/group.h

/// What a plan costs and why, for people.
struct Account {
  struct Step {
    double estimate_us = 0;  ///< For one chunk.
    bool uses_tensor_cores = false;
  };

  std::vector<Step> steps;
  std::vector<std::string> stored;        ///< Each temporary in memory, and why it is there.
  std::vector<std::string> cores_unused;  ///< Why products do not run on the tensor cores.
};

/// Adds the steps of one section.
void add_steps(Account& account, const Context& context, const std::vector<Bundle>& bundles);

}  // namespace tc::schedule
