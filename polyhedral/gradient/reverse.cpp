#include "polyhedral/gradient/reverse.h"

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>
#include <set>
#include <utility>
#include <vector>

#include "dsl/algebra/floating.h"
#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "dsl/statement.h"
#include "polyhedral/dataflow/flow.h"
#include "polyhedral/gradient/cycles.h"
#include "polyhedral/gradient/gaps.h"
#include "polyhedral/gradient/gathers.h"
#include "polyhedral/gradient/shares.h"
#include "polyhedral/gradient/symmetries.h"
#include "polyhedral/gradient/transpose.h"

namespace tc::polyhedral {
namespace {

using dsl::Adjoint;

/// A read whose subscripts come from data, and the gradient by it.
struct Gather {
  std::vector<Expr> points;
  Expr read;
  Adjoint adjoint;
  bool has_gaps = false;
};

/// The gradient by one tensor, while its readers add to it.
struct Gradient {
  std::vector<Expr> parts;  ///< In terms of the tensor's `element_variables`.
  /// Per dimension, the first that had the same subscript in every read. Off that diagonal all parts are 0.
  std::vector<size_t> twins;
  Expr reach = dsl::make_boolean(false);  ///< The elements that are certainly no gaps.
  Expr total;                             ///< The sum of the parts, once all are there.
  std::vector<Gather> gathers;            ///< Those that take few of the elements. They are in no part yet.
};

/// An expression that is evaluated at some points, and the gradient by it.
struct Site {
  std::vector<Expr> points;
  Expr value;
  Adjoint adjoint;
  Expr gradient;  ///< The factor of the adjoint that is 0 in the gaps.
  bool has_gaps = false;
  bool is_whole = false;  ///< It is a part of its statement as written, with all that it gets from there.
};

/// `left + right`, with a last factor that they share taken once, as a softmax's exponential.
Expr factored_sum(const Expr& left, const Expr& right) {
  if (!is_apply(left, Op::multiply) || !is_apply(right, Op::multiply) ||
      left->operands[1] != right->operands[1])
    return compute(Op::add, {left, right});
  return compute(Op::multiply,
                 {compute(Op::add, {left->operands[0], right->operands[0]}), left->operands[1]});
}

class Reverser {
 public:
  Reverser(Writer& writer, const Versions& versions, Use use)
      : writer_(writer), versions_(versions), use_(use), gathers_(writer, versions) {}

  std::vector<TensorId> run(const std::vector<Seed>& seeds, const std::vector<TensorId>& inputs) {
    for (const TensorId input : inputs) mark_varying(input);
    for (const Version& version : versions_.all()) {
      if (std::ranges::any_of(version.sources(), [&](TensorId source) { return varying_.contains(source); }))
        mark_varying(version.tensor);
    }
    for (const Seed& seed : seeds) {
      results_.insert(seed.tensor);
      if (varying_.contains(seed.tensor))
        add_part(writer_.read(seed.tensor), {{{}, seed.value}, dsl::make_boolean(!seed.has_gaps)});
    }
    auto cycle = versions_.cycles().rbegin();
    for (size_t position = versions_.all().size(); position-- > 0;) {
      for (; cycle != versions_.cycles().rend() && cycle->end == position + 1; ++cycle) close(*cycle);
      undo(position);
    }
    std::vector<TensorId> totals;
    for (const TensorId input : inputs)
      totals.push_back(writer_.define(name_for(input), writer_.shape_of(input), sum_of_parts(input)));
    return totals;
  }

 private:
  void mark_varying(TensorId tensor) {
    const dsl::TensorInfo info = writer_.info_of(tensor);
    if (dsl::is_floating(info.type) && count_of_elements(info.shape) != 0) varying_.insert(tensor);
  }

  [[nodiscard]] std::string name_for(TensorId tensor) const { return "d" + writer_.info_of(tensor).name; }

  [[nodiscard]] BearingOf bearings() const {
    return [this](TensorId tensor) {
      if (!gradients_.contains(tensor)) return Bearing::none;
      return results_.contains(tensor) ? Bearing::direct : Bearing::through_readers;
    };
  }

