#include "polyhedral/products/map_matrix_product.h"

#include <fmt/core.h>

#include <span>

#include "polyhedral/algebra/linear.h"
#include "polyhedral/algebra/rewrite.h"
#include "polyhedral/algebra/simplify.h"
#include "polyhedral/products/library_step.h"
#include "polyhedral/products/matrix_form.h"

namespace tc::polyhedral::products {
namespace {

/// A temporary has a dimension for each outer variable, and a padded one for all the inner variables.
struct Packing {
  Variables outer;
  Variables inner;
  Shape shape;

  explicit Packing(const MatrixOperand& operand) {
    const bool is_by_columns = operand.matrices.row_stride == 1;
    outer = joined(operand.axes.batches, is_by_columns ? operand.axes.columns : operand.axes.rows);
    inner = is_by_columns ? operand.axes.rows : operand.axes.columns;
    shape = extents_of(outer);
    shape.push_back(std::max(operand.matrices.row_stride, operand.matrices.column_stride));
  }
};

/// The tensor that holds a factor, after the parts that copy it if it needs them.
TensorId provide(Context& context, TensorId parent, const std::string& role, const MatrixOperand& factor,
                 Type type, Parts& parts) {
  if (factor.tensor != kNoTensor) return factor.tensor;
  const Packing packing(factor);
  const Variables indices = element_variables(packing.shape);
  const std::vector<Expr> places = joined(Variables(indices.begin(), indices.end() - 1),
                                          unflatten(indices.back(), extents_of(packing.inner)));
  const Stage copy{context.derive_temporary(parent, role, type, packing.shape), indices,
                   substitute(factor.value, joined(packing.outer, packing.inner), places)};
  parts = joined(std::move(parts), map_stage(context, copy));
  return copy.tensor;
}

/// The parts that do the rest of `stage`, given the product in `totals`.
Parts finish(Context& context, const Stage& stage, const Product& product, const Packing& packing,
             TensorId totals) {
  std::vector<Expr> subscripts = packing.outer;
  subscripts.push_back(dot(packing.inner, dsl::row_major_strides(extents_of(packing.inner))));
  context.enter_phase(stage.tensor, "rest");
  return map_stage(context, with_total(stage, product, read_of(context.flow, totals, subscripts)));
}

std::string describe(const MatrixProduct& call) {
  return fmt::format("cuBLASLt, {}{}x{} by {}x{} in {}{}{}{}",
                     call.batches > 1 ? fmt::format("{} times ", call.batches) : "", call.columns, call.depth,
                     call.depth, call.rows, dsl::name_of(call.factor_type),
                     call.addend ? ", plus a matrix" : "", call.bias ? ", plus a bias" : "",
                     call.has_relu ? ", with ReLU" : "");
}

Parts map_form(Context& context, const Stage& stage, const Product& product, const MatrixForm& form) {
  const MatrixProduct& call = form.call;
  Parts parts;
  const TensorId left = provide(context, stage.tensor, "left", form.left, call.factor_type, parts);
  const TensorId right = provide(context, stage.tensor, "right", form.right, call.factor_type, parts);
  const Packing packing(form.result);
  const TensorId result =
      form.result.tensor != kNoTensor
          ? form.result.tensor
          : context.derive_temporary(stage.tensor, "product", call.result_type, packing.shape);
  std::vector<Part::Parameter> parameters = {{left}, {right}, {result, true}};
  for (const TensorId addend : form.addends) parameters.push_back({addend});
  parts.push_back(library_part(context, call, call.workspace_bytes, std::move(parameters),
                               context.name_of(result) + ": " + describe(call)));
  parts.back().scopes = {context.scope_of(stage.tensor)};
  if (result == stage.tensor) return parts;
  return joined(std::move(parts), finish(context, stage, product, packing, result));
}

}  // namespace

Parts map_matrix_product(Context& context, const Stage& stage, const Product& product) {
  constexpr size_t kMostForms = 4;
  std::vector<MatrixForm> forms = matrix_forms(context, stage, product);
  if (forms.empty() || !picks_library(context, stage.tensor, "cublas", forms.front().estimate_us,
                                      generated_us(product.point_count(), product.type())))
    return {};
  const int64_t first = pick_rank(context, stage.tensor, "form", std::min(forms.size(), kMostForms));
  for (MatrixForm& form : std::span(forms).subspan(first)) {
    const std::vector<int64_t> workspaces = workspaces_of(context.target, form.call);
    if (workspaces.empty()) continue;
    form.call.algorithm = pick_rank(context, stage.tensor, "algorithm", workspaces.size());
    form.call.workspace_bytes = workspaces[form.call.algorithm];
    return map_form(context, stage, product, form);
  }
  context.notes.push_back(context.name_of(stage.tensor) +
                          " is generated: cuBLASLt is missing or has no algorithm for it");
  return {};
}

}  // namespace tc::polyhedral::products
