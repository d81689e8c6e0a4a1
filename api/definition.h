#pragma once

#include <atomic>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "api/specialization.h"
#include "dsl/fork.h"

namespace tc::api {

/// What stands behind a `Function`: one definition, and the specializations that it used last. Thread-safe.
class Definition {
 public:
  Definition(std::shared_ptr<const dsl::Module> module, const dsl::syntax::Definition& syntax,
             std::shared_ptr<const Settings> settings);

  [[nodiscard]] const dsl::Module& module() const { return *module_; }
  [[nodiscard]] const std::shared_ptr<const dsl::Module>& shared_module() const { return module_; }
  [[nodiscard]] const dsl::syntax::Definition& syntax() const { return syntax_; }
  [[nodiscard]] const Settings& settings() const { return *settings_; }

  /// No `outputs` stand for a new tensor each.
  [[nodiscard]] Call call_of(std::span<const Argument> inputs, std::span<const Output> outputs,
                             Stream stream) const {
    return {inputs, outputs.empty() ? std::span(new_outputs_) : outputs, stream};
  }

  /// Null unless `specialize` has seen a call like this one lately.
  [[nodiscard]] std::shared_ptr<Specialization> find(const Call& call);
  /// Compiles nothing. Throws `ArgumentError` or `ProgramError`.
  [[nodiscard]] std::shared_ptr<Specialization> specialize(const Call& call);
  /// Loads `specialization` under `options_for` its problem.
  void load(Specialization& specialization) const;
  /// Those of the settings, else those of their cache, else none.
  [[nodiscard]] Options options_for(const Problem& problem) const;
  /// Later calls like `call` run under `options`. Calls under way keep their kernels.
  void reload(const Call& call, const Options& options);

 private:
  /// All of a call that `pose` looks at.
  using Key = std::vector<int64_t>;
  struct KeyHash {
    size_t operator()(const Key& key) const;
  };
  struct Entry {
    Key key;
    std::shared_ptr<Specialization> specialization;
  };

  [[nodiscard]] const Key& key_of(const Call& call) const;

  std::shared_ptr<const dsl::Module> module_;
  const dsl::syntax::Definition& syntax_;
  std::shared_ptr<const Settings> settings_;
  std::vector<Output> new_outputs_;
  /// Per parameter: its value has shaped some graph, and is therefore part of every later key.
  std::vector<std::atomic<bool>> is_fixed_;

  dsl::Mutex mutex_;
  std::list<Entry> entries_;  ///< The last used first.
  std::unordered_map<Key, std::list<Entry>::iterator, KeyHash> positions_;
};

/// What stands behind a `Program`.
struct Definitions {
  std::shared_ptr<const dsl::Module> module;
  std::shared_ptr<const Settings> settings;
  std::vector<Function> functions;  ///< In the module's order.
  mutable dsl::Mutex mutex;
  mutable std::map<std::string, Function, std::less<>> derived;  ///< Those that have been asked for.
};

/// For a message: the names of definitions, or the first few of many.
[[nodiscard]] std::string list_of(std::span<const std::string> names);

}  // namespace tc::api
