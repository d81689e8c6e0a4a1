#pragma once

#include <variant>

#include "kernel/tiles/register_tile.h"
#include "kernel/tiles/shared_tile.h"

namespace tc::kernel {

inline constexpr int64_t kMostProductColumns = 256;
inline constexpr int64_t kProductDepth = 16;  ///< Terms per instruction.

/// Who drives the tensor cores.
enum class Engine : uint8_t {
  warps,   ///< Each warp loads its fragments (`ldmatrix`) and multiplies them (`mma.sync`).
  groups,  ///< On sm_90, a group starts a product that reads shared memory itself (`wgmma`).
};

using LeftTile = std::variant<PlacedTile, Words>;

/// The words that a thread would give as a left factor, for the first `strips` of `tile` and all its terms.
/// By strip, they come in squares of 16 x 16: the upper row and the lower, and then both eight terms on.
[[nodiscard]] ArrayId load_words(Emitter& emitter, const PlacedTile& tile, int64_t strips);

/// Stores a group's `words` in `tile`, which has their rows as its terms and is transposed. Where one of the
/// thread's `has_rows` fails, that row gets zeros.
void store_words(Emitter& emitter, const Words& words, const std::vector<Expr>& has_rows,
                 const PlacedTile& tile);

/// Products of tiles, by either engine.
///
/// They may run beside the threads that start them. So they come between `begin` and `commit`, and no thread
/// may touch their totals or their words until `await`.
class Cores {
 public:
  Cores(Emitter& emitter, Engine engine) : emitter_(emitter), engine_(engine) {}

  void begin(const std::vector<RegisterTile>& totals) const;
  /// Starts to add the product of the terms that `right` has. Unless `adds`, it replaces the totals.
  void multiply(const RegisterTile& totals, Type element, const LeftTile& left, const PlacedTile& right,
                const Expr& adds) const;
  void commit() const;
  /// Waits for all committed products but those of the last `running` commits. They include those of
  /// `totals`.
  void await(int64_t running, const std::vector<RegisterTile>& totals) const;
  /// Keeps the compiler from moving a use of `totals` past this point. `begin` and `await` do so too.
  void settle(const std::vector<RegisterTile>& totals) const;

 private:
  void multiply_by_groups(const RegisterTile& totals, Type element, const LeftTile& left,
                          const PlacedTile& right, const Expr& adds) const;
  void multiply_by_warps(const RegisterTile& totals, Type element, const LeftTile& left,
                         const PlacedTile& right) const;

  Emitter& emitter_;
  Engine engine_;
};

}  // namespace tc::kernel