  [[nodiscard]] Expr sum_of_parts(TensorId tensor) const {
    if (!gradients_.contains(tensor)) return real(dsl::held_type(writer_.info_of(tensor).type), 0);
    const std::vector<Expr>& parts = gradients_.at(tensor).parts;
    return std::accumulate(parts.begin() + 1, parts.end(), parts.front(), factored_sum);
  }

  /// Adds `part`, which the readers of `read` give to each element, to the gradient by its tensor.
  void add_part(const Expr& read, const Part& part) {
    constexpr size_t kMostParts = 32;  // Keeps expressions shallow, however many readers there are.
    const Adjoint plain = simplified(part.adjoint);
    if (is_false(all_of(plain.conditions))) return;
    Gradient& gradient = gradients_[read->id];
    gradient.twins.resize(read->operands.size());
    const std::vector<size_t> before = gradient.twins;
    for (size_t d = 0; d < before.size(); ++d) {
      size_t& twin = gradient.twins[d];
      while (before[twin] != before[d] || read->operands[twin] != read->operands[d]) ++twin;
    }
    gradient.reach = either_reach(gradient.reach, part.reach);
    if (gradient.parts.size() == kMostParts) {
      const TensorId sum =
          writer_.define(name_for(read->id), writer_.shape_of(read->id), sum_of_parts(read->id));
      gradient.parts = {writer_.read(sum)};
    }
    gradient.parts.push_back(simplify(plain.or_zero()));
  }

  [[nodiscard]] Expr guarded(const Expr& value, const Expr& gradient) const {
    return use_ == Use::as_values ? zero_in_gaps(value, gradient) : value;
  }

  /// Whether `sum` is a short formula of the sums over some rows. Without a tensor of its own, it does not
  /// keep those from sharing a kernel with the pass over the rows that follows, as in a normalisation.
  [[nodiscard]] bool is_row_formula(const Expr& sum) const {
    constexpr size_t kMostOperations = 24;
    const auto is_row_sum = [&](const Expr& read) { return row_sums_.contains(read->id); };
    return std::ranges::any_of(dsl::collect({sum}, Kind::read), is_row_sum) &&
           dsl::collect({sum}, Kind::apply).size() <= kMostOperations;
  }

  [[nodiscard]] bool is_held_in(const Expr& value, Type type) const {
    return value->kind == Kind::read &&
           (rounded_.contains(value->id) ? rounded_.at(value->id) : writer_.info_of(value->id).type) == type;
  }

  /// The 16-bit type of the operands of the product in `tensor`, if only one statement reads that.
  [[nodiscard]] std::optional<Type> lone_product_type(TensorId tensor) const {
    const Version* const version = versions_.find(tensor);
    return version != nullptr && versions_.readers_of(tensor).size() == 1 ? version->operand_type
                                                                          : std::nullopt;
  }

  /// That type, if `version` adds a bias of the same to such a product.
  [[nodiscard]] std::optional<Type> type_of_added_bias(const Version& version) const {
    const std::optional<Type> type = version.old && version.statement.reduction == Op::add
                                         ? lone_product_type(*version.old)
                                         : std::nullopt;
    return type && is_held_in(version.statement.value, *type) ? type : std::nullopt;
  }

  /// Likewise within a statement: such a bias sums the product's gradient as it is stored, rounded.
  void share_with_biases(const Site& site, std::vector<dsl::Reached>& all) {
    for (dsl::Reached& product : all) {
      const std::optional<Type> type =
          product.node->kind == Kind::read ? lone_product_type(product.node->id) : std::nullopt;
      const Expr value = product.adjoint.value;
      if (!type || site.has_gaps || count_of(unused_by(product.node, site.points)).typical() > 1 ||
          is_held_in(simplify(value), *type))
        continue;
      const auto is_bias = [&](const dsl::Reached& other) {
        return is_held_in(other.node, *type) && count_of(unused_by(other.node, site.points)).typical() > 1 &&
               other.adjoint.value == value && other.adjoint.conditions.empty() &&
               product.adjoint.conditions.empty();
      };
      const auto bias = std::ranges::find_if(all, is_bias);
      if (bias == all.end()) continue;
      bias->adjoint.value = product.adjoint.value = writer_.tabulate(
          name_for(product.node->id), site.points, cast(value->type, cast(*type, simplify(value))));
      rounded_[bias->adjoint.value->id] = *type;
    }
  }

