#pragma once

#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "dsl/graph.h"
#include "polyhedral/ir.h"

namespace tc::polyhedral {

struct Tensor {
  std::string name;           ///< For people; not unique.
  Type type = Type::float32;  ///< As stored. A temporary has a held type.
  Extents shape;
  std::optional<int> slot;  ///< The caller's slot (dsl/graph.h). Absent for a temporary.
  Extents strides;          ///< Empty until `lower` lays the tensor out.
  int alignment_bytes = 16;
  bool is_by_value = false;    ///< A scalar that kernels take as a number.
  Extents chunk_stride_bytes;  ///< As in `Operand`; `shape` is then one chunk's.
  /// Of a tensor that an update makes in place: the first version, whose memory and layout it shares.
  std::optional<TensorId> home;
  bool must_be_stored = false;  ///< No fusion may keep it on chip.
};

/// Each element is `value` at its subscripts.
struct Map {};

/// A `Map` that a sweep has taken, with all that it computes on chip inlined. Its value says what it reads,
/// and passes leave it alone.
struct Swept {};

/// As `Map`, but `value` also reads the stage's own tensor, at elements of earlier `times`.
struct Recurrence {
  std::vector<Expr> times;  ///< Affine in the indices, the first most significant.

  /// The tensor has room for only a few steps along `dimension`, and step `first` lies at its start. Other
  /// stages read the last steps where they lie. The stage's own indices and reads still count all steps.
  struct Ring {
    size_t dimension = 0;
    Extent first = 0;
  };
  std::optional<Ring> ring;
};

/// The tensor starts as `initial`. Then each point of the indices where `condition` holds combines `value`
/// into the element at `subscripts`. `condition` implies that these are in range.
struct Scatter {
  Expr initial;  ///< In terms of `element_variables(shape)`.
  std::vector<Expr> subscripts;
  Expr condition;
  std::optional<Op> reduction;  ///< Absent: one of the values wins.
  /// Without a reduction: no two points hit the same element. That is how a slice is written.
  bool is_injective = false;
};

/// Defines no tensor. The call fails if `condition` holds at a point; `value` is then the bad subscript.
struct Check {
  Expr condition;
  std::string message;  ///< With `{}` where the subscript's value goes.
  Extent extent = 0;    ///< For `{extent}` in the message.
};

inline constexpr TensorId kNoTensor = -1;

struct Stage {
  TensorId tensor = kNoTensor;
  /// Variables with ids 0, 1, ... and ranges from 0, none empty. For a `Map` or a `Recurrence` they are
  /// `element_variables` of the tensor's shape.
  std::vector<Expr> indices;
  Expr value;  ///< Of the tensor's held type; the store narrows it. May hold `reduce` nodes.
  std::variant<Map, Recurrence, Scatter, Check, Swept> form;
};

/// A slow way to a value, which kernels call where a guard distrusts the fast one
/// (transform/numerics/rare_cases.h).
struct Fallback {
  std::vector<Expr> variables;
  Expr value;
};

/// A call as pure functions: one stage defines the whole of each tensor that is not an input, and comes
/// before the stages that read it. A tensor without elements has no stage, and nothing reads it.
///
/// Expressions are simplified (algebra/simplify.h) and free of effects. A read out of range is harmless and
/// its value unspecified, so either arm of a `select` may be evaluated; `Check` stages raise the errors.
/// For `Request::add`, an input shares its output's slot. So do all the versions of an output that is written
/// slice by slice: each is a `Scatter` onto the one before, which for `Request::update` is an input at first.
/// No other output of a storage type is read by a stage.
struct Flow {
  std::vector<Tensor> tensors;
  std::vector<Stage> stages;
  std::vector<Fallback> fallbacks;  ///< Mappings add these.
  /// Where the numbers of its option scopes and of its faults' messages start, if a call has several flows.
  int first_scope = 0;
  int first_fault_site = 0;
};

/// One variable per dimension, with the dimension's number as its id and its extent as its range.
[[nodiscard]] std::vector<Expr> element_variables(const Extents& shape);
[[nodiscard]] std::vector<Expr> values_of(const std::vector<Stage>& stages);
/// Every expression that `stage` evaluates.
[[nodiscard]] std::vector<Expr> expressions_of(const Stage& stage);
/// Replaces each of `expressions_of(stage)` by what `change` makes of it.
void change_expressions(Stage& stage, const std::function<Expr(const Expr&)>& change);
/// Typical, for estimates.
[[nodiscard]] double bytes_of(const Tensor& tensor);
/// Adds a temporary, still without a stage.
TensorId add_temporary(Flow& flow, std::string name, Type type, Extents shape);
[[nodiscard]] Expr read_of(const Flow& flow, TensorId tensor, std::vector<Expr> subscripts);
[[nodiscard]] std::string to_string(const Flow& flow);

}  // namespace tc::polyhedral
