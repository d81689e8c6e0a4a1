#pragma once

#include <compare>
#include <optional>
#include <string>
#include <vector>

#include "dsl/graph.h"
#include "dsl/syntax.h"
#include "runtime/device.h"

namespace tc::autotune {

/// What a tuned result holds for.
struct Key {
  std::string program;  ///< From `digest_of`.
  std::string types;    ///< Per slot, as in `float,float,-,+float`: `-` is unused, and `+` is added to.
  bool is_strict = false;
  /// Per slot. An integer scalar that shapes the program has its value here.
  std::vector<dsl::Shape> shapes;
  std::vector<dsl::Strides> strides;
  std::string model;
  int architecture = 0;  ///< On the cpu, the bits of a vector. Zero for the emulator.

  bool operator==(const Key&) const = default;
};

/// Stands for a definition and all that it calls. Names, comments and spacing do not change it.
[[nodiscard]] std::string digest_of(const dsl::Module& module, const dsl::syntax::Definition& definition);

/// `views` has an entry per slot, absent where the call does not touch it.
[[nodiscard]] Key key_of(std::string program, const dsl::Graph& graph, const dsl::Signature& signature,
                         const std::vector<dsl::Request>& requests,
                         const std::vector<std::optional<dsl::TensorView>>& views, bool is_strict,
                         const runtime::Device::Properties& device);

/// How unlike two calls of one program are: each doubling of an extent counts 1, another model 0.5, and
/// another architecture or order in memory 4. Infinite where nothing carries over.
[[nodiscard]] double distance_between(const Key& left, const Key& right);

}  // namespace tc::autotune
