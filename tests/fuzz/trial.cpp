#include "tests/fuzz/trial.h"

#include <list>

#include "api/definition.h"
#include "api/device.h"
#include "dsl/text.h"
#include "plan/processor.h"
#include "tests/fuzz/buffer.h"
#include "tests/fuzz/resizing.h"
#include "tests/support/error_bounds.h"

namespace tc::fuzz {
namespace {

using plan::Plan;

uint64_t hash_of(std::string_view text) {
  uint64_t hash = 0;
  for (const char letter : text) hash = hash * 131 + letter;
  return hash;
}

/// A small roll gives all decisions of a knob the same candidate, so a failure outlives dropped statements.
Options options_for(const Sample& sample, const Plan& plan) {
  constexpr int64_t kSmallRoll = 64;
  Options options;
  for (const plan::Decision& decision : plan.decisions) {
    const size_t knob = hash_of(decision.name.substr(decision.name.find('.'))) % sample.knobs.size();
    const auto roll = static_cast<uint64_t>(sample.knobs[knob]);
    if (decision.name.ends_with(".cufft")) {
      options[decision.name] = sample.takes_transforms ? 1 : 0;
    } else if (roll > 0) {
      const uint64_t choice = roll < kSmallRoll ? roll : roll * hash_of(decision.name) % 1009;
      options[decision.name] = decision.candidates[choice % decision.candidates.size()];
    } else if (decision.candidates == std::vector<int64_t>{0, 1} && (sample.raised_flags >> knob & 1) != 0) {
      options[decision.name] = 1;
    }
  }
  return options;
}

/// The cpu has the sample's multiprocessors as cores, and its shared memory as caches.
plan::Processor processor_for(const Sample& sample, const runtime::Device& device) {
  const plan::Processor* own = device.properties().target.processor;
  plan::Processor processor = own != nullptr ? *own : plan::Processor{};
  processor.threads = std::max(2, sample.multiprocessors);
  if (sample.multiprocessors > 0) processor.fixed_costs = 0.01;
  if (sample.shared_bytes > 0) processor.l1_bytes = processor.l2_bytes = sample.shared_bytes;
  return processor;
}

/// A GPU runs what is planned for an older or smaller card, and the emulator what is planned for any.
plan::Target target_for(const Sample& sample, const runtime::Device& device,
                        const plan::Processor& processor) {
  const plan::Target& own = device.properties().target;
  plan::Target target =
      sample.architecture > 0 && own.processor == nullptr ? plan::typical_target(sample.architecture) : own;
  target.libraries = own.libraries;
  if (own.processor != nullptr) target.processor = &processor;
  if (device.is_cuda()) target.architecture = std::min(target.architecture, own.architecture);
  target.shared_bytes_per_block = std::min(target.shared_bytes_per_block, own.shared_bytes_per_block);
  if (sample.multiprocessors > 0) target.multiprocessors = sample.multiprocessors;
  if (sample.shared_bytes > 0) target.shared_bytes_per_block = sample.shared_bytes;
  if (sample.scratch_bytes > 0) target.scratch_bytes = sample.scratch_bytes;
  return target;
}

/// With less shared memory than any real card has, the heuristic may fail. `target` then gets that least.
Plan usual_plan(const api::Problem& problem, plan::Target& target) {
  constexpr int64_t kLeastSharedBytes = 48 << 10;
  try {
    return api::plan_of(problem, target, {});
  } catch (const ArgumentError&) {
    if (target.shared_bytes_per_block >= kLeastSharedBytes) throw;
    target.shared_bytes_per_block = kLeastSharedBytes;
    return api::plan_of(problem, target, {});
  }
}

/// An option opens new decisions, so the options are chosen in rounds.
Plan plan_for(const Sample& sample, const api::Problem& problem, plan::Target target, bool prints) {
  constexpr int kRounds = 3;
  Plan plan = usual_plan(problem, target);
  for (int round = 0; round < kRounds; ++round) {
    const Options options = options_for(sample, plan);
    const auto is_followed = [&](const plan::Decision& decision) {
      return !options.contains(decision.name) || options.at(decision.name) == decision.value;
    };
    if (std::ranges::all_of(plan.decisions, is_followed)) break;
    try {
      plan = api::plan_of(problem, target, options);
    } catch (const ArgumentError& refusal) {
      if (prints) fmt::print("{}\n", refusal.what());
      break;
    }
  }
  return plan;
}

void print(const Plan& plan, const Bench& bench) {
  for (const plan::Decision& decision : plan.decisions) {
    if (decision.value != decision.suggested) fmt::print("--option {}={} ", decision.name, decision.value);
  }
  fmt::print("\n{} chunk loops\n", plan.chunk_loops.size());
  if (bench.changes_sizes && !plan.notes.empty()) fmt::print("{}\n", plan.notes.front());
  for (const plan::Step& step : plan.steps) fmt::print("step: {}\n", step.description);
  for (const plan::Kernel& kernel : plan.kernels) fmt::print("{}", bench.prints_kernels ? kernel.text : "");
}

/// Whether the plan had anything to break.
bool sabotage(Plan& plan, Sabotage kind) {
  const auto [sound, broken] =
      kind == Sabotage::drop_barrier ? std::pair{"__syncthreads();", ""} : std::pair{" <= ", " <= 1 + "};
  bool is_broken = false;
  for (plan::Kernel& kernel : plan.kernels) {
    const size_t place = kernel.text.rfind(sound);
    if (place == std::string::npos) continue;
    kernel.text.replace(place, std::string_view(sound).size(), broken);
    is_broken = true;
  }
  return is_broken;
}

/// The buffers of a call's results, or the error that it raised for a subscript.
struct Outcome {
  std::vector<Tensor> buffers;
  std::string error;
};

class Trial {
 public:
  Trial(Sample given, Function function) : sample_(std::move(given)), function_(std::move(function)) {
    for (const Parameter& parameter : sample_.parameters) {
      inputs_.push_back(buffer_for(parameter, parameter.type, inputs_.size()));
      views_.push_back(view_of(parameter, inputs_.back()));
    }
    arguments_.assign(views_.begin(), views_.end());
    types_ = function_.infer(arguments_);
    for (size_t r = 0; r < types_.size(); ++r) reshape(sample_.results[r], types_[r].shape);
    expected_.buffers = result_buffers();
    results_.reserve(types_.size());
    for (const Result& result : sample_.results) {
      const Tensor& view = results_.emplace_back(view_of(result, expected_.buffers[results_.size()]));
      outputs_.push_back(result.request == dsl::Request::skip  ? Output::skip()
                         : result.request == dsl::Request::add ? Output::add_to(view)
                                                               : Output::overwrite(view));
    }
    specialization_ = function_.definition().specialize(call());
    try {
      function_.run(arguments_, outputs_);
      find_bounds();
    } catch (const ArgumentError& error) {
      expected_.error = error.what();
    }
  }

