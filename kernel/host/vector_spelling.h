#pragma once

#include <map>
#include <string>

#include "kernel/host/spread.h"

namespace tc::kernel {

/// Spells the values of one function as vectors, in terms of runtime/cpu/vectors.h. A `bool` is a mask.
class VectorSpelling {
 public:
  VectorSpelling(const ir::Function& function, const Spreads& spreads, int lanes, int64_t vector_bytes);

  [[nodiscard]] Type type_of(const ir::Value& value) const;
  [[nodiscard]] std::string vector_type(Type type) const;
  /// As the function holds it: a number, the first lane's where there is a stride, or else a vector.
  [[nodiscard]] std::string held(const ir::Value& value) const;
  /// Cast to `type`.
  [[nodiscard]] std::string vector(const ir::Value& value, Type type) const;
  [[nodiscard]] std::string mask(const ir::Value& value) const { return vector(value, Type::boolean); }
  /// Its number in the lane called `lane`.
  [[nodiscard]] std::string in_lane(const ir::Value& value) const;

  [[nodiscard]] std::string cast_vector(const std::string& text, Type from, Type to) const;
  [[nodiscard]] std::string cast_number(const std::string& text, Type from, Type to) const;

  /// For a result that is a vector.
  [[nodiscard]] std::string vector_operation(const ir::Compute& compute) const;
  /// For any other, with the same bits. Empty where a GPU's spelling serves.
  [[nodiscard]] std::string number_operation(const ir::Compute& compute) const;

 private:
  [[nodiscard]] std::string as_mask(const std::string& comparison) const;
  [[nodiscard]] std::string added_word_product(const ir::Compute& compute) const;
  [[nodiscard]] std::string wrapped_sum(const ir::Compute& compute, Type type) const;
  [[nodiscard]] std::string operator_on_vectors(const ir::Compute& compute, Type type) const;
  [[nodiscard]] std::string by_power_of_two(const ir::Compute& compute, Type type) const;
  [[nodiscard]] std::string lane_by_lane(const ir::Compute& compute, Type type) const;

  const ir::Function& function_;
  const Spreads& spreads_;
  int lanes_;
  std::map<ir::LocalId, const ir::Compute*> word_products_;
  Type mask_type_ = Type::int32;
};

}  // namespace tc::kernel
