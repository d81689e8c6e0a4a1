#pragma once

#include <optional>
#include <vector>

#include "kernel/ir.h"

// On the host, the threads of a block are the lanes of a vector, and run in lockstep.
namespace tc::kernel {

/// How a local's value differs from lane to lane.
struct Spread {
  /// What it grows by with each lane, for an address in elements: 0 if all lanes agree. Absent if there is no
  /// such rule, so that it takes a vector to hold it.
  std::optional<int64_t> stride = 0;
  bool may_be_nan = false;
  int depth = 0;  ///< How many branches and loops around its definition some lanes may skip.

  [[nodiscard]] bool is_uniform() const { return stride == 0; }
  bool operator==(const Spread&) const = default;
};

class Spreads {
 public:
  Spreads(const ir::Function& function, int lanes);

  [[nodiscard]] Spread of(const ir::Value& value) const;
  [[nodiscard]] bool is_uniform(const ir::Value& value) const { return of(value).is_uniform(); }
  /// Whether some lanes may leave `loop` before others.
  [[nodiscard]] bool diverges(const ir::Loop& loop) const;
  /// Whether `address` is, or points into, an array that each lane has for itself. Such arrays are
  /// interleaved, so that an element of all lanes is one vector.
  [[nodiscard]] bool is_private(const ir::Value& address) const;

 private:
  void walk(const ir::Block& block, int depth);
  [[nodiscard]] Spread result_of(const ir::Compute& compute) const;
  [[nodiscard]] Spread result_of(const ir::Offset& offset);
  [[nodiscard]] Spread result_of(const ir::Call& call) const;
  /// Makes the local's spread cover `spread` too.
  void widen(ir::LocalId variable, const Spread& spread, bool is_masked);

  const ir::Function& function_;
  int lanes_;
  std::vector<Spread> locals_;
  std::vector<bool> is_private_;
};

}  // namespace tc::kernel