  /// The operand of a 16-bit product is rounded, as the forward pass's operands were.
  Expr total_for(const Version& version) {
    Expr sum = sum_of_parts(version.tensor);
    const Extents shape = writer_.shape_of(version.tensor);
    const bool is_copy = sum->kind == Kind::read && writer_.shape_of(sum->id) == shape &&
                         sum == simplify(writer_.read(sum->id));
    const std::optional<Type> narrow =
        version.operand_type ? version.operand_type : type_of_added_bias(version);
    if (is_copy && (!narrow || is_held_in(sum, *narrow))) return sum;
    if (!version.is_contraction && is_broadcast(version.tensor) && is_row_formula(sum)) return sum;
    if (narrow) sum = cast(sum->type, cast(*narrow, sum));
    const TensorId total = writer_.define(name_for(version.tensor), shape, sum);
    if (narrow) rounded_[total] = *narrow;
    return simplify(writer_.read(total));
  }

  /// Adds what each pass of a loop gets from the next.
  void close(const Cycle& cycle) {
    std::vector<Seed> seeds;
    for (const auto& [tensor, result] : cycle.results) {
      if (gradients_.contains(result))
        seeds.push_back({tensor, sum_of_parts(result), is_partly_reached(result)});
    }
    std::vector<TensorId> states;
    for (const auto& [state, history] : cycle.histories) {
      if (varying_.contains(cycle.results.at(state))) states.push_back(state);
    }
    if (seeds.empty() || states.empty()) return;
    for (const auto& [state, rest] : carry_back(writer_, versions_, cycle, states, seeds, use_)) {
      results_.insert(cycle.results.at(state));
      add_part(writer_.read(cycle.results.at(state)), {{{}, writer_.read(rest)}, dsl::make_boolean(false)});
    }
  }

  /// Only the first row of a history comes from before its loop.
  void undo_history(const Version& history) {
    if (!varying_.contains(history.first_state)) return;
    std::vector<Expr> element = element_variables(writer_.shape_of(history.first_state));
    element.insert(element.begin(), integer(0));
    const Expr first = substitute(sum_of_parts(history.tensor), history.written, element);
    add_part(writer_.read(history.first_state), {{{}, first}, dsl::make_boolean(false)});
  }

  void undo(size_t position) {
    const Version& version = versions_.all()[position];
    if (!gradients_.contains(version.tensor)) return;
    if (!version.looped.empty()) return undo_history(version);
    if (is_broadcast(version.tensor) && shifts_cancel(writer_, versions_, version.tensor, bearings())) {
      gradients_.erase(version.tensor);
      return;
    }
    writer_.place = version.statement.place;
    if (undo_gathers(version)) return;
    const Shares shares = shares_in(writer_, version);
    Gradient& gradient = gradients_.at(version.tensor);
    gradient.total =
        version.statement.times.empty() ? total_for(version) : run_backwards(version, shares.of_term);
    if (version.old && varying_.contains(*version.old)) {
      Expr value = compute(Op::multiply, {gradient.total, shares.of_old.value});
      if (version.statement.reduction == Op::multiply && is_partly_reached(version.tensor))
        value = guarded(value, gradient.total);
      const Expr reach = all_of({gradient.reach, reach_of(shares.of_old.conditions)});
      add_part(writer_.read(*version.old), {{shares.of_old.conditions, value}, reach});
    }
    if (count_of(version.statement.indices) == 0) return;
    std::set<TensorId> sources = version.sources();
    std::erase_if(sources, [&](TensorId source) {
      return !varying_.contains(source) || exchange_sums(source, position);
    });
    Site site = site_of(version, shares.of_term, gradient.total);
    Expr reach = at_target(version, gradient.reach);
    if (version.statement.times.empty()) keep_to_diagonal(site, reach, version, gradient.twins);
    site.has_gaps = !is_reached(site.points, reach);
    site.is_whole = site.points == version.statement.indices;
    // A contraction stays plain, so that it can be mapped as one.
    if (version.is_contraction) site.gradient = nullptr;
    writer_.narrow_type = version.operand_type;
    descend(site, sources, version);
    writer_.narrow_type.reset();
  }

