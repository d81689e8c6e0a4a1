#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <string>
#include <utility>

#include "tests/support/example.h"

namespace tc::test {

/// Sets each option called `knob` to 1, from the last stage on.
inline Example where_offered(const std::string& knob, Example example) {
  for (bool has_changed = true; std::exchange(has_changed, false);) {
    for (const plan::Decision& decision : plan_of(example).decisions) {
      has_changed = decision.name.ends_with("." + knob) && example.options.emplace(decision.name, 1).second;
      if (has_changed) break;
    }
  }
  const std::vector<plan::Decision> decisions = plan_of(example).decisions;
  std::erase_if(example.options, [&](const auto& option) {
    return std::ranges::count(decisions, option.first, &plan::Decision::name) == 0;
  });
  return example;
}

/// Sets every option called `knob`, of which there must be one. Small examples would not choose these paths.
inline Example with(const std::string& knob, Example example, int64_t value = 1) {
  bool is_offered = false;
  for (bool changed = true; std::exchange(changed, false);) {
    for (const plan::Decision& decision : plan_of(example).decisions) {
      if (decision.name.ends_with("." + knob) && example.options.emplace(decision.name, value).second)
        changed = is_offered = true;
    }
  }
  EXPECT_TRUE(is_offered) << "no option `" << knob << "` for " << example.source;
  return example;
}

/// An image-kernel network of `layers`, a letter each: `c` a padded 3x3 window, `v` an unpadded one, `w` a
/// padded 5x5 one, `r` the arc-cosine activation and `p` 2x2 pooling.
inline std::string network(const std::string& layers) {
  std::string body;
  for (const char layer : layers) {
    body += layer == 'r' ? "K = r(K, U, V)  U = r(U, U, U)  V = r(V, V, V)\n"
                         : fmt::format("K = {0}(K)  U = {0}(U)  V = {0}(V)\n", layer);
  }
  return R"(
def dot<T>(T(N,H,W,C) X, T(M,H,W,C) Y) -> (O) { O(n,m,i,j,k,l) +=! X(n,i,j,c) * Y(m,k,l,c) }
def c<T>(T(N,M,H,W,H,W) K) -> (O) {
  O(n,m,i,j,k,l) +=! pad(K(n,m,i+a,j+b,k+a,l+b), 0) / 9 where exists K(n,m,i,j,k,l), a in -1:2, b in -1:2
}
def w<T>(T(N,M,H,W,H,W) K) -> (O) {
  O(n,m,i,j,k,l) +=! pad(K(n,m,i+a,j+b,k+a,l+b), 0) / 25 where exists K(n,m,i,j,k,l), a in -2:3, b in -2:3
}
def v<T>(T(N,M,H,W,H,W) K) -> (O) { O(n,m,i,j,k,l) +=! K(n,m,i+a,j+b,k+a,l+b) where a in 0:3, b in 0:3 }
def p<T>(T(N,M,H,W,H,W) K) -> (O) {
  O(n,m,i,j,k,l) +=! K(n,m,2*i+a,2*j+b,2*k+c,2*l+d) / 16 where a in 0:2, b in 0:2, c in 0:2, d in 0:2
}
def r<T>(T(N,M,H,W,H,W) K, T(N,N,H,W,H,W) U, T(M,M,H,W,H,W) V) -> (O) {
  O(n,m,i,j,k,l) = size * (sqrt(1 - c*c) + c * (3.141592653589793 - acos(c))) / 3.141592653589793
      where size = sqrt(U(n,n,i,j,i,j) * V(m,m,k,l,k,l)), c = min(max(K(n,m,i,j,k,l) / size, -1), 1)
}
def mean<T>(T(N,M,H,W,H,W) K) -> (G) { G(n,m) +=! K(n,m,i,j,k,l) / (H*W*H*W) }
def f<T>(T(N,H,W,C) X, T(M,H,W,C) Y) -> (G) {
  K = dot(X, Y)  U = dot(X, X)  V = dot(Y, Y)
)" + body +
         "G = mean(K) }";
}

/// The name of the first decision about `knob` that `example`'s plan makes.
inline std::string decision_about(const Example& example, const std::string& knob) {
  for (const plan::Decision& decision : plan_of(example).decisions) {
    if (decision.name.ends_with("." + knob)) return decision.name;
  }
  ADD_FAILURE() << "the plan decides no " << knob;
  return knob;
}

/// `example`, with the first decision about each knob overridden in turn.
inline Example with(Example example, std::initializer_list<std::pair<const char*, int64_t>> knobs) {
  for (const auto& [knob, value] : knobs) {
    const std::string name = decision_about(example, knob);
    example.options[name] = value;
  }
  return example;
}

}  // namespace tc::test
