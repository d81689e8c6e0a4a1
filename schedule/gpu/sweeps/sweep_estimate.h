#pragma once

#include "schedule/gpu/sweeps/column_values.h"
#include "schedule/gpu/sweeps/shared_condition.h"
#include "schedule/gpu/sweeps/sweep_layout.h"

namespace tc::schedule::sweeps {

/// About how long a sweep takes in any of its layouts, if main memory keeps up.
class Estimate {
 public:
  Estimate(const Sweep& sweep, const Target& target);

  [[nodiscard]] const Mask& mask() const { return mask_; }
  [[nodiscard]] bool has_column_values() const { return !column_values_.values.empty(); }
  /// Whether there is but one of those, and it takes no arithmetic.
  [[nodiscard]] bool has_lone_column_read() const {
    return column_values_.values.size() == 1 && column_values_.values.front()->kind == Kind::read;
  }
  /// Whether its terms read anything for each row and column.
  [[nodiscard]] bool reads_pairs() const { return reads_pairs_; }
  [[nodiscard]] const std::optional<SharedCondition>& shared_condition() const { return shared_condition_; }
  /// For one row and column.
  [[nodiscard]] double instructions() const { return staged_instructions_; }
  [[nodiscard]] bool has_open_lengths() const { return has_open_lengths_; }
  [[nodiscard]] double us(const SweepLayout& layout) const;

 private:
  /// Of one group, in cycles.
  struct Work {
    double cores = 0;
    double threads = 0;
    double hidden = 0;  ///< What of `cores` runs beside the group's own threads.
    double waits = 0;
    double copied_bytes = 0;  ///< By the whole block.
  };

  [[nodiscard]] double cycles_per_term(const SweepLayout& layout, int64_t strips, int64_t columns,
                                       bool has_words) const;
  void add_phase(const SweepLayout& layout, size_t k, Work& work) const;
  void add_crossing(const SweepLayout& layout, Work& work) const;
  [[nodiscard]] double cycles(const SweepLayout& layout, const Work& work) const;
  [[nodiscard]] double merging_us(const SweepLayout& layout) const;

  const Sweep& sweep_;
  const Target& target_;
  std::vector<const TileProduct*> products_;
  Mask mask_;
  ColumnValues column_values_;
  std::optional<SharedCondition> shared_condition_;
  double shared_savings_;  ///< Instructions for one row and column.
  bool reads_pairs_;
  double density_;
  bool has_open_lengths_ = mask_.has_open_lengths();
  bool is_seldom_live_ = mask_.is_seldom_live();
  double staged_instructions_;             ///< As the next, where the columns' values are staged.
  double instructions_;                    ///< For one row and column.
  std::vector<double> left_instructions_;  ///< Per product, for one element of a computed factor.
};

}  // namespace tc::schedule::sweeps