  /// Gathers of the same elements become one, or each fork in the statements would double their number.
  void add_gather(const Gather& gather) {
    std::vector<Gather>& gathers = gradients_[gather.read->id].gathers;
    const auto same = std::ranges::find_if(gathers, [&](const Gather& other) {
      return other.read == gather.read && other.points == gather.points;
    });
    if (same == gathers.end()) return gathers.push_back(gather);
    same->adjoint = {{}, simplify(make_apply(Op::add, {same->adjoint.or_zero(), gather.adjoint.or_zero()}))};
    same->has_gaps = true;
  }

  /// Undoes `version` at just the gathered elements, if no others have a gradient. Else it gives false, and
  /// the gathers become parts.
  bool undo_gathers(const Version& version) {
    const bool is_all = gradients_.at(version.tensor).parts.empty();
    std::set<TensorId> sources = version.sources();
    std::erase_if(sources, [&](TensorId source) { return !varying_.contains(source); });
    for (const Gather& gather : std::exchange(gradients_.at(version.tensor).gathers, {})) {
      if (is_all) {
        descend(site_of(version, gather), sources, version);
      } else {
        add_part(gather.read,
                 transpose(writer_, name_for(version.tensor), gather.points, gather.read, gather.adjoint));
      }
    }
    return is_all;
  }

  /// The statement of `version`, at the elements that `gather` takes.
  Site site_of(const Version& version, const Gather& gather) {
    const Gathered terms = gathers_.terms_of(gather.points, gather.read);
    const Expr gradient = simplify(
        writer_.tabulate(name_for(version.tensor), gather.points, simplify(gather.adjoint.or_zero())));
    Site site{gather.points, terms.value, {gather.adjoint.conditions, gradient}, gradient, gather.has_gaps};
    site.points.insert(site.points.end(), terms.summed.begin(), terms.summed.end());
    site.adjoint.conditions.push_back(terms.condition);
    return site;
  }

  /// `value`, which is in terms of the version's elements, at a point of its statement.
  [[nodiscard]] Expr at_target(const Version& version, const Expr& value) const {
    return substitute(value, element_variables(writer_.shape_of(version.tensor)),
                      version.statement.target->operands);
  }

  [[nodiscard]] Site site_of(const Version& version, const Adjoint& share, const Expr& total) const {
    const Expr element = at_target(version, total);
    return {version.statement.indices,
            version.statement.value,
            {share.conditions, compute(Op::multiply, {element, share.value})},
            element};
  }

  /// Leaves out the points whose elements nothing reads.
  static void keep_to_diagonal(Site& site, Expr& reach, const Version& version,
                               const std::vector<size_t>& twins) {
    for (size_t d = 0; d < twins.size(); ++d) {
      const Expr& index = version.written[d];
      const Expr& twin = version.written[twins[d]];
      if (index == twin || index->kind != Kind::variable || twin->kind != Kind::variable ||
          range_of(index) != range_of(twin) || std::ranges::count(site.points, twin) == 0)
        continue;
      std::erase(site.points, index);
      site.adjoint.conditions = substitute(site.adjoint.conditions, {index}, {twin});
      for (Expr* part : {&site.value, &site.adjoint.value, &site.gradient, &reach})
        *part = substitute(*part, {index}, {twin});
    }
  }

