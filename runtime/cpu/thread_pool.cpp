#include "runtime/cpu/thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <exception>
#include <system_error>
#include <thread>
#include <utility>

#include "dsl/fork.h"
#include "dsl/interruption.h"
#include "runtime/device.h"

namespace tc::runtime {
namespace {

/// How long a thread looks out for what it awaits before it sleeps. Waking it takes about as long.
constexpr std::chrono::microseconds kTimeAwake(100);

/// Until `is_awaited` holds of `word`.
void await_word(const std::atomic<int>& word, const auto& is_awaited) {
  constexpr int kLooks = 256;
  const auto deadline = std::chrono::steady_clock::now() + kTimeAwake;
  do {
    for (int look = 0; look < kLooks; ++look) {
      if (is_awaited(word.load())) return;
    }
    std::this_thread::yield();
  } while (std::chrono::steady_clock::now() < deadline);
  for (int seen = 0; !is_awaited(seen = word.load());) word.wait(seen);
}

class Job {
 public:
  Job(int64_t count, int threads, const std::function<void(int64_t, int)>& work)
      : count_(count), threads_(threads), work_(work) {}

  /// Takes tasks until there are none.
  void serve(int thread) {
    const Place outer = std::exchange(place, {this, thread});
    for (int64_t task = 0; thread < threads_ && !is_abandoned() && (task = next_++) < count_;)
      work_(task, thread);
    place = outer;
  }

  /// Of the job that this thread serves. Only the caller's thread can learn of an interruption.
  static bool is_abandoned() noexcept {
    Job& job = *place.job;
    if (place.thread == 0 && !job.is_abandoned_) {
      try {
        dsl::check_interruption();
      } catch (...) {
        job.interruption_ = std::current_exception();
        job.is_abandoned_ = true;
      }
    }
    return job.is_abandoned_;
  }

  void rethrow_interruption() const {
    if (interruption_) std::rethrow_exception(interruption_);
  }

 private:
  struct Place {
    Job* job;
    int thread;
  };
  static inline thread_local Place place{};

  int64_t count_;
  int threads_;
  const std::function<void(int64_t, int)>& work_;
  std::atomic<int64_t> next_ = 0;
  std::atomic<bool> is_abandoned_ = false;
  std::exception_ptr interruption_;
};

int wanted_threads() {
  const char* const variable = std::getenv("OMP_NUM_THREADS");
  const int64_t limit = variable != nullptr ? std::strtoll(variable, nullptr, 10) : 0;
  return static_cast<int>(limit > 0 ? std::min<int64_t>(limit, usable_cores()) : usable_cores());
}

/// Never destroyed, since its threads never end. A call waits only for those that have come to its job, so a
/// thread that is asleep or has no core costs it nothing.
class Pool {
 public:
  [[nodiscard]] int threads() const { return threads_; }

  void run(Job& job) {
    if (is_taken_.exchange(true)) return job.serve(0);
    if (!std::exchange(is_started_, true)) start();
    job_ = &job;
    ++job_number_;
    job_number_.notify_all();
    job.serve(0);
    job_ = nullptr;
    await_word(helpers_, [](int count) { return count == 0; });
    is_taken_ = false;
  }

 private:
  /// Signals are for the application's own threads.
  void start() {
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    try {
      for (int thread = 1; thread < threads_; ++thread) std::thread(&Pool::help, this, thread).detach();
    } catch (const std::system_error&) {  // The threads that the system allows share all the tasks.
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }

  [[noreturn]] void help(int thread) {
    for (int served = 0;;) {
      await_word(job_number_, [&](int number) { return number != served; });
      served = job_number_;
      ++helpers_;
      if (Job* const job = job_) job->serve(thread);
      if (--helpers_ == 0) helpers_.notify_one();
    }
  }

  int threads_ = wanted_threads();
  bool is_started_ = false;
  std::atomic<bool> is_taken_ = false;
  std::atomic<Job*> job_ = nullptr;
  std::atomic<int> job_number_ = 0;
  std::atomic<int> helpers_ = 0;  ///< Those that may be looking at `job_`.
};

std::atomic<Pool*> current_pool;

Pool& pool() {
  if (Pool* const known = current_pool) return *known;
  static dsl::Mutex mutex;
  const std::scoped_lock lock(mutex);
  if (current_pool == nullptr) current_pool = new Pool;
  return *current_pool;
}

[[maybe_unused]] const int kForgetsPoolInChild =
    pthread_atfork(nullptr, nullptr, [] { current_pool = nullptr; });

}  // namespace

int pool_threads() { return pool().threads(); }

void run_tasks(int64_t count, int threads, const std::function<void(int64_t, int)>& work) {
  Job job(count, threads, work);
  count > 1 && threads > 1 ? pool().run(job) : job.serve(0);
  job.rethrow_interruption();
}

bool is_work_abandoned() noexcept { return Job::is_abandoned(); }

}  // namespace tc::runtime
