#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "dsl/graph.h"
#include "tc/error.h"

namespace tc::dsl {
struct Module;  // dsl/syntax.h
}

namespace tc::polyhedral {

/// A graph that is asked only for its `shapes` may have tensors that pass the limit at some of their sizes.
enum class Need : uint8_t { all, shapes };

/// Inlines the calls of `definition`, settles its types, shapes and ranges for `signature`, and proves its
/// affine accesses in range. Throws `ProgramError` or `ArgumentError`. Thread-safe.
[[nodiscard]] dsl::Graph elaborate(const dsl::Module& module, std::string_view definition,
                                   const dsl::Signature& signature, Need need = Need::all);

/// What the backward pass of a training step needs of the forward pass.
struct Saving {
  std::vector<size_t>
      inputs;  ///< The positions of those that it may read. Of the others it needs the shapes.
  std::vector<size_t> outputs;
  std::vector<std::string> temporaries;  ///< Their names (polyhedral/gradient/saving.h).
  /// Pairs of inputs, of which the first has the gradient of the second, as the terms of a sum do.
  std::vector<std::pair<size_t, size_t>> twins;
};

/// The name of a pass lists a temporary that the definition lacks for the arguments at hand.
struct UnknownTemporary : ArgumentError {
  using ArgumentError::ArgumentError;
};

/// For `forward(f, 0, ...)`, which says which temporaries belong in the place of that 0 (dsl/derived.h).
[[nodiscard]] Saving saving_of(const dsl::Module& module, std::string_view forward,
                               const dsl::Signature& signature);

}  // namespace tc::polyhedral
