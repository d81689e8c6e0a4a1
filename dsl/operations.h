#pragma once

#include <cstdint>

#include "dsl/op_table.h"

namespace tc::dsl {

[[nodiscard]] Word to_word(const Scalar& value);
[[nodiscard]] Scalar to_scalar(Word value, Type type);

[[nodiscard]] Operation conversion_for(Type from, Type to);
/// The evaluation of a node that applies an operator other than `select`.
[[nodiscard]] Operation operation_of(const Node& node);

using Loader = Word (*)(const void* elements, int64_t offset);
using Storer = void (*)(void* elements, int64_t offset, Word value);
[[nodiscard]] Loader loader_for(Type type);
[[nodiscard]] Storer storer_for(Type type);

/// The evaluation of a node that applies a function, looked up once.
class Call {
 public:
  static constexpr size_t kMaxArguments = 4;

  explicit Call(const Node& node);
  [[nodiscard]] Word operator()(const Word* arguments) const;

 private:
  const OpInfo* info_;
  double (*evaluate_)(const double*);
  Operation round_;
};

}  // namespace tc::dsl
