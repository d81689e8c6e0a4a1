#pragma once

#include <cstdint>

#include "dsl/expr.h"

namespace tc::dsl {

/// A `Scalar` without its tag, for code that evaluates one node many times.
union Word {
  int64_t integer;
  double real;
};

[[nodiscard]] Word to_word(const Scalar& value);
[[nodiscard]] Scalar to_scalar(Word value, Type type);

/// A function of up to two values. A unary one ignores the second.
using Operation = Word (*)(Word, Word);

/// `op` on operands of the held type `type`. Not for `select` or `cast`.
[[nodiscard]] Operation operation_for(Op op, Type type);
[[nodiscard]] Operation conversion_for(Type from, Type to);

using Loader = Word (*)(const void* elements, int64_t offset);
using Storer = void (*)(void* elements, int64_t offset, Word value);
[[nodiscard]] Loader loader_for(Type type);
[[nodiscard]] Storer storer_for(Type type);

/// A `call` node, looked up once.
class Call {
 public:
  static constexpr size_t kMaxArguments = 4;

  explicit Call(const Node& node);
  [[nodiscard]] Word operator()(const Word* arguments) const;

 private:
  double (*evaluate_)(const double*);
  std::string_view parameters_;
  Operation round_;
};

}  // namespace tc::dsl
