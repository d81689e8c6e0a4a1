#include "schedule/gpu/sweeps/factors.h"

#include <fmt/core.h>

#include <algorithm>

#include "dsl/algebra/floating.h"
#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "dsl/statement.h"
#include "kernel/tiles/cores.h"
#include "kernel/tiles/register_tile.h"
#include "schedule/gpu/sweeps/matrix_products.h"
#include "transform/analysis/readers.h"
#include "transform/memory/padding.h"
#include "transform/numerics/rare_cases.h"
#include "transform/products/product.h"

namespace tc::schedule::sweeps {
namespace {

// Above the ids of stages' variables, and below those of an emitter's.
constexpr int kOwnAxis = 1 << 22;
constexpr int kDepthAxis = kOwnAxis + 1;

GlobalMatrix matrix_of(TensorId tensor, const Extent& own, const Extent& depth) {
  return {.tensor = tensor,
          .own = dsl::make_variable(kOwnAxis, {0, own - 1}),
          .depth = dsl::make_variable(kDepthAxis, {0, depth - 1})};
}

/// Whether each aligned run of 8 values of `last` is one aligned vector, which is all there or all zero.
bool has_vectors_along(const Expr& last, const Expr& offset, const Expr& guard, bool may_be_ragged) {
  if (!(may_be_ragged || extent_of(last).is_multiple_of(kTileVector)) || dsl::uses(guard, last)) return false;
  const Sum rest = as_sum(minus(offset, plus(last, -range_of(last).min)));
  return rest.offset % kTileVector == 0 && std::ranges::all_of(rest.terms, [&](const Sum::Term& term) {
           return term.coefficient % kTileVector == 0 && !dsl::uses(term.atom, last);
         });
}

std::optional<GlobalMatrix> matrix_at(const Flow& flow, const Factor& factor, const Expr& value,
                                      bool may_be_ragged = false) {
  auto [read, guard] = Padded(value);
  const Tensor& tensor = flow.tensors[read->id];
  if (tensor.alignment_bytes < kVectorBytes) return std::nullopt;
  const Expr offset = dot(read->operands, tensor.strides);
  guard = all_of({guard, in_range(read->operands, tensor.shape)});
  GlobalMatrix matrix = matrix_of(read->id, count_of(factor.own), count_of(factor.depth));
  matrix.is_transposed = !has_vectors_along(factor.depth.back(), offset, guard, may_be_ragged);
  if (matrix.is_transposed && !has_vectors_along(factor.own.back(), offset, guard, may_be_ragged))
    return std::nullopt;
  const std::vector<Expr> place =
      flattened(flattened({offset, guard}, factor.own, matrix.own), factor.depth, matrix.depth);
  matrix.offset = place[0];
  matrix.guard = place[1];
  return matrix;
}

bool is_windowed(const Flow& flow, const TileProduct& product, const Factor& factor) {
  return product.run == kPlainRun && channel_of(flow, factor) == factor.depth.back();
}

/// Stores one factor in tensors of its own, one for each limb.
class Packer {
 public:
  Packer(Context& context, const Sweep& sweep, const TileProduct& product, Factor& factor,
         std::vector<Stage>& stages)
      : context_(context),
        flow_(context.flow),
        sweep_(sweep),
        product_(product),
        factor_(factor),
        stages_(stages) {}

  /// Gives the factor in terms of those tensors.
  Expr run() && {
    factor_.matrices.clear();
    const Expr sum = fold(Op::add, is_windowed(flow_, product_, factor_) ? pack_source() : pack_rows());
    return factor_.scale() == 1 ? sum : compute(Op::divide, {sum, real(sum->type, factor_.scale())});
  }

 private:
  /// `value` is in terms of the new tensors' `element_variables`.
  std::vector<TensorId> store(const Extents& shape, Expr value) {
    std::vector<TensorId> tensors;
    if (factor_.scale() != 1)
      value = rounded(compute(Op::multiply, {value, real(value->type, factor_.scale())}));
    for (int64_t limb = 0; limb < factor_.limbs; ++limb) {
      stages_.push_back(stage_for(shape, simplify(value)));
      tensors.push_back(stages_.back().tensor);
      value = compute(Op::subtract, {value, cast(value->type, cast(product_.element, value))});
    }
    return tensors;
  }

  /// One that a later sweep has made is taken out of the flow, to come earlier.
  Stage stage_for(const Extents& shape, const Expr& value) {
    const TensorId own = sweep_.outputs.front().tensor;
    const auto twin = std::find_if(
        std::ranges::find(flow_.stages, own, &Stage::tensor), flow_.stages.end(), [&](const Stage& stage) {
          return is_map(stage) && stage.value == value && has_free_type(flow_, stage.tensor) &&
                 flow_.tensors[stage.tensor].shape == shape &&
                 flow_.tensors[stage.tensor].type == product_.element;
        });
    if (twin == flow_.stages.end()) {
      return {
          context_.derive_temporary(own, fmt::format("factor{}", stages_.size()), product_.element, shape),
          element_variables(shape), value};
    }
    Stage stage = *twin;
    context_.flow.stages.erase(twin);
    return stage;
  }

