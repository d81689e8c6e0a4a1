#pragma once

#include <algorithm>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "schedule/gpu/sweeps/form_sweeps.h"
#include "transform/products/product.h"

namespace tc::schedule {

/// A sum whose `term` is 0 unless `test` holds. As under any mask, a factor that is 0 makes a product 0.
struct SparseSum {
  TensorId tensor = kNoTensor;  ///< Of the stage that holds it.
  Variables kept;               ///< The indices of that stage which it uses.
  Variables summed;
  Expr term;
  Expr test;

  [[nodiscard]] bool sums_over(const Expr& variable) const {
    return std::ranges::count(summed, variable) > 0;
  }
};

/// Replaces each sparse sum of floating terms by what `change` gives, unless that is null. `change` may add
/// stages. A term has the formulas of the temporaries through which it reaches its test.
void change_sparse_sums(Flow& flow, const std::set<TensorId>& streamed,
                        const std::function<bool(const Expr&)>& is_test,
                        const std::function<Expr(const SparseSum&)>& change);

/// Takes just one term for each row of a sparse sum, by a gather or a scatter.
class LoneTerms {
 public:
  /// Its temporaries serve `parent`. They come after the stage of `earliest`, if there is one.
  LoneTerms(Context& context, TensorId parent, TensorId earliest = kNoTensor)
      : context_(context), flow_(context.flow), parent_(parent), earliest_(earliest) {}

  /// Whether `term` needs a temporary with an element for each row and column, which is not to be stored.
  /// `place` tells the rows.
  [[nodiscard]] bool needs_all_pairs(const Expr& term, const Expr& column, const Expr& place) const;
  /// The sum of `term` over the points of `sum` whose `column` is `place`, which may be out of range.
  Expr total(const SparseSum& sum, const Expr& term, const Expr& column, const Expr& place);
  /// A read of a new temporary.
  Expr store(const char* name, const Variables& variables, const Expr& value);
  /// For the gathers and scatters so far.
  [[nodiscard]] double us() const { return us_; }

 private:
  Expr gathered(const SparseSum& sum, const Expr& term, const Expr& column, const Expr& place);
  Expr scattered(const SparseSum& sum, const Expr& term, const Expr& column, const Expr& place);
  void count(const Variables& points, double bytes_each);
  std::string role(const char* name);
  void insert(Stage stage);

  Context& context_;
  Flow& flow_;
  TensorId parent_;
  TensorId earliest_;
  int tables_ = 0;
  double us_ = 0;
};

}  // namespace tc::schedule
