#include "tests/fuzz/sample.h"

#include "dsl/text.h"
#include "tests/fuzz/hard_steps.h"
#include "tests/fuzz/later_steps.h"

namespace tc::fuzz {
namespace {

using dsl::Shape;

Shape any_shape(Draft& draft, int64_t rank, int64_t most_elements) {
  Shape shape;
  for (int64_t d = 0; d < rank; ++d) {
    const int64_t most = room(most_elements, shape);
    shape.push_back(draft.extent(most >> (2 * (rank - 1 - d))));
  }
  draft.dice.shuffle(shape);
  return shape;
}

/// Pairs of images, as `(N,M,H,W,H,W)` or its last dimensions.
Shape covariance_shape(Draft& draft) {
  const int64_t height = draft.dice.one_of({2, 4, 3, 5, 6, 8, 12});
  const int64_t width = draft.dice.one_of({2, 4, 3, 6, 7, 8, 16});
  Shape shape{height, width, height, width};
  for (int64_t batches = draft.dice.below(3); batches > 0; --batches) {
    shape.insert(shape.begin(), draft.extent(std::min<int64_t>(4, room(kMostElements, shape))));
  }
  return shape;
}

/// A kind of program: the rank of its first tensor, or covariances, and the steps that it mostly takes.
struct Theme {
  std::string_view name;
  int64_t least_rank;
  int64_t most_rank;
  int64_t most_elements;
  std::vector<Step> steps;
  std::vector<Step> opening;  ///< Taken first, on floating values. The last one gives an output.
  bool takes_transforms = false;
};

constexpr int64_t kCovariances = -1;
const std::vector<Step> kAllSteps = {pointwise, rearrange, diagonal, reduce,  normalize, window,
                                     pool,      contract,  recur,    scatter, spread,    update};
const std::vector<Theme> kThemes = {
    {"small", 0, 4, 2000, kAllSteps},
    {"large", 1, 5, kMostElements, kAllSteps},
    {"covariances", kCovariances, 0, 0, {pointwise, window, window, window, pool, diagonal, reduce}},
    {"layers", kCovariances, 0, 0, {pointwise, pointwise, window, window, window, pool}},
    {"pooling", kCovariances, 0, 0, {window, window, pool, reduce}},
    {"windows", 1, 4, kMostElements, {pointwise, window, window, pool}},
    {"products", 2, 4, 8000, {pointwise, contract, contract, contract}},
    {"attention", 2, 3, 4000, {pointwise, contract, contract, normalize}},
    {"rows", 1, 4, kMostElements, {pointwise, normalize, normalize, reduce}},
    {"recurrences", 1, 3, 20'000, {pointwise, recur, recur}},
    {"grids", 2, 3, 20'000, {pointwise, recur, recur, recur, window}},
    {"scatters", 1, 3, kMostElements, {pointwise, scatter, scatter, rearrange}},
    {"ranges", 2, 3, 4000, {balance_factors, contract, pointwise}, {balance_factors}},
    {"logits", 1, 3, 8000, {sharpen, contract, pointwise}, {sharpen}},
    {"spikes", 1, 3, 8000, {add_spikes, window, recur, reduce, contract}, {add_spikes, window}},
    {"quotients", 0, 3, 8000, {invert_exactly, pointwise, reduce}, {invert_exactly}},
    {"slopes", 1, 2, 20'000, {recur_on_course, pointwise}, {recur_on_course}},
    {"transforms", 1, 3, 8000, {filter, filter, add_spikes, pointwise}, {add_spikes, filter}, true},
    {"loops", 1, 3, 4000, {loop, loop, pointwise, contract}},
    {"orders", 1, 3, 4000, {order, order, take_extremes, pointwise}},
    {"ragged", 1, 3, 8000, {reduce_ragged, reduce_ragged, pointwise}},
    {"numbers", 0, 3, 8000, {mix_bits, mix_bits, multiply_complex, take_extremes}}};
constexpr int64_t kFixedThemes = 18;

class Generator {
 public:
  explicit Generator(Dice& dice)
      : dice_(dice),
        theme_(kThemes[dice.below_if_open(std::ssize(kThemes), kFixedThemes)]),
        draft_(dice, !theme_.opening.empty(), theme_.takes_transforms) {}

  void start() {
    const Shape shape =
        theme_.least_rank == kCovariances
            ? covariance_shape(draft_)
            : any_shape(draft_, dice_.between(theme_.least_rank, theme_.most_rank), theme_.most_elements);
    draft_.arrays.push_back(dice_.chance(20) ? outer_product(draft_, shape)
                                             : draft_.add_input(shape, draft_.has_reals));
    for (const Step step : theme_.opening) draft_.arrays.push_back(step(draft_, Array(draft_.arrays.back())));
    if (theme_.opening.empty()) return;
    results_.push_back({draft_.place(draft_.arrays.back().name, draft_.arrays.back().shape, false)});
  }

  void add_step() {
    const Step step = dice_.one_of(dice_.chance(10) ? kAllSteps : theme_.steps);
    const int64_t age = dice_.seldom_below(std::ssize(draft_.arrays), 25);
    const Array from = draft_.arrays.rbegin()[age];
    const bool is_called = step != scatter && step != update && !from.shape.empty() && dice_.chance(12);
    draft_.arrays.push_back(is_called ? call(step, from) : step(draft_, from));
    const Array& array = draft_.arrays.back();
    Result result{draft_.place(array.name, array.shape, false)};
    result.request = dice_.chance(8) ? dsl::Request::add : dsl::Request::write;
    if (dice_.chance(80)) result.request = dsl::Request::skip;
    std::erase_if(results_, [&](const Result& other) { return other.name == array.name; });
    results_.push_back(result);
  }

  void finish(Sample& sample) {
    if (results_.empty()) add_step();
    if (results_.back().request == dsl::Request::skip) results_.back().request = dsl::Request::write;
    std::vector<std::string> outputs;
    for (Result& result : results_) {
      const Array& array = *std::ranges::find(draft_.arrays, result.name, &Array::name);
      if (result.request == dsl::Request::skip && array.declaration.empty()) continue;
      const Term before{"", array.values.is_real, kLargestReal, kCoarseGrid};
      const Term values = result.request == dsl::Request::add
                              ? draft_.arithmetic.sum("", array.values, before)
                              : array.values;
      result.tolerance = values.is_real ? values.error : 0;
      sample.results.push_back(result);
      outputs.push_back(array.declaration.empty() ? array.name : array.declaration + " " + array.name);
    }
    sample.theme = theme_.name;
    sample.takes_transforms = theme_.takes_transforms;
    sample.is_hard = !theme_.opening.empty();
    sample.unit = draft_.arithmetic.unit();
    sample.parameters = draft_.parameters;
    sample.source = fmt::format("{}def f({}) -> ({}) {{\n{}}}\n", callees_,
                                dsl::join(draft_.parameters, ", ", declaration_of), dsl::join(outputs, ", "),
                                draft_.body);
  }

 private:
  /// Puts the step in a definition of its own, which takes `from` and the inputs that the step adds.
  Array call(Step step, const Array& from) {
    const size_t known = draft_.parameters.size();
    const std::string body = std::exchange(draft_.body, "");
    const std::vector<Array> arrays = std::exchange(draft_.arrays, {from});
    Array array = step(draft_, from);
    std::string parameters = fmt::format("U({}) {}", dsl::join(from.shape, ","), from.name);
    std::string arguments = from.name;
    for (const Parameter& parameter : std::span(draft_.parameters).subspan(known)) {
      parameters += ", " + declaration_of(parameter);
      arguments += ", " + parameter.name;
    }
    callees_ += fmt::format("def make_{0}<U>({1}) -> ({0}) {{\n{2}}}\n", array.name, parameters, draft_.body);
    draft_.body = fmt::format("{0}  {1} = make_{1}({2});\n", body, array.name, arguments);
    draft_.arrays = arrays;
    return array;
  }

  Dice& dice_;
  Theme theme_;
  Draft draft_;
  std::vector<Result> results_;  ///< One for each array that a step gave.
  std::string callees_;
};

Sample settings_from(Dice& dice) {
  constexpr int kKnobs = 41;
  Sample sample;
  sample.is_strict = dice.chance(15);
  sample.multiprocessors = dice.one_of({0, 0, 1, 3, 16});
  sample.architecture = dice.one_of({0, 0, 0, 75, 80, 86, 89, 100, 120});
  sample.shared_bytes = dice.one_of({0, 0, 0, 48 << 10, 8 << 10, 2 << 10});
  sample.scratch_bytes = dice.chance(40) ? int64_t{64} << dice.below(11) : 0;
  sample.raised_flags = dice.seldom_below(int64_t{1} << kKnobs, 70);
  const int64_t percent = dice.one_of({0, 10, 25, 60});
  for (int k = 0; k < kKnobs; ++k) sample.knobs.push_back(dice.seldom_below(128, percent));
  return sample;
}

}  // namespace

std::string declaration_of(const Parameter& parameter) {
  const std::string type = parameter.shape.empty() ? std::string(name_of(parameter.type))
                                                   : describe(parameter.type, parameter.shape);
  return type + " " + parameter.name;
}

Sample generate(Dice& dice) {
  dice.start_group();
  Sample sample = settings_from(dice);
  dice.start_group();
  Generator generator(dice);
  generator.start();
  while (dice.start_group()) generator.add_step();
  generator.finish(sample);
  return sample;
}

}  // namespace tc::fuzz
