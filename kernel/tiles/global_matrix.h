#pragma once

#include <optional>
#include <vector>

#include "kernel/tiles/shared_tile.h"

namespace tc::kernel {

/// A 16-bit matrix in global memory that can be copied in aligned vectors. Its offset and its guard may use
/// other variables than those of its axes, and so stand for a batch of matrices.
struct GlobalMatrix {
  TensorId tensor = kNoTensor;
  Expr own;  ///< The variables for its two axes. Beyond their ranges the elements are 0.
  Expr depth;
  Expr offset;
  Expr guard;                  ///< Where it fails, the element is 0.
  bool is_transposed = false;  ///< Vectors run along `own`.
  /// Its rows may end within a vector, so only the copy engine can take it.
  bool is_ragged = false;
};

/// How tiles of one shape are taken from a matrix.
struct TileCopy {
  /// With `has_runs`, the tile's rows in shared memory are shuffled by `RegisterTile::in_runs`, in runs of 8.
  TileCopy(GlobalMatrix from, const SharedTile& to, bool has_runs);

  /// Lets the copy engine do it, if that can describe the matrix.
  void try_copy_engine();

  /// The tile from `first_own` and `first_term` on, where the other `variables` have these `values`.
  struct Place {
    Expr first_own;
    Expr first_term;
    std::vector<Expr> variables;
    std::vector<Expr> values;
  };

  /// Starts `Primitive::copy`s, for some threads among which `thread` numbers this one from 0.
  void start_by_threads(Emitter& emitter, const Place& place, const PlacedTile& to, const Expr& thread) const;
  /// For one thread, if there is a `map`. All the bytes of the tile are reported to `barrier`.
  void start_by_engine(Emitter& emitter, const Place& place, const PlacedTile& to,
                       const ir::Address& barrier) const;

  GlobalMatrix matrix;
  SharedTile shape;
  bool is_shuffled = false;
  std::optional<TensorMap> map;
  Expr batch;  ///< What the other variables add to the map's last coordinate.
};

}  // namespace tc::kernel
