#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace tc {

/// Values of the compiler's decisions, by the names that `tcc compile --emit schedule` lists.
using Options = std::map<std::string, int64_t>;

struct TuneProgress {
  int generation = 0;
  int candidates = 0;  ///< Timed or failed so far.
  int failures = 0;
  double default_us = 0;  ///< Zero until it has been measured.
  double best_us = 0;
  std::optional<double> seconds_left;
};

/// With neither `budget` nor `generations`, a search lasts until it stalls, and at most a minute.
struct TuneSettings {
  std::optional<std::chrono::duration<double>> budget;
  std::optional<int> generations;
  int population = 32;      ///< Candidates per generation.
  int crossover_rate = 50;  ///< The percentage of candidates that have two parents.
  int mutation_rate = 7;    ///< The percentage of a candidate's decisions that change.
  int elites = 8;           ///< The best of a generation, who stay on in the next.
  int threads = 0;          ///< Candidates compiled at once. Zero stands for one per core.
  /// The GPUs that time candidates, all of one model. By default the one that the call runs on.
  std::vector<int> devices;
  uint64_t seed = 0;
  bool is_random = false;  ///< Draws candidates at random, as a yardstick for the genetic search.
  Options start;           ///< Tried first, beside the heuristic's choice and the cache's.
  /// Called ten times a second, on the caller's thread. If it returns false or throws, the search stops at
  /// once and the cache keeps the best so far.
  std::function<bool(const TuneProgress&)> on_progress;
};

/// One candidate that was tried.
struct Trial {
  enum class Outcome : uint8_t {
    timed,
    too_large,  ///< For the device's memory, or for the time allowed to compile it.
    hung,
    crashed,  ///< This and the next are bugs in this library.
    wrong,
  };
  Options departures;  ///< From the heuristic.
  Outcome outcome = Outcome::timed;
  double us = 0;  ///< Rough for a clear loser.
  std::string message;
};

/// One of a call's launches, timed alone.
struct StepTime {
  std::string description;
  double us = 0;
};

struct TuneResult {
  Options options;     ///< All of the winner's decisions.
  Options departures;  ///< Those that are not the heuristic's. Empty if nothing beat the default.
  double us = 0;
  double default_us = 0;  ///< Zero if the search was stopped before it began.
  std::vector<StepTime> steps;
  std::vector<StepTime> default_steps;
  std::vector<Trial> trials;  ///< In the order in which they ended.
  int dropped = 0;            ///< Refused, hopeless or duplicate, and so never compiled.
};

}  // namespace tc
