#include "runtime/compilers/host_compiler.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <map>
#include <vector>

#include "dsl/fork.h"
#include "dsl/text.h"
#include "runtime/system/files.h"
#include "runtime/system/parallel.h"
#include "tc/error.h"

namespace tc::runtime {
namespace {

constexpr std::string_view kShim =
#include "host_math.h.inc"
//
#include "block.h.inc"
//
#include "shim.cuh.inc"
    ;

constexpr std::string_view kVectors =
#include "vectors.h.inc"
//
#include "vector_math.h.inc"
    ;

/// The command is part of a kernel's key in the cache. It names each set of instructions, where
/// `-march=native` would mean something else on every machine that shares the cache.
std::vector<std::string> instruction_flags([[maybe_unused]] const Toolchain& toolchain) {
  std::vector<std::string> flags;
#ifdef __x86_64__
  if (__builtin_cpu_supports("fma")) flags.emplace_back("-mfma");  // Or each is a call of the C library.
  if (toolchain.vector_bytes >= 32) flags.insert(flags.end(), {"-mavx2", "-mf16c"});
  if (toolchain.vector_bytes >= 64)
    flags.insert(flags.end(),
                 {"-mavx512f", "-mavx512vl", "-mavx512bw", "-mavx512dq", "-mprefer-vector-width=512"});
#endif
  return flags;
}

std::vector<std::string> command_for(const Toolchain& toolchain) {
  const char* const chosen = std::getenv("TC_HOST_COMPILER");
  std::vector<std::string> command = {chosen != nullptr ? chosen : "c++"};
  command.insert(command.end(), {"-std=c++17", "-w", "-pipe", "-shared", "-fPIC", "-fvisibility=hidden",
                                 "-fno-exceptions", "-fno-rtti", "-fno-strict-aliasing", "-fno-math-errno",
                                 "-ffp-contract=off", "-fstack-clash-protection"});
  const bool is_for_speed = toolchain.vector_bytes > 0 && !toolchain.checks_behaviour;
  // An emulated kernel takes far longer to compile than to run.
  command.emplace_back(toolchain.vector_bytes > 0 ? "-O1" : "-Og");
  // Where GCC 12 allocates registers loop by loop, it may spill a total of a tile that takes 31 of them.
  if (is_for_speed)
    command.insert(command.end(),
                   {"-O2", "-ftree-vectorize", "-fno-trapping-math", "--param=ira-max-loops-num=0"});
  std::ranges::move(instruction_flags(toolchain), std::back_inserter(command));
  if (toolchain.checks_behaviour) {
    command.insert(command.end(), {"-fsanitize=undefined", "-fno-sanitize-recover=all"});
  } else if (!is_for_speed) {
    command.emplace_back("-fwrapv");
  }
  // AddressSanitizer does not follow the fibers' stacks; UBSan checks the bounds of the arrays there.
  if (toolchain.checks_addresses)
    command.insert(command.end(), {"-fsanitize=address", "--param=asan-stack=0"});
  return command;
}

/// What the command says goes to the file `log`, and its own temporary files into `folder`.
pid_t start(std::vector<std::string> command, const TemporaryFolder& folder, const std::string& log) {
  std::vector<char*> words(command.size() + 1);
  std::ranges::transform(command, words.begin(), [](std::string& word) { return word.data(); });
  constexpr std::string_view kSetting = "TMPDIR=";
  std::string setting = fmt::format("{}{}", kSetting, folder.path().string());
  std::vector<char*> environment = {setting.data()};
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (!std::string_view(*variable).starts_with(kSetting)) environment.push_back(*variable);
  }
  environment.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(), O_WRONLY | O_TRUNC, 0);
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  pid_t child = 0;
  const int failure = posix_spawnp(&child, words[0], &actions, nullptr, words.data(), environment.data());
  posix_spawn_file_actions_destroy(&actions);
  if (failure != 0) {
    throw DeviceError(
        fmt::format("the cpu device needs a C++ compiler, but cannot run {} ({}): install g++ or clang++, as "
                    "with `apt install g++`, or set TC_HOST_COMPILER",
                    command[0], std::strerror(failure)));
  }
  return child;
}

struct Outcome {
  bool is_success;
  std::string said;
};

Outcome run_command(const std::vector<std::string>& command, const TemporaryFolder& folder) {
  const std::string log = folder.add("log", "");
  int status = 0;
  do {
    pid_t child = 0;
    std::atomic<bool> has_ended = false;
    std::future<void> end;  // Goes after `running`, which ends the child.
    const Cleanup running([&] { child = start(command, folder, log); },
                          [&] {
                            if (!has_ended) kill(child, SIGKILL);
                          });
    end = std::async(std::launch::async, [&] {
      while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
      }
      has_ended = true;
    });
    await(end);
    // A terminal sends Ctrl-C to the compiler too, but whether the work ends is for this process to decide.
  } while (WIFSIGNALED(status) && WTERMSIG(status) == SIGINT);
  return {status == 0, read_file(log).value_or("")};
}

/// Asks each compiler once.
std::string version_of(const std::string& compiler) {
  static dsl::Mutex mutex;
  std::unique_lock lock(mutex);
  static auto* const known = new std::map<std::string, std::string>;
  if (const auto found = known->find(compiler); found != known->end()) return found->second;
  lock.unlock();
  const std::string version = run_command({compiler, "--version"}, TemporaryFolder()).said;
  lock.lock();
  return known->try_emplace(compiler, version).first->second;
}

}  // namespace

std::string emulator_source(const std::string& cuda_source, std::span<const plan::Kernel> kernels) {
  std::string source = fmt::format("{}#line 1\n{}", kShim, cuda_source);
  for (const plan::Kernel& kernel : kernels) source += fmt::format("TC_HOST_ENTRY({})\n", kernel.name);
  return source;
}

std::string cpu_source(const std::string& prelude, std::span<const plan::Kernel> kernels) {
  return fmt::format("{}{}{}#line 1\n{}", kShim, prelude, kVectors,
                     dsl::join(kernels, "\n", [](const plan::Kernel& kernel) { return kernel.text; }));
}

std::string describe_host_compiler(const Toolchain& toolchain) {
  utsname system{};
  uname(&system);
  const std::vector<std::string> command = command_for(toolchain);
  return fmt::format("{} {}\n{}\n", &system.machine[0], dsl::join(command, " "), version_of(command[0]));
}

std::string run_host_compiler(const std::string& source, const Toolchain& toolchain) {
  const TemporaryFolder folder;
  const std::string library = folder.path() / "kernels.so";
  std::vector<std::string> command = command_for(toolchain);
  command.insert(command.end(), {folder.add("kernels.cpp", source), "-o", library});
  const Outcome outcome = run_command(command, folder);
  if (std::optional<std::string> image = outcome.is_success ? read_file(library) : std::nullopt) {
    return *std::move(image);
  }
  constexpr size_t kMostBytesShown = 4000;
  const std::string said = outcome.said.substr(0, kMostBytesShown);
  if (said.find("kernels.cpp:") == std::string::npos)
    throw DeviceError(fmt::format("{} failed:\n{}", command[0], said));
  throw InternalError(fmt::format("{} rejected a generated kernel:\n{}", command[0], said));
}

}  // namespace tc::runtime