  [[nodiscard]] const Sample& sample() const { return sample_; }
  [[nodiscard]] api::Definition& definition() const { return function_.definition(); }
  [[nodiscard]] api::Call call() const { return {arguments_, outputs_}; }
  [[nodiscard]] const api::Problem& problem() const { return specialization_->problem(); }

  [[nodiscard]] bool has_outputs_of(const api::Problem& general, const plan::SizeValues& sizes) const {
    return std::ranges::equal(general.graph.outputs, types_,
                              [&](const dsl::Output& output, const OutputType& type) {
                                return sizes(as_passed(general.graph, output).shape) == type.shape;
                              });
  }

  [[nodiscard]] Outcome run(const runtime::Executable& executable, const plan::SizeValues& sizes,
                            Device device, bool is_in_place) const {
    std::vector<Tensor> buffers(dsl::slot_count(problem().graph));
    std::vector<void*> slots(buffers.size());
    const auto bind = [&](size_t slot, const Operand& operand, const Tensor& buffer) {
      buffers[slot] = problem().layouts[slot].is_by_value ? buffer : buffer.to(device);
      slots[slot] = view_of(operand, buffers[slot]).data();
    };
    for (size_t p = 0; p < inputs_.size(); ++p) bind(p, sample_.parameters[p], inputs_[p]);
    const size_t first_result = dsl::output_slot(problem().graph, 0);
    const std::vector<Tensor> results = result_buffers();
    for (size_t r = 0; r < results.size(); ++r) bind(first_result + r, sample_.results[r], results[r]);
    for (const auto& [input, output] : executable.plan().in_place) {
      if (!is_in_place || !can_share(input, output - first_result)) continue;
      api::backend_of(device).copy_bytes(
          slots[output], slots[input], inputs_[input].size() * size_in_bytes(inputs_[input].type()), nullptr);
      slots[input] = slots[output];
      break;
    }
    Outcome outcome;
    try {
      executable.run(slots, nullptr, nullptr, sizes);
      synchronize(device);
    } catch (const ArgumentError& error) {
      outcome.error = error.what();
    }
    for (size_t r = 0; r < results.size(); ++r)
      outcome.buffers.push_back(buffers[first_result + r].to(Device::cpu()));
    return outcome;
  }

