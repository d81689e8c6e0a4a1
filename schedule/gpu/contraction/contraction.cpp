#include "schedule/gpu/contraction/contraction.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <tuple>

#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "dsl/ends.h"
#include "transform/analysis/traffic.h"
#include "transform/products/product.h"

namespace tc::schedule::contraction {
namespace {

constexpr size_t kMostSources = 8;
constexpr double kInstructionsAroundALoop = 16;

template <class Items, class Item>
bool contains(const Items& items, const Item& item) {
  return std::ranges::find(items, item) != items.end();
}

/// The read in `X(i)` or `pad(X(i), 1)`, or null.
Expr padded_read(const Expr& node) {
  if (node->kind == Kind::read) return node;
  if (!dsl::is_apply(node, Op::select) || node->operands[1]->kind != Kind::read) return nullptr;
  const bool is_pad = node->variables == node->operands[1]->variables && node->operands[2]->variables.empty();
  return is_pad ? node->operands[1] : nullptr;
}

/// Reads, and the largest costly expressions that are the same along some output index. A cheap one is better
/// computed from its reads, once per row of a thread's tile: they can be copied in the background.
std::vector<Expr> source_nodes(const std::vector<Expr>& bodies) {
  constexpr double kCostly = 10;
  std::vector<Expr> nodes;
  for (const Expr& body : bodies) {
    std::ignore = replace(body, [&](const Expr& node) -> Expr {
      if (node->variables.empty()) return node;
      const bool is_shared = !std::ranges::includes(node->variables, body->variables) &&
                             node->type != Type::boolean && !dsl::collect({node}, Kind::read).empty() &&
                             !is_apply(node, Op::roots);
      if (!padded_read(node) && !(is_shared && instruction_estimate({node}) >= kCostly)) return nullptr;
      nodes.push_back(node);
      return node;
    });
  }
  // What one body has as a source, another must not take apart.
  std::vector<Expr> outermost;
  std::ignore = replace(bodies, [&](const Expr& node) {
    return contains(nodes, node) ? outermost.emplace_back(node) : nullptr;
  });
  return outermost;
}

int axis_of(const std::vector<Axis>& axes, const Expr& variable) {
  return static_cast<int>(std::ranges::find(axes, variable, &Axis::variable) - axes.begin());
}

/// Makes `subscript` one dimension of `source` if it is a window: a sum of axes that takes most values many
/// times, and the only way in which the source depends on them.
void add_window(Source& source, const std::vector<Axis>& axes, const Expr& subscript, int id) {
  const Expr whole = plus(subscript, -origin_of(subscript));
  const Sum sum = as_sum(whole);
  const auto pivot =
      std::ranges::find_if(sum.terms, [](const Sum::Term& t) { return std::abs(t.coefficient) == 1; });
  if (sum.terms.size() < 2 || pivot == sum.terms.end()) return;
  Dimension window;
  double points = 1;
  for (const Sum::Term& term : sum.terms) {
    if (axis_of(axes, term.atom) == std::ssize(axes) || !dsl::uses(source.value, term.atom)) return;
    window.terms.push_back({axis_of(axes, term.atom), term.coefficient});
    points *= points_of({term.atom});
  }
  const IndexRange range = ends_of(whole);
  if (!is_bounded(subscript) || points < 1.2 * static_cast<double>(range.size().typical())) return;
  window.coordinate = dsl::make_variable(id, range);
  const Expr solved = plus(pivot->atom, times(minus(window.coordinate, whole), pivot->coefficient));
  const Expr value = substitute(source.value, {pivot->atom}, {solved});
  if (std::ranges::any_of(sum.terms, [&](const Sum::Term& term) { return dsl::uses(value, term.atom); }))
    return;
  source.value = value;
  source.dimensions.push_back(std::move(window));
}

/// Whether the source does nothing along its last dimension but step through `read` and pad at its ends.
bool is_plain_along(const Source& source, const Tensor& tensor, const Expr& read, size_t contiguous) {
  const Expr& coordinate = source.dimensions.back().coordinate;
  const Expr& subscript = read->operands[contiguous];
  const auto uses_it = [&](const Expr& expr) { return dsl::uses(expr, coordinate); };
  if (!as_extent(minus(subscript, coordinate)) || std::ranges::count_if(read->operands, uses_it) > 1)
    return false;
  if (source.value == read) return true;
  const std::vector<Expr> ends = conjuncts(in_range(subscript, tensor.shape[contiguous]));
  return std::ranges::all_of(conjuncts(source.value->operands[0]),
                             [&](const Expr& part) { return !uses_it(part) || contains(ends, part); });
}

/// The widest aligned vector along `dimension` that lies wholly inside the tensor or wholly outside.
int64_t aligned_vector(const Tensor& tensor, size_t dimension) {
  if (tensor.strides[dimension] != 1) return 1;
  int64_t vector = std::max<int64_t>(
      1, std::min<int64_t>(kVectorBytes, tensor.alignment_bytes) / dsl::size_in_bytes(tensor.type));
  for (size_t d = 0; d < tensor.shape.size(); ++d) {
    if (tensor.shape[d].most() > 1)
      vector = std::gcd(vector, (d == dimension ? tensor.shape : tensor.strides)[d].divisor());
  }
  return vector;
}

void describe_loads(Source& source, const Flow& flow) {
  const Expr read = padded_read(source.value);
  if (!read) {
    // The emitter joins the loads of neighbouring values where it can.
    source.vector =
        std::gcd(kVectorBytes / source.bytes(), extent_of(source.dimensions.back().coordinate).divisor());
    return;
  }
  const Tensor& tensor = flow.tensors[read->id];
  const bool pads_with_zero =
      source.value == read || source.value->operands[2] == cast(read->type, integer(0));
  source.is_copy = pads_with_zero && tensor.type == read->type && source.bytes() >= 4;
  for (size_t d = 0; d < tensor.shape.size(); ++d) {
    if (!is_plain_along(source, tensor, read, d)) continue;
    source.phase = as_sum(read->operands[d]).offset;
    source.vector =
        std::gcd(aligned_vector(tensor, d), (origin_of(read->operands[d]) - source.phase).divisor());
  }
}

Source make_source(const Flow& flow, const std::vector<Axis>& axes, const Expr& node, int& next_id) {
  Source source{.node = node, .value = node, .instructions = instruction_estimate({node})};
  for (const Expr& read : dsl::collect({node}, Kind::read)) {
    for (const Expr& subscript : read->operands) add_window(source, axes, subscript, next_id++);
  }
  for (int a = 0; a < std::ssize(axes); ++a) {
    if (dsl::uses(source.value, axes[a].variable)) source.dimensions.push_back({{{a, 1}}, axes[a].variable});
  }
  const Access largest = reads_by_size(flow, {source.value}).front();
  source.stored_bytes = largest.element_bytes;
  for (Dimension& dimension : source.dimensions) {
    dimension.extent = extent_of(dimension.coordinate).typical();
    dimension.stride = stride_along(largest, dimension.coordinate);
  }
  std::ranges::stable_sort(source.dimensions, std::greater{},
                           [](const Dimension& d) { return static_cast<uint64_t>(d.stride - 1); });
  describe_loads(source, flow);
  return source;
}

/// Whether `variable` stands in a subscript beside an index of the stage.
bool is_tap(const std::vector<Expr>& bodies, const Stage& stage, const Expr& variable) {
  for (const Expr& read : dsl::collect(bodies, Kind::read)) {
    for (const Expr& subscript : read->operands) {
      const auto is_beside = [&](const Expr& index) { return coefficient_of(subscript, index) != 0; };
      if (coefficient_of(subscript, variable) != 0 && std::ranges::any_of(stage.indices, is_beside))
        return true;
    }
  }
  return false;
}

void add_axes(Contraction& found, const Flow& flow, const Stage& stage, std::vector<Expr> reduced) {
  const Access output = access_of(flow, stage.tensor, stage.indices);
  for (const Expr& index : in_memory_order(output, stage.indices)) {
    if (extent_of(index) == 1) continue;
    found.axes.emplace_back(Axis::of(index, extent_of(index))).output_stride = stride_along(output, index);
  }
  found.output_rank = found.rank();
  reduced = in_read_order(flow, found.bodies, reduced);
  std::stable_partition(reduced.begin(), reduced.end(),
                        [&](const Expr& v) { return !is_tap(found.bodies, stage, v); });
  for (const Expr& variable : reduced) found.axes.push_back(Axis::of(variable, extent_of(variable)));
}

/// Fails unless the reductions in `cores` all run over the same variables, from 0.
bool add_nested_axes(Contraction& found, const std::vector<Expr>& cores) {
  const std::vector<Expr> nested = dsl::collect(cores, Kind::reduce);
  if (nested.empty()) return true;
  const std::vector<Expr> variables = bound_variables(nested.front());
  for (const Expr& variable : variables)
    found.axes.push_back(Axis::of(variable, extent_of(variable).pinned()));
  found.nested_rank = static_cast<int>(variables.size());
  return std::ranges::all_of(nested, [&](const Expr& r) { return bound_variables(r) == variables; }) &&
         std::ranges::all_of(variables, [](const Expr& variable) { return range_of(variable).min == 0; });
}

/// A thread shares loads between the points of a short window only if its steps write the window out.
void pin_short_windows(Contraction& found) {
  constexpr int64_t kShortWindow = 16;
  for (const Source& source : found.sources) {
    for (const Dimension& dimension : source.dimensions) {
      const auto extent = [&](const Dimension::Term& term) { return found.axes[term.axis].extent; };
      const int a = std::ranges::min(dimension.terms, {}, extent).axis;
      const auto is_as_short = [&](const Dimension::Term& term) {
        return extent(term) == found.axes[a].extent;
      };
      Axis& axis = found.axes[a];
      if (dimension.terms.size() == 1 || a < found.output_rank || axis.extent > kShortWindow ||
          std::ranges::count_if(dimension.terms, is_as_short) > 1)
        continue;
      axis.most = axis.divisor = extent_of(axis.variable).pinned();
    }
  }
}

void mark_users(Contraction& found) {
  for (Axis& axis : found.axes) axis.users = 0;
  for (size_t s = 0; s < found.sources.size(); ++s) {
    for (const Dimension& dimension : found.sources[s].dimensions) {
      for (const Dimension::Term& term : dimension.terms) {
        found.axes[term.axis].users |= 1U << s;
        found.axes[term.axis].slides |= dimension.terms.size() > 1;
      }
    }
  }
}

/// `roots` with an opaque function of the same variables for each of `nodes`.
std::vector<Expr> without(const std::vector<Expr>& roots, const std::vector<Expr>& nodes) {
  return replace(roots, [&](const Expr& node) -> Expr {
    const auto known = std::ranges::find(nodes, node);
    if (known == nodes.end()) return nullptr;
    std::vector<Expr> variables = dsl::collect({node}, Kind::variable);
    std::erase_if(variables, [&](const Expr& variable) { return !dsl::uses(node, variable); });
    return dsl::intern({.kind = Kind::symbol,
                        .type = node->type,
                        .name = std::to_string(known - nodes.begin()),
                        .operands = variables});
  });
}

/// A sum takes in a product, and any instruction the size of its operand.
bool is_absorbed(Op op, const Expr& body) {
  return (op == Op::add && dsl::is_apply(body, Op::multiply)) || dsl::is_apply(body, Op::abs);
}

double instructions_per_point(const Contraction& found, const std::vector<Expr>& bodies) {
  std::vector<Expr> steps;
  for (size_t k = 0; k < bodies.size(); ++k) {
    const Op op = found.reductions[k]->op;
    steps.push_back(is_absorbed(op, bodies[k])
                        ? dsl::make_apply(op, {bodies[k]->operands.front(), bodies[k]->operands.back()})
                        : dsl::make_apply(op, {bodies[k], bodies[k]}));
  }
  double instructions = instruction_estimate(steps);
  for (const Expr& nested : dsl::collect(bodies, Kind::reduce)) {
    if (is_absorbed(nested->op, nested->operands.back()))
      instructions -= static_cast<double>(point_count(nested));
  }
  return std::max(1.0, instructions);
}

}  // namespace

double Source::count() const {
  double values = 1;
  for (const Dimension& dimension : dimensions) values *= static_cast<double>(dimension.extent);
  return values;
}

double Contraction::output_count() const {
  double count = 1;
  for (int a = 0; a < output_rank; ++a) count *= static_cast<double>(axes[a].extent);
  return count;
}

double Contraction::point_count() const {
  return output_count() * static_cast<double>(transform::point_count(reductions.front()));
}

double Contraction::reuse() const {
  double points = 1;
  for (const Axis& axis : axes) points *= static_cast<double>(axis.extent);
  return points / std::ranges::max(sources, {}, &Source::count).count();
}

void find_sources(Contraction& contraction, const Flow& flow) {
  std::vector<Expr> known = contraction.bodies;
  for (const Axis& axis : contraction.axes) known.push_back(axis.variable);
  int next_id = unused_variable_id(known);
  contraction.sources.clear();
  for (const Expr& node : source_nodes(contraction.bodies))
    contraction.sources.push_back(make_source(flow, contraction.axes, node, next_id));
  mark_users(contraction);
}

OrDeclined<Contraction> find_contraction(const Flow& flow, const Stage& stage) {
  Contraction found{.reductions = free_reductions({stage.value})};
  if (found.reductions.empty()) return Declined::unrelated();
  const std::vector<Expr> bound = bound_variables(std::ranges::max(found.reductions, {}, [](const Expr& r) {
    return std::pair(r->variables.size(), instruction_estimate({r}));
  }));
  std::erase_if(found.reductions, [&](const Expr& reduction) { return bound_variables(reduction) != bound; });

  // Otherwise each result is spread along an index, and tiles would compute it again and again.
  const auto is_spread_along = [&](const Expr& index) {
    return extent_of(index) != 1 &&
           std::ranges::none_of(found.reductions, [&](const Expr& r) { return dsl::uses(r, index); });
  };
  if (std::ranges::any_of(stage.indices, is_spread_along))
    return Declined("its reduction is the same along one of its indices");

  const int first_id = std::max(unused_variable_id({stage.value}), unused_variable_id(stage.indices));
  std::vector<Expr> reduced;
  for (const Expr& reduction : found.reductions)
    std::tie(reduced, found.bodies.emplace_back()) =
        counted_from_zero(bound, reduction->operands.back(), first_id);
  const std::vector<Expr> nodes = source_nodes(found.bodies);
  const std::vector<Expr> cores = without(found.bodies, nodes);
  if (nodes.empty()) return Declined("its reduction reads no tensor");
  if (nodes.size() > kMostSources)
    return Declined(fmt::format("its reduction has {} operands, more than {}", nodes.size(), kMostSources));

  add_axes(found, flow, stage, reduced);
  if (found.output_rank == 0) return Declined::unrelated();
  if (!add_nested_axes(found, cores))
    return Declined("the reductions inside its reduction do not all run over the same indices, from 0");
  find_sources(found, flow);
  pin_short_windows(found);

  const Tensor& output = flow.tensors[stage.tensor];
  found.point_instructions = instructions_per_point(found, cores);
  found.written_instructions = found.nested_rank > 0 ? kInstructionsAroundALoop : found.point_instructions;
  found.epilogue_instructions = instruction_estimate(without({stage.value}, found.reductions));
  found.total_bytes = 0;
  for (const Expr& reduction : found.reductions)
    found.total_bytes += std::max(4, dsl::size_in_bytes(reduction->type));
  found.output_bytes = dsl::size_in_bytes(output.type);
  found.output_vector = aligned_vector(output, found.axes[found.output_rank - 1].variable->id);
  return found;
}

}  // namespace tc::schedule::contraction