  /// Whether `node` has one value for many of `points`, so that its gradient had better be summed before it
  /// is carried on. The values of a window would be many more than the elements that it reads, and so would
  /// those of a small parameter times a function of several indices.
  [[nodiscard]] bool is_shared(const Expr& node, const std::vector<Expr>& points) const {
    Expr bare = node;
    while (is_apply(bare, Op::cast)) bare = Expr(bare->operands[0]);
    const std::vector<Expr> reads = dsl::collect({node}, Kind::read);
    const auto is_read_along = [&](const Expr& index) {
      return std::ranges::any_of(reads, [&](const Expr& read) { return dsl::uses(read, index); });
    };
    return bare->kind != Kind::read && count_of(unused_by(node, points)).typical() > 1 &&
           std::ranges::count_if(used_by(node, points), std::not_fn(is_read_along)) < 2 &&
           std::ranges::all_of(reads, [&](const Expr& read) {
             const auto is_simple = [](const Expr& subscript) { return subscript->variables.size() < 2; };
             return std::ranges::all_of(read->operands, is_simple) &&
                    is_true(in_range(read->operands, writer_.shape_of(read->id)));
           });
  }

  /// Hands the gradient at `site` to the `sources` that it reads.
  void descend(const Site& site, const std::set<TensorId>& sources, const Version& owner) {
    const auto varies = [&](const Expr& read) { return sources.contains(read->id); };
    const auto stops = [&](const Expr& node) { return is_shared(node, site.points); };
    std::vector<dsl::Reached> all =
        dsl::pull_back(site.value, site.adjoint, varies, stops, versions_.masked());
    share_with_biases(site, all);
    for (const dsl::Reached& reached : all) {
      const Expr& node = reached.node;
      Adjoint adjoint = simplified(reached.adjoint);
      if (is_false(all_of(adjoint.conditions))) continue;
      for (Expr& condition : adjoint.conditions) condition = gathers_.recomputed(site.points, condition);
      adjoint.value = gathers_.recomputed(site.points, adjoint.value);
      if (site.has_gaps && site.gradient) adjoint.value = guarded(adjoint.value, site.gradient);
      if (node->kind == Kind::read) {
        if (gathers_.is_sparse(site.points, node)) {
          add_gather({site.points, node, adjoint, site.has_gaps});
          continue;
        }
        const Part part = transpose(writer_, name_for(node->id), site.points, node, adjoint);
        note_sum(part.adjoint.value, owner);
        add_part(node, {part.adjoint, site.has_gaps ? dsl::make_boolean(false) : part.reach});
        continue;
      }
      if (site.is_whole && adjoint.conditions.empty() && exchange_sums(node, sources, owner)) continue;
      const Adjoint sum = add_up(writer_, name_for(owner.tensor) + "_part", used_by(node, site.points),
                                 {unused_by(node, site.points), adjoint});
      note_sum(sum.value, owner);
      const bool is_partial = site.has_gaps || sum.conditions != adjoint.conditions;
      descend({used_by(node, site.points), node, sum, sum.value, is_partial, site.is_whole}, sources, owner);
    }
  }

  void note_sum(const Expr& sum, const Version& reader) {
    if (sum->kind == Kind::read && !reader.is_contraction) row_sums_.insert(sum->id);
  }

  /// What an element of a recurrence gets from the later ones, per read by which they take it.
  std::vector<PendingSum> handed_back(const Version& version, const Site& site) {
    const auto is_own = [&](const Expr& read) { return read->id == version.tensor; };
    const std::vector<dsl::Reached> reads =
        dsl::pull_back(site.value, site.adjoint, is_own, nullptr, versions_.masked());
    std::vector<PendingSum> sums;
    Expr reach = gradients_.at(version.tensor).reach;
    for (const auto& [read, adjoint] : reads) {
      sums.push_back(gather_at_element(writer_, site.points, read, simplified(adjoint)).value());
      reach = either_reach(reach, sums.back().reach);
    }
    // If each element is read from outside or by a later one, then by induction none is a gap.
    if (use_ != Use::as_values || is_reached(element_variables(writer_.shape_of(version.tensor)), reach))
      return sums;
    for (size_t k = 0; k < reads.size(); ++k) {
      Adjoint adjoint = simplified(reads[k].adjoint);
      const Expr safe = zero_in_gaps(adjoint.value, site.gradient);
      if (safe == adjoint.value) continue;
      if (reads.size() == 1 && count_of(sums[k].summed) == 1) {
        adjoint.conditions.push_back(is_harmless(version, site, {reads[k].node, adjoint}));
      } else {
        adjoint.value = safe;
      }
      sums[k] = gather_at_element(writer_, site.points, reads[k].node, adjoint).value();
    }
    return sums;
  }