  /// The tensor under the windows, with the channel as its last dimension.
  std::vector<Expr> pack_source() {
    const auto [read, guard] = Padded(factor_.value);
    const auto dimension = std::ranges::find(read->operands, factor_.depth.back()) - read->operands.begin();
    Extents shape = flow_.tensors[read->id].shape;
    shape.erase(shape.begin() + dimension);
    shape.push_back(extent_of(factor_.depth.back()));
    std::vector<Expr> places = element_variables(shape);
    std::rotate(places.begin() + dimension, places.end() - 1, places.end());
    std::vector<Expr> subscripts = read->operands;
    std::rotate(subscripts.begin() + dimension, subscripts.begin() + dimension + 1, subscripts.end());
    std::vector<Expr> limbs;
    for (const TensorId tensor : store(shape, read_of(flow_, read->id, places))) {
      limbs.push_back(select(guard, read_of(flow_, tensor, subscripts), identity(Op::add, read->type)));
      factor_.matrices.push_back(matrix_at(flow_, factor_, limbs.back()).value());
    }
    return limbs;
  }

  /// By rows, each in the order of the product's terms and padded with zeros to whole vectors. With the
  /// factor's own dimensions, a stage that computes it from a product can be a sweep in turn.
  std::vector<Expr> pack_rows() {
    Variables variables = joined(used_by(factor_.value, sweep_.batch), used_by(factor_.value, factor_.own));
    const Extent depth = count_of(factor_.depth);
    const int64_t run = product_.run;
    Extents shape = extents_of(variables);
    shape.push_back(dsl::round_up(depth, kQuadLanes * run));
    const std::vector<Expr> indices = element_variables(shape);
    std::vector<Expr> places;
    std::vector<Expr> subscripts;
    for (const Expr& variable : variables) {
      places.push_back(plus(indices[places.size()], range_of(variable).min));
      subscripts.push_back(plus(variable, -range_of(variable).min));
    }
    variables.push_back(dsl::make_variable(kDepthAxis, {0, depth - 1}));
    places.push_back(RegisterTile::in_runs(indices.back(), run));
    const Expr value =
        substitute(flattened({factor_.value}, factor_.depth, variables.back()).front(), variables, places);

    const Expr position = RegisterTile::out_of_runs(position_of(factor_.depth, factor_.depth), run);
    std::vector<Expr> limbs;
    for (const TensorId tensor :
         store(shape, select(in_range(places.back(), depth), value, identity(Op::add, value->type)))) {
      GlobalMatrix& matrix =
          factor_.matrices.emplace_back(matrix_of(tensor, count_of(factor_.own), shape.back()));
      const Expr offset = dot(joined(subscripts, std::vector{matrix.depth}), flow_.tensors[tensor].strides);
      matrix.offset = flattened({offset}, factor_.own, matrix.own).front();
      matrix.guard = dsl::make_boolean(true);
      limbs.push_back(simplify(read_of(flow_, tensor, joined(subscripts, std::vector{position}))));
    }
    return limbs;
  }

