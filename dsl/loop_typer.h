#pragma once

#include "dsl/scope.h"

namespace tc::dsl {

/// Opens and closes the loops of a definition in `scope`, as its statements are typed in order.
///
/// A call binds its names to new tensors, but the next pass starts from the old ones. So each pass ends with
/// steps that copy the new tensors into the old, for the names that it may read before it writes them.
class LoopTyper {
 public:
  LoopTyper(Scope& scope, typed::Definition& result) : scope_(scope), result_(result) {}

  /// Comes before the statement at `position`, and after the last with their number.
  void reach(size_t position);
  /// Appends `step` to the result, inside the loops that are open.
  const typed::Step& add(typed::Step step);

 private:
  void open(const syntax::Loop& loop);
  void close();
  void copy(TensorId source, const syntax::Name& name, TensorId target);

  Scope& scope_;
  typed::Definition& result_;
};

}  // namespace tc::dsl