  /// Whether a step of a chain can hand back its gradient without making NaN of a gap. A test of the gradient
  /// itself would keep the chain from being a scan, so a scan of its own marks the steps that have any.
  Expr is_harmless(const Version& version, const Site& site, const dsl::Reached& earlier) {
    const dsl::TensorInfo info = writer_.info_of(version.tensor);
    const Expr zero = real(info.type, 0);
    const Expr one = real(info.type, 1);
    const Expr used = writer_.read(writer_.add_tensor(info.name + "_used", info.type, info.shape));
    const Expr is_used = at_target(version, used);
    const PendingSum later =
        gather_at_element(writer_, site.points, earlier.node, {earlier.adjoint.conditions, is_used}).value();
    const Expr own = select(compute(Op::equal, {sum_of_parts(version.tensor), zero}), zero, one);
    writer_.write_recurrence({.indices = element_variables(info.shape),
                              .target = used,
                              .value = compute(Op::max, {own, simplify(later.terms.or_zero())})});
    const Expr slope = replace({earlier.adjoint.value}, {simplify(site.gradient)}, {one}).front();
    return compute(Op::logical_or, {compute(Op::less, {zero, is_used}), is_finite(slope)});
  }

  /// The gradient by a recurrence is one too: each element also gets what the later ones that read it hand
  /// back.
  Expr run_backwards(const Version& version, const Adjoint& share) {
    const dsl::TensorInfo info = writer_.info_of(version.tensor);
    const TensorId total = writer_.add_tensor(name_for(version.tensor), info.type, info.shape);
    const Site site = site_of(version, share, writer_.read(total));
    const std::vector<PendingSum> sums = handed_back(version, site);
    Extent longest = 1;
    for (const PendingSum& sum : sums) longest = greater(longest, count_of(sum.summed));
    dsl::Statement statement{.indices = element_variables(info.shape), .target = writer_.read(total)};
    std::vector<Expr> terms{sum_of_parts(version.tensor)};
    // A statement has one reduction, so all the sums share an index.
    const Expr step = dsl::make_variable(static_cast<int>(info.shape.size()), {0, longest - 1});
    if (longest != 1) {
      statement.value = terms.front();
      terms.clear();
      writer_.write(statement);
      statement.indices.push_back(step);
      statement.reduction = Op::add;
    }
    for (const PendingSum& sum : sums) {
      const Expr term = flattened({simplify(sum.terms.or_zero())}, sum.summed, step).front();
      terms.push_back(select(in_range(step, count_of(sum.summed)), term, real(info.type, 0)));
    }
    statement.value = fold(Op::add, terms);
    writer_.write_recurrence(statement);
    return simplify(writer_.read(total));
  }

  [[nodiscard]] bool is_broadcast(TensorId tensor) const {
    const int64_t elements = count_of_elements(writer_.shape_of(tensor)).typical();
    return std::ranges::any_of(versions_.readers_of(tensor), [&](size_t reader) {
      return count_of(versions_.all()[reader].statement.indices).typical() > elements;
    });
  }

  /// A sum that was undone only at gathered elements has none.
  [[nodiscard]] bool have_totals(const std::vector<Proportion>& proportions) const {
    return std::ranges::all_of(proportions, [&](const Proportion& proportion) {
      return gradients_.at(proportion.sum).total != nullptr;
    });
  }