  Context& context_;
  const Flow& flow_;
  const Sweep& sweep_;
  const TileProduct& product_;
  Factor& factor_;
  std::vector<Stage>& stages_;
};

}  // namespace

bool is_stored(const Expr& value) { return Padded(value).value->kind == Kind::read; }

std::optional<GlobalMatrix> as_matrix(const Flow& flow, const TileProduct& product, const Factor& factor) {
  if (factor.limbs > 1 || product.run != kPlainRun || !is_stored(factor.value)) return std::nullopt;
  const TensorId tensor = Padded(factor.value).value->id;
  if (flow.tensors[tensor].type != product.element && !has_free_type(flow, tensor)) return std::nullopt;
  std::optional<GlobalMatrix> matrix = matrix_at(flow, factor, factor.value);
  if (matrix || !has_padded_rows(flow.tensors[tensor])) return matrix;
  matrix = matrix_at(flow, factor, factor.value, true);
  if (!matrix || (matrix->is_transposed ? factor.own : factor.depth).size() > 1) return std::nullopt;
  matrix->is_ragged = true;
  TileCopy copy(*matrix, {kProductDepth, kProductDepth, matrix->is_transposed}, false);
  copy.try_copy_engine();
  return copy.map ? matrix : std::nullopt;
}

/// One that stays the same along a summed batch is found in the first cache.
std::vector<Factor> find_pair_reads(const Flow& flow, const Sweep& sweep) {
  constexpr size_t kMostReads = 2;
  std::vector<Factor> found;
  if (sweep.stored_column) return found;
  for (const Expr& read : dsl::collect(sweep.terms(), Kind::read)) {
    const Type type = flow.tensors[read->id].type;
    const bool is_narrow = found.empty() ? type == Type::half || type == Type::bfloat16
                                         : type == flow.tensors[found.front().value->id].type;
    if (!is_narrow || found.size() == kMostReads || !dsl::has_affine_subscripts(read) ||
        !unused_by(read, sweep.summed).empty() || !dsl::uses(read, sweep.rows.back()) ||
        !dsl::uses(read, sweep.columns.back()))
      continue;
    Factor factor{read, sweep.rows, sweep.columns};
    if (const std::optional<GlobalMatrix> matrix = matrix_at(flow, factor, read))
      found.emplace_back(std::move(factor)).matrices = {*matrix};
  }
  return found;
}

Expr channel_of(const Flow& flow, const Factor& factor) {
  const Padded padded(factor.value);
  const Expr& read = padded.value;
  if (read->kind != Kind::read || points_of(used_by(read, dsl::collect({read}, Kind::variable))) <=
                                      points_of(element_variables(flow.tensors[read->id].shape)))
    return nullptr;
  Expr channel;
  for (const Expr& subscript : read->operands) {
    const auto has_it = [&](const Expr& other) { return dsl::uses(other, subscript); };
    if (std::ranges::count(factor.depth, subscript) > 0 && range_of(subscript).min == 0 &&
        extent_of(subscript).is_multiple_of(kTileVector) && !has_it(padded.guard) &&
        std::ranges::count_if(read->operands, has_it) == 1 &&
        is_surely_at_most(extent_of(subscript),
                          flow.tensors[read->id].shape[&subscript - read->operands.data()]))
      channel = subscript;
  }
  return channel;
}

void pad_source(Flow& flow, TensorId id) {
  constexpr int64_t kShortestRow = 64;
  const Stage* const source = stage_of(flow, id);
  if (source == nullptr || !has_free_type(flow, id) || !is_map(*source) ||
      !(has_matrix_sum(flow, source->value) || reads_product(flow, source->value)))
    return;
  Tensor& tensor = flow.tensors[id];
  if (tensor.shape.size() > 1 && tensor.shape.back().typical() > kShortestRow &&
      !tensor.shape.back().is_multiple_of(kTileVector))
    pad_rows(tensor);
}

void narrow_source(Flow& flow, const Expr& factor, Type element) {
  const Expr read = Padded(factor).value;
  if (read->kind == Kind::read && has_free_type(flow, read->id)) flow.tensors[read->id].type = element;
}

double packed_count(const Flow& flow, const Sweep& sweep, const TileProduct& product, const Factor& factor) {
  if (is_windowed(flow, product, factor))
    return points_of(element_variables(flow.tensors[Padded(factor.value).value->id].shape));
  return points_of(used_by(factor.value, sweep.batch)) * points_of(used_by(factor.value, factor.own)) *
         points_of(factor.depth);
}

std::vector<Stage> place_factors(Context& context, Sweep& sweep) {
  std::vector<Stage> stages;
  std::vector<std::pair<const TileProduct*, const Factor*>> done;
  std::vector<Expr> written;
  std::vector<Expr> placed;
  for (TileProduct* product : sweep.all_products()) {
    for (Factor* factor : {&product->left, &product->right}) {
      if (factor->is_computed) continue;
      const auto twin = std::ranges::find_if(done, [&](const auto& other) {
        const auto& [its_product, it] = other;
        return it->value == factor->value && it->own == factor->own && it->depth == factor->depth &&
               it->limbs == factor->limbs && its_product->run == product->run;
      });
      if (twin != done.end()) {
        factor->matrices = twin->second->matrices;
      } else if (const std::optional<GlobalMatrix> matrix = as_matrix(context.flow, *product, *factor)) {
        factor->matrices = {*matrix};
        narrow_source(context.flow, factor->value, product->element);
      } else {
        written.push_back(factor->value);
        placed.push_back(Packer(context, sweep, *product, *factor, stages).run());
        // Limbs do not hold what is near the end of the range, so a value as written reads their source.
        if (factor->limbs > 1)
          placed.back() = unless_rare(is_finite(placed.back()), placed.back(), written.back());
      }
      done.emplace_back(product, factor);
    }
  }
  // All at once, since one factor may be a part of another.
  sweep.replace_in_written(written, placed);
  return stages;
}

}  // namespace tc::schedule::sweeps