  [[nodiscard]] std::optional<std::string> fault_in(const Outcome& outcome) const {
    if (outcome.error.empty() != expected_.error.empty())
      return fmt::format("the kernels report '{}', the interpreter '{}'", outcome.error, expected_.error);
    return compare(outcome, expected_, false);
  }

  [[nodiscard]] std::optional<std::string> compare(const Outcome& outcome, const Outcome& other,
                                                   bool is_exact) const {
    for (size_t r = 0; r < sample_.results.size() && other.error.empty(); ++r) {
      const Result& result = sample_.results[r];
      const auto tolerance_at = [&](int64_t element, double value) {
        return is_exact ? 0 : tolerance_of(r, element, value);
      };
      if (const auto found = difference(outcome.buffers[r], other.buffers[r], tolerance_at))
        return fmt::format("{}: {}", result.name, *found);
    }
    return std::nullopt;
  }

 private:
  /// A sum may lose a rounding with each term. An FFT's result is kept where it has lost 9 bits more.
  void find_bounds() {
    const double roundings =
        32 + test::longest_reduction(problem().graph) + (sample_.takes_transforms ? 1024 : 0);
    relative_tolerance_ = 2 * sample_.unit * roundings;
    std::vector<dsl::TensorView> parameters;
    for (const Tensor& view : views_) parameters.push_back(view.view());
    std::vector<dsl::Request> requests = problem().requests;
    for (size_t r = 0; r < requests.size(); ++r) {
      if (sample_.results[r].tolerance == 0) requests[r] = dsl::Request::skip;
    }
    bounds_ = test::error_bounds(problem().graph, requests, parameters, relative_tolerance_);
    for (size_t r = 0; r < bounds_.size(); ++r) bounds_[r] = laid_out(sample_.results[r], bounds_[r]);
  }

  /// The lesser of the generator's bound for all of a result and the element's own. Values that differ a
  /// little may also be rounded to different sides as they are stored.
  [[nodiscard]] double tolerance_of(size_t r, int64_t element, double value) const {
    const Result& result = sample_.results[r];
    if (result.tolerance == 0 || bounds_[r][element] == 0) return 0;
    const double before = result.request == dsl::Request::add ? kLargestReal : 0;
    return std::min(result.tolerance, bounds_[r][element] + relative_tolerance_ * before) +
           2 * test::storage_spacing(types_[r].type, std::abs(value) + before);
  }

  [[nodiscard]] std::vector<Tensor> result_buffers() const {
    std::vector<Tensor> buffers;
    for (const Result& result : sample_.results)
      buffers.push_back(buffer_for(result, types_[buffers.size()].type, 1000 + buffers.size()));
    return buffers;
  }

