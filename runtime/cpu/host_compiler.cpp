#include "runtime/cpu/host_compiler.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <vector>

#include "dsl/text.h"
#include "runtime/files.h"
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

std::vector<std::string> command_for(const Toolchain& toolchain) {
  const char* const chosen = std::getenv("TC_HOST_COMPILER");
  std::vector<std::string> command = {chosen != nullptr ? chosen : "c++"};
  command.insert(command.end(),
                 {"-std=c++17", "-O1", "-w", "-pipe", "-shared", "-fPIC", "-fvisibility=hidden",
                  "-fno-exceptions", "-fno-rtti", "-fno-strict-aliasing", "-fno-math-errno",
                  "-ffp-contract=off", "-fstack-clash-protection"});
  if (toolchain.checks_behaviour) {
    command.insert(command.end(), {"-fsanitize=undefined", "-fno-sanitize-recover=all"});
  } else {
    command.emplace_back("-fwrapv");
  }
  // AddressSanitizer does not follow the fibers' stacks; UBSan checks the bounds of the arrays there.
  if (toolchain.checks_addresses)
    command.insert(command.end(), {"-fsanitize=address", "--param=asan-stack=0"});
  return command;
}

/// Whether `command` succeeded. What it says goes to the file `log`.
bool run_command(std::vector<std::string> command, const std::string& log) {
  std::vector<char*> words(command.size() + 1);
  std::ranges::transform(command, words.begin(), [](std::string& word) { return word.data(); });
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(), O_WRONLY, 0);
  pid_t child = 0;
  const int failure = posix_spawnp(&child, words[0], &actions, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (failure != 0) {
    throw DeviceError(fmt::format(
        "the cpu device needs a C++ compiler, but cannot run {} ({}): install g++, or set TC_HOST_COMPILER",
        command[0], std::strerror(failure)));
  }
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return status == 0;
}

}  // namespace

std::string host_source(const std::string& cuda_source, std::span<const polyhedral::Kernel> kernels) {
  std::string source = fmt::format("{}#line 1\n{}", kShim, cuda_source);
  for (const polyhedral::Kernel& kernel : kernels) source += fmt::format("TC_HOST_ENTRY({})\n", kernel.name);
  return source;
}

std::string describe_host_compiler(const Toolchain& toolchain) {
  utsname system{};
  uname(&system);
  return fmt::format("{} {}\n", &system.machine[0], dsl::join(command_for(toolchain), " "));
}

std::string run_host_compiler(const std::string& source, const Toolchain& toolchain) {
  const TemporaryFolder folder;
  const std::string log = folder.add("log", "");
  const std::string library = folder.path() / "kernels.so";
  std::vector<std::string> command = command_for(toolchain);
  command.insert(command.end(), {folder.add("kernels.cpp", source), "-o", library});
  if (std::optional<std::string> image = run_command(command, log) ? read_file(library) : std::nullopt) {
    return *std::move(image);
  }
  constexpr size_t kMostBytesShown = 4000;
  const std::string said = read_file(log).value_or("").substr(0, kMostBytesShown);
  if (said.find("kernels.cpp:") == std::string::npos)
    throw DeviceError(fmt::format("{} failed:\n{}", command[0], said));
  throw InternalError(fmt::format("{} rejected a generated kernel:\n{}", command[0], said));
}

}  // namespace tc::runtime
