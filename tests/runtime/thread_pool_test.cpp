#include "runtime/cpu/thread_pool.h"

#include <gmock/gmock.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <functional>
#include <stdexcept>
#include <thread>
#include <vector>

#include "dsl/interruption.h"
#include "runtime/device.h"

namespace tc::runtime {
namespace {

/// Ends only if each thread of the pool takes a task while the others hold theirs.
void meet_on_all_threads() {
  const int threads = pool_threads();
  std::atomic<int> arrived = 0;
  run_tasks(threads, threads, [&](int64_t /*task*/, int /*thread*/) {
    for (++arrived; arrived < threads;) std::this_thread::yield();
  });
}

int exit_status_of(const std::function<int()>& in_child) {
  constexpr unsigned kPatienceSeconds = 60;
  const pid_t child = fork();
  if (child == 0) {
    alarm(kPatienceSeconds);
    std::_Exit(in_child());
  }
  int status = 0;
  waitpid(child, &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

TEST(ThreadPool, RunsEachTaskOnceForCallersOnManyThreads) {
  constexpr int kCalls = 300;
  std::vector<std::vector<int>> counts(3, std::vector<int>(50));
  std::vector<std::jthread> callers;
  for (std::vector<int>& own : counts) {
    callers.emplace_back([&] {
      for (int call = 0; call < kCalls; ++call)
        run_tasks(std::ssize(own), pool_threads(), [&](int64_t task, int /*thread*/) { ++own[task]; });
    });
  }
  callers.clear();
  EXPECT_THAT(counts, testing::Each(testing::Each(kCalls)));
}

TEST(ThreadPool, HasThreadsOfItsOwnInAForkedChild) {
  meet_on_all_threads();
  EXPECT_EQ(exit_status_of([] {
              meet_on_all_threads();
              return 7;
            }),
            7);
}

TEST(ThreadPool, KeepsToTheAffinityMaskAndToOmpNumThreads) {
  const auto threads_with = [](const char* limit, bool is_pinned) {
    return exit_status_of([&] {
      setenv("OMP_NUM_THREADS", limit, 1);
      cpu_set_t one{};
      CPU_SET(sched_getcpu(), &one);
      if (is_pinned) sched_setaffinity(0, sizeof one, &one);
      return pool_threads() == usable_cores() ? 0 : pool_threads();
    });
  };
  EXPECT_EQ(threads_with("1,4", false), usable_cores() > 1 ? 1 : 0);
  EXPECT_EQ(threads_with("100000", false), 0);
  EXPECT_EQ(threads_with("many", false), 0);
  EXPECT_EQ(threads_with("4", true), 0);
}

TEST(ThreadPool, AnInterruptionReachesEveryTaskAndThenTheCaller) {
  {
    const dsl::InterruptionScope scope([] { throw std::runtime_error("stop"); });
    const auto endless = [](int64_t /*task*/, int /*thread*/) {
      while (!is_work_abandoned()) std::this_thread::yield();
    };
    EXPECT_THROW(run_tasks(1000, pool_threads(), endless), std::runtime_error);
  }
  meet_on_all_threads();
}

}  // namespace
}  // namespace tc::runtime
