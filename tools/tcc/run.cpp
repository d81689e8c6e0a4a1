#include <fmt/core.h>

#include <list>
#include <map>
#include <set>

#include "api/replacement.h"
#include "tc/npy.h"
#include "tools/tcc/invocation.h"

namespace tc::tcc {
namespace {

/// By output's name. Refused before any work is done if one cannot be written.
std::multimap<std::string, std::string> output_paths(const CallFlags& flags) {
  std::multimap<std::string, std::string> paths;
  std::set<std::filesystem::path> files;
  for (const std::string& assignment : flags.outputs) {
    const auto [name, path] = split_assignment(assignment, "--out");
    check_destination(path, flags);
    if (!std::filesystem::is_other(path) &&
        !files.insert(weakly_canonical(std::filesystem::absolute(path))).second) {
      throw UsageError(fmt::format("--out names the file {} twice", path));
    }
    paths.emplace(name, path);
  }
  return paths;
}

}  // namespace

void run(const CallFlags& flags) {
  const auto paths = output_paths(flags);
  const Device device = choose_device(flags);
  const Invocation invocation(choose_function(read_program(flags, device), flags), flags,
                              Invocation::Data::loaded);
  const std::vector<Tensor> results = invocation.function().call(invocation.inputs(), invocation.outputs());
  synchronize(device);
  if (const runtime::Executable* executable = invocation.specialize()->executable()) {
    warn_of_unused(invocation.function().definition().settings().options, executable->plan());
  }
  std::list<api::Replacement> files;
  for (const auto& [name, path] : paths) {
    write_npy(files.emplace_back(path).stream(), results[invocation.output_position(name)]);
    files.back().close();
  }
  for (api::Replacement& file : files) file.commit();
}

}  // namespace tc::tcc
