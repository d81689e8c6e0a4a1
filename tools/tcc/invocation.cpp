#include "tools/tcc/invocation.h"

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <iostream>

#include "api/replacement.h"
#include "dsl/text.h"
#include "tc/npy.h"
#include "tools/tcc/values.h"

namespace tc::tcc {
namespace {

using dsl::syntax::Declaration;

constexpr std::string_view kLibraryPrefix = "library:";

/// Stops just past the limit, which is enough for the parser to refuse the text.
std::string read_source(const std::string& path) {
  std::ifstream file;
  if (path != "-") file.open(path, std::ios::binary);
  std::istream& stream = path == "-" ? std::cin : file;
  std::string text(dsl::kMaxSourceBytes + 4, '\0');
  if (stream) text.resize(stream.read(text.data(), std::ssize(text)).gcount());
  if (stream.fail() && !stream.eof()) {
    throw ArgumentError(fmt::format("{} cannot be read: {}", path, std::system_category().message(errno)));
  }
  return text;
}

/// One parameter or output, and what `--in` says of it.
struct Given {
  const Declaration* declaration = nullptr;
  std::optional<std::string> text;
  std::optional<Argument> number;
  std::optional<RandomData> random;
  std::optional<Type> type;
};

std::vector<Given> match_names(const Function& function, const std::vector<std::string>& assignments) {
  const dsl::syntax::Definition& syntax = function.definition().syntax();
  std::vector<Given> all;
  for (const auto* declarations : {&syntax.parameters, &syntax.outputs}) {
    for (const Declaration& declaration : *declarations) all.push_back({&declaration});
  }
  const auto refuse = [&](std::string_view problem, std::string_view name) {
    throw ArgumentError(fmt::format(
        "{} `{}`; `{}` takes {}", problem, name, function.name(),
        syntax.parameters.empty() ? "no arguments" : dsl::join(function.parameter_names(), ", ")));
  };
  for (const std::string& assignment : assignments) {
    const auto [name, text] = split_assignment(assignment, "--in");
    const auto given =
        std::ranges::find(all, name, [](const Given& one) { return one.declaration->name.text; });
    if (given == all.end()) refuse("there is no parameter", name);
    if (given->text) throw UsageError(fmt::format("--in names `{}` twice", name));
    given->text = text;
  }
  for (size_t p = 0; p < syntax.parameters.size(); ++p) {
    const std::optional<dsl::syntax::Term>& fallback = syntax.parameters[p].default_value;
    if (!all[p].text && fallback)
      all[p].text = std::visit([](auto number) { return fmt::format("{}", number); }, fallback->value);
    if (!all[p].text) refuse("no --in gives", syntax.parameters[p].name.text);
  }
  return all;
}

Tensor read_tensor(const Given& given, bool is_scalar, Invocation::Data data, Device device) {
  const std::string& path = *given.text;
  std::error_code ignored;
  if (!path.ends_with(".npy") && !std::filesystem::exists(path, ignored)) {
    throw ArgumentError(fmt::format("`{}` takes a .npy file or {}, not `{}`", given.declaration->name.text,
                                    is_scalar ? "a number" : "a shape such as 8x32", path));
  }
  if (is_scalar) return load_npy(path);
  return data == Invocation::Data::loaded ? load_npy(path).to(device) : inspect_npy(path);
}

/// The type written before the shape, else the declared one, else that of a tensor with the same variable.
Type random_type_of(const Given& given, const std::vector<Given>& all) {
  if (given.type) return *given.type;
  if (const std::optional<Type> declared = dsl::declared_type(*given.declaration)) return *declared;
  const auto& variable = given.declaration->type;
  for (const Given& other : all) {
    const auto& theirs = other.declaration->type;
    if (other.type && variable && theirs && theirs->text == variable->text) return *other.type;
  }
  return Type::float32;
}

}  // namespace

std::pair<std::string, std::string> split_assignment(const std::string& text, std::string_view flag) {
  const size_t equals = text.find('=');
  if (equals == std::string::npos || equals == 0 || equals + 1 == text.size()) {
    throw UsageError(fmt::format("{} takes NAME=VALUE, not `{}`", flag, text));
  }
  return {text.substr(0, equals), text.substr(equals + 1)};
}

Options parse_options(const std::string& list, Options base) {
  for (const std::string& assignment : split(list, ',')) {
    const auto [name, text] = split_assignment(assignment, "an option");
    const std::optional<int64_t> value = parse_as<int64_t>(text);
    if (!value) throw UsageError(fmt::format("the option `{}` takes a whole number, not `{}`", name, text));
    base[name] = *value;
  }
  return base;
}

void warn_of_unused(const Options& options, const plan::Plan& plan) {
  for (const auto& [name, value] : options) {
    const auto decision = std::ranges::find(plan.decisions, name, &plan::Decision::name);
    if (decision == plan.decisions.end()) {
      fmt::print(stderr, "tcc: warning: this plan has no decision `{}`\n", name);
    } else if (decision->value != value) {
      fmt::print(stderr, "tcc: warning: `{}` stays {}, since {} is not among {}\n", name, decision->value,
                 value, dsl::join(decision->candidates, ", "));
    }
  }
}

void check_destination(const std::string& path, const CallFlags& flags) {
  std::error_code ignored;
  if (std::filesystem::equivalent(path, flags.file, ignored))
    throw UsageError(fmt::format("writing {} would replace the program", path));
  if (std::filesystem::equivalent(path, flags.cache, ignored))
    throw UsageError(fmt::format("writing {} would replace the tuning cache", path));
  api::Replacement::check(path);
}

Device choose_device(const CallFlags& flags) {
  if (!flags.device.empty()) return Device::named(flags.device);
  const Device device = Device::best();
  if (!device.is_cuda()) fmt::print(stderr, "tcc: no CUDA device was found, so this runs on the cpu\n");
  return device;
}

Program read_program(const CallFlags& flags, Device device) {
  if (!flags.cache.empty() && !std::filesystem::exists(flags.cache))
    fmt::print(stderr, "tcc: warning: there is no file {}, so nothing is tuned\n", flags.cache);
  Settings settings{.cache = flags.cache,
                    .device = device,
                    .strict = flags.is_strict,
                    .file = flags.file == "-" ? "<stdin>" : flags.file};
  for (const std::string& list : flags.options) settings.options = parse_options(list, settings.options);
  if (!flags.file.starts_with(kLibraryPrefix)) return define(read_source(flags.file), settings);
  Program program = library(settings);
  (void)program[flags.file.substr(kLibraryPrefix.size())];
  return program;
}

Function choose_function(const Program& program, const CallFlags& flags) {
  if (!flags.definition.empty()) return program[flags.definition];
  if (flags.file.starts_with(kLibraryPrefix)) return program[flags.file.substr(kLibraryPrefix.size())];
  const std::vector<std::string> names = program.names();
  if (names.size() == 1) return program[names.front()];
  throw ArgumentError(fmt::format("{} has {} definitions; choose one with --def: {}", flags.file,
                                  names.size(), api::list_of(names)));
}

Invocation::Invocation(Function function, const CallFlags& flags, Data data)
    : function_(std::move(function)) {
  const size_t parameter_count = function_.definition().syntax().parameters.size();
  const Device device = function_.definition().settings().device.value_or(Device::cpu());
  std::vector<Given> all = match_names(function_, flags.inputs);
  outputs_.resize(all.size() - parameter_count, flags.outputs.empty() ? Output() : Output::skip());
  for (const std::string& text : flags.outputs)
    outputs_[output_position(text.substr(0, text.find('=')))] = {};

  tensors_.resize(all.size());
  for (size_t a = 0; a < all.size(); ++a) {
    Given& given = all[a];
    if (!given.text) continue;
    const bool is_scalar = a < parameter_count && dsl::is_scalar(*given.declaration);
    if (!is_scalar) given.random = parse_shape(*given.text);
    const bool takes_a_number = a < parameter_count && dsl::takes_a_number(*given.declaration);
    if (takes_a_number && !given.random && (given.number = parse_number(*given.text))) continue;
    if (!given.random) tensors_[a] = read_tensor(given, is_scalar, data, device);
    given.type = given.random ? given.random->type : tensors_[a].type();
  }
  for (size_t a = 0; a < all.size(); ++a) {
    const Given& given = all[a];
    if (given.random) {
      const Type type = random_type_of(given, all);
      tensors_[a] = data == Data::loaded ? Tensor::random(type, given.random->shape, device, a)
                                         : Tensor({nullptr, type, given.random->shape}, device);
    }
    if (a < parameter_count) {
      inputs_.push_back(given.number.value_or(tensors_[a]));
    } else if (given.text) {
      outputs_[a - parameter_count] = outputs_[a - parameter_count].starting_from(tensors_[a]);
    }
  }
}

size_t Invocation::output_position(const std::string& name) const {
  const std::vector<std::string> names = function_.output_names();
  const auto found = std::ranges::find(names, name);
  if (found != names.end()) return found - names.begin();
  throw ArgumentError(
      fmt::format("there is no output `{}`; `{}` gives {}", name, function_.name(), dsl::join(names, ", ")));
}

}  // namespace tc::tcc
