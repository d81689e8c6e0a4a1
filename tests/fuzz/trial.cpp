#include "tests/fuzz/trial.h"

#include "api/definition.h"
#include "api/device.h"
#include "dsl/text.h"
#include "plan/processor.h"
#include "tests/fuzz/buffer.h"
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
  explicit Trial(const Sample& sample)
      : sample_(sample),
        function_(define(sample.source, {.device = Device::reference(), .strict = sample.is_strict})["f"]) {
    for (const Parameter& parameter : sample.parameters) {
      inputs_.push_back(buffer_for(parameter, parameter.type, inputs_.size()));
      views_.push_back(view_of(parameter, inputs_.back()));
    }
    const std::vector<Argument> arguments(views_.begin(), views_.end());
    types_ = function_.infer(arguments);
    expected_.buffers = result_buffers();
    std::vector<Tensor> results;
    for (size_t r = 0; r < sample.results.size(); ++r)
      results.push_back(view_of(sample.results[r], expected_.buffers[r]));
    std::vector<Output> outputs;
    for (size_t r = 0; r < results.size(); ++r) {
      const dsl::Request request = sample.results[r].request;
      outputs.push_back(request == dsl::Request::skip  ? Output::skip()
                        : request == dsl::Request::add ? Output::add_to(results[r])
                                                       : Output::overwrite(results[r]));
    }
    specialization_ = function_.definition().specialize({arguments, outputs});
    try {
      function_.run(arguments, outputs);
      find_bounds();
    } catch (const ArgumentError& error) {
      expected_.error = error.what();
    }
  }

  [[nodiscard]] const api::Problem& problem() const { return specialization_->problem(); }

  [[nodiscard]] Outcome run(const runtime::Executable& executable, Device device, bool is_in_place) const {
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
      executable.run(slots);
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

  const Sample& sample_;
  Function function_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> views_;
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

}  // namespace

std::optional<std::string> fault_in(const Sample& sample, const Bench& bench) try {
  const Device device = Device::named(bench.device);
  runtime::Device& backend = backend_for(device, true, vector_bytes_for(sample));
  const Trial trial(sample);
  const plan::Processor processor = processor_for(sample, backend);
  Plan plan = plan_for(sample, trial.problem(), target_for(sample, backend, processor), bench.prints_plan);
  if (bench.sabotage != Sabotage::none && !sabotage(plan, bench.sabotage)) return std::nullopt;
  if (bench.prints_plan) print(plan, bench);
  const std::vector modules(plan.kernels.size(), backend.load_module(runtime::compile(
                                                     plan.kernels, backend.properties().toolchain)));
  const Outcome first = trial.run(*backend.link(plan, modules), device, false);
  if (auto fault = trial.fault_in(first)) return fault;
  const Outcome second =
      trial.run(*backend_for(device, false, vector_bytes_for(sample)).link(plan, modules), device, true);
  if (auto fault = trial.fault_in(second)) return "in the second run, " + *fault;
  if (auto fault = sample.is_strict ? trial.compare(second, first, true) : std::nullopt)
    return "between two strict runs, " + *fault;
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
