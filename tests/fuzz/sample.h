#pragma once

#include <string>
#include <vector>

#include "dsl/graph.h"
#include "tests/fuzz/dice.h"

namespace tc::fuzz {

/// Floating data lies within this distance of zero.
inline constexpr double kLargestReal = 2;
inline constexpr double kCoarseGrid = 0.25;

/// A tensor that the caller passes, somewhere in a buffer of random data. All lengths are in elements.
struct Operand {
  std::string name;
  dsl::Shape shape;
  dsl::Strides strides;
  int64_t offset = 0;
  int64_t buffer_size = 0;
  double grid = kCoarseGrid;    ///< Floating data are multiples of this.
  double scale = 1;             ///< Multiplies floating data, and their grid.
  bool is_sparse = false;       ///< All but a few floating elements are zero.
  int64_t largest_integer = 4;  ///< Zero stands for any bits.
  bool has_specials = false;    ///< A few floating elements are infinite or NaN.
};

struct Parameter : Operand {
  dsl::Type type = dsl::Type::float32;
};

struct Result : Operand {
  dsl::Request request = dsl::Request::write;
  double tolerance = 0;  ///< The most that two correct evaluations differ by, in any element.
};

/// A valid program whose last definition is to be called, with all else that decides its kernels.
struct Sample {
  std::string_view theme;
  std::string source;
  std::vector<Parameter> parameters;
  std::vector<Result> results;
  bool is_strict = false;
  bool takes_transforms = false;  ///< Whether convolutions that can go through an FFT do so.
  bool is_hard = false;           ///< Its data is near overflow, or cancels, or grows, on purpose.
  double unit = 0;                ///< The relative error of one rounding.
  int architecture = 0;           ///< Of the typical card to plan for. Zero stands for the device itself.
  /// A small device, or little shared or scratch memory, has small tensors mapped as large ones are. Zero
  /// keeps the device's own figure.
  int multiprocessors = 0;
  int64_t shared_bytes = 0;
  int64_t scratch_bytes = 0;
  /// Which candidate each knob takes, found by the hash of its name. Zero leaves it to the heuristic.
  std::vector<int64_t> knobs;
  int64_t raised_flags = 0;  ///< Likewise a bit per flag, to switch on what the heuristic leaves off.
};

[[nodiscard]] Sample generate(Dice& dice);
/// As a definition's header has it.
[[nodiscard]] std::string declaration_of(const Parameter& parameter);

}  // namespace tc::fuzz