  [[nodiscard]] bool can_share(size_t parameter, size_t result) const {
    if (parameter >= inputs_.size() || problem().layouts[parameter].is_by_value) return false;
    const Parameter& input = sample_.parameters[parameter];
    const Result& output = sample_.results[result];
    const auto is_dense = [](const Operand& one) {
      return one.offset == 0 && one.buffer_size == dsl::element_count(one.shape);
    };
    return output.request == dsl::Request::write && input.type == types_[result].type && is_dense(input) &&
           is_dense(output) && input.shape == output.shape && input.strides == output.strides;
  }

  Sample sample_;
  Function function_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> views_;
  std::vector<Tensor> results_;
  std::vector<Argument> arguments_;
  std::vector<Output> outputs_;
  std::vector<OutputType> types_;
  std::shared_ptr<api::Specialization> specialization_;
  Outcome expected_;
  double relative_tolerance_ = 0;
  std::vector<std::vector<double>> bounds_;  ///< Per result and element of its buffer.
};

/// On the cpu, an older architecture stands for shorter vectors.
int vector_bytes_for(const Sample& sample) {
  return sample.architecture == 0 || sample.architecture >= 90 ? 64 : sample.architecture >= 80 ? 32 : 16;
}

runtime::Device& backend_for(Device device, bool reverses_threads, int vector_bytes) {
  if (device == Device::cpu())
    return runtime::cpu_device({.runs_backwards = reverses_threads, .sanitizes = true}, vector_bytes);
  return device.is_cuda() ? api::backend_of(device)
                          : runtime::emulator_device({.runs_backwards = reverses_threads, .sanitizes = true});
}

std::string describe_layout(const Operand& operand) {
  if (operand.offset == 0 && operand.strides == dsl::row_major_strides(operand.shape)) return "";
  return fmt::format("{} has strides ({}) from element {}\n", operand.name, dsl::join(operand.strides, ","),
                     operand.offset);
}

/// One for each sample that is valid, as the first must be. The one to plan for comes first.
std::list<Trial> trials_of(const std::vector<Sample>& samples) {
  const Function function =
      tc::define(samples[0].source, {.device = Device::reference(), .strict = samples[0].is_strict})["f"];
  std::list<Trial> trials;
  for (const Sample& sample : samples) {
    try {
      trials.emplace_back(sample, function);
    } catch (const InternalError&) {
      throw;
    } catch (const Error&) {
      if (trials.empty()) throw;
    }
  }
  trials.splice(trials.begin(), trials,
                std::next(trials.begin(), hash_of(samples[0].source) % trials.size()));
  return trials;
}

/// For the first trial, with bounds that take in the others too.
api::Pattern pattern_for(api::Definition& definition, const std::list<Trial>& trials) {
  api::SizeHistory history;
  for (const Trial& trial : trials) history.note(definition.numbers_of(trial.call()));
  definition.expect(std::move(history));
  api::Pattern pattern = definition.note(definition.numbers_of(trials.front().call()));
  for (const Trial& trial : trials) {
    for (api::Pattern::Size& size : pattern.sizes) {
      const int64_t value = definition.numbers_of(trial.call()).numbers[size.position] / size.step;
      if (value * size.step > 1)
        size.bounds = {std::min(size.bounds.min, value), std::max(size.bounds.max, value)};
    }
  }
  return pattern;
}

std::optional<std::string> fault_in_runs(const Trial& trial, const Plan& plan, const plan::SizeValues& sizes,
                                         const std::vector<std::shared_ptr<runtime::Module>>& modules,
                                         Device device) {
  const auto run = [&](bool is_second) {
    runtime::Device& backend = backend_for(device, !is_second, vector_bytes_for(trial.sample()));
    return trial.run(*backend.link(plan, modules), sizes, device, is_second);
  };
  const Outcome first = run(false);
  if (auto fault = trial.fault_in(first)) return fault;
  const Outcome second = run(true);
  if (auto fault = trial.fault_in(second)) return "in the second run, " + *fault;
  if (auto fault = trial.sample().is_strict ? trial.compare(second, first, true) : std::nullopt)
    return "between two strict runs, " + *fault;
  return std::nullopt;
}

std::string shapes_of(const Trial& trial) {
  return dsl::join(trial.sample().parameters, ", ", declaration_of);
}

}  // namespace

std::optional<std::string> fault_in(const Sample& sample, const Bench& bench) try {
  const Device device = Device::named(bench.device);
  runtime::Device& backend = backend_for(device, true, vector_bytes_for(sample));
  const std::list<Trial> trials =
      trials_of(bench.changes_sizes && !sample.is_strict ? resized(sample) : std::vector{sample});
  const Trial& model = trials.front();
  if (bench.changes_sizes && bench.prints_plan)
    fmt::print("{}planned for {}\n", model.sample().source, shapes_of(model));
  api::Definition& definition = model.definition();
  const plan::Processor processor = processor_for(sample, backend);
  const plan::Target target = target_for(sample, backend, processor);
  api::GeneralPlan general = api::generalise(
      pattern_for(definition, trials), model.problem(),
      {[&](const api::Pattern& pattern) { return definition.pose(model.call(), &pattern); },
       [&](const api::Problem& problem) { return plan_for(sample, problem, target, bench.prints_plan); }});
  if (!general.bug.empty()) return general.bug;
  Plan& plan = general.plan;
  if (bench.sabotage != Sabotage::none && !sabotage(plan, bench.sabotage)) return std::nullopt;
  if (bench.prints_plan) print(plan, bench);
  const std::vector modules(plan.kernels.size(), backend.load_module(runtime::compile(
                                                     plan.kernels, backend.properties().toolchain)));
  const api::Coverage coverage(general.pattern, general.problem, plan);
  for (const Trial& trial : trials) {
    const std::optional<plan::SizeValues> sizes = coverage.sizes_for(definition.numbers_of(trial.call()));
    if (!sizes && &trial == &model) return "the plan does not serve its own call";
    if (!sizes) continue;
    if (!trial.has_outputs_of(general.problem, *sizes))
      return fmt::format("for {}, the plan gives other shapes", shapes_of(trial));
    if (auto fault = fault_in_runs(trial, plan, *sizes, modules, device))
      return bench.changes_sizes ? fmt::format("for {}, {}", shapes_of(trial), *fault) : fault;
    if (shapes_of(trial) != shapes_of(model)) ++*bench.other_sizes;
  }
  return std::nullopt;
} catch (const std::exception& error) {
  return error.what();
}

std::string describe(const Sample& sample) {
  std::string text = sample.source;
  for (const Parameter& parameter : sample.parameters) {
    text += describe_layout(parameter);
    if (parameter.scale != 1) text += fmt::format("{} is scaled by {}\n", parameter.name, parameter.scale);
    if (parameter.is_sparse) text += parameter.name + " is mostly zeros\n";
    if (parameter.has_specials) text += parameter.name + " holds infinities and NaNs\n";
  }
  for (const Result& result : sample.results) {
    text += describe_layout(result);
    if (result.request != dsl::Request::write)
      text += result.name + (result.request == dsl::Request::add ? " is added to\n" : " is skipped\n");
  }
  if (sample.is_strict) text += "strict\n";
  if (sample.architecture > 0) text += fmt::format("planned for sm_{}\n", sample.architecture);
  if (sample.shared_bytes > 0) text += fmt::format("{} bytes of shared memory\n", sample.shared_bytes);
  if (sample.multiprocessors > 0) text += fmt::format("{} multiprocessors\n", sample.multiprocessors);
  if (sample.scratch_bytes > 0) text += fmt::format("{} bytes of scratch memory\n", sample.scratch_bytes);
  return text;
}

}  // namespace tc::fuzz