  /// Adds all that `tensor` gets through the version at `reader`, if later sums give that more cheaply.
  bool exchange_sums(TensorId tensor, size_t reader) {
    // The reader may be as small as the tensor, as in `Inverse(i) = 1 / Sum(i)`.
    if (!is_broadcast(tensor) && !is_broadcast(versions_.all()[reader].tensor)) return false;
    const auto proportions = proportions_to(writer_, versions_, tensor, reader, bearings());
    if (!proportions || !have_totals(*proportions)) return false;
    for (const Proportion& proportion : *proportions) add_proportion(proportion);
    return true;
  }

  /// The same for a `part` of the value of `owner`.
  bool exchange_sums(const Expr& part, const std::set<TensorId>& sources, const Version& owner) {
    const auto reader = static_cast<size_t>(&owner - versions_.all().data());
    const auto proportions = proportions_to(writer_, versions_, part, reader, bearings());
    if (!proportions || !have_totals(*proportions)) return false;
    // These sums are no part of the owner's product.
    const std::optional<Type> narrow_type = std::exchange(writer_.narrow_type, std::nullopt);
    for (const Proportion& proportion : *proportions) {
      const Expr& element = proportion.element;
      const std::vector<Expr> points = element_variables(writer_.shape_of(proportion.sum));
      Adjoint sum = add_up(writer_, name_for(owner.tensor) + "_part", used_by(element, points),
                           {unused_by(element, points), {{}, term_of(proportion)}});
      sum.value = gradient_from(proportion, sum.value, element);
      descend({used_by(element, points), element, sum, sum.value, true}, sources, owner);
    }
    writer_.narrow_type = narrow_type;
    return true;
  }

  [[nodiscard]] bool is_partly_reached(TensorId tensor) const {
    return !is_reached(element_variables(writer_.shape_of(tensor)), gradients_.at(tensor).reach);
  }

  /// An element of the sum times its gradient.
  [[nodiscard]] Expr term_of(const Proportion& proportion) const {
    const Expr& total = gradients_.at(proportion.sum).total;
    const Expr term = compute(Op::multiply, {total, simplify(writer_.read(proportion.sum))});
    return is_partly_reached(proportion.sum) ? guarded(term, total) : term;
  }

  /// By `element`, from the `total` of those terms.
  [[nodiscard]] Expr gradient_from(const Proportion& proportion, const Expr& total,
                                   const Expr& element) const {
    const Expr sum = cast(element->type, total);
    const Expr value = compute(Op::multiply, {sum, real(sum->type, proportion.power)});
    // A row that is masked as a whole may have a sum of 0.
    return guarded(proportion.is_exponential ? value : compute(Op::divide, {value, element}), sum);
  }

  void add_proportion(const Proportion& proportion) {
    const Expr& element = proportion.element;
    Part part = transpose(writer_, name_for(element->id), element_variables(writer_.shape_of(proportion.sum)),
                          element, {{}, term_of(proportion)});
    part.adjoint.value = gradient_from(proportion, part.adjoint.value, writer_.read(element->id));
    add_part(element,
             {part.adjoint, is_partly_reached(proportion.sum) ? dsl::make_boolean(false) : part.reach});
  }

  Writer& writer_;
  const Versions& versions_;
  Use use_;
  Gathers gathers_;
  std::set<TensorId> varying_;  ///< The floating tensors that depend on the inputs, and have elements.
  std::set<TensorId> results_;
  std::map<TensorId, Type> rounded_;        ///< The gradients that have been cast to a 16-bit type.
  std::set<TensorId> row_sums_;             ///< The sums that undo a broadcast.
  std::map<TensorId, Gradient> gradients_;  ///< Of the tensors that have any.
};

}  // namespace

std::vector<TensorId> reverse(Writer& writer, const Versions& versions, const std::vector<Seed>& seeds,
                              const std::vector<TensorId>& inputs, Use use) {
  return Reverser(writer, versions, use).run(seeds, inputs);
}

}  // namespace tc::polyhedral
