#include "polyhedral/sets/watchdog.h"

#include <isl/options.h>
#include <pthread.h>

#include <condition_variable>
#include <mutex>

#include "polyhedral/sets/index_space.h"

namespace tc::polyhedral {
namespace {

int64_t milliseconds_on(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return time.tv_sec * 1000 + time.tv_nsec / 1'000'000;
}

}  // namespace

Watchdog::Watchdog(std::chrono::milliseconds allowance)
    : context_(isl_context().get()),
      deadline_ms_(milliseconds_on(CLOCK_THREAD_CPUTIME_ID) + allowance.count()) {
  isl_options_set_on_error(context_, ISL_ON_ERROR_CONTINUE);  // Else each call that fails prints a line.
  clockid_t clock{};
  pthread_getcpuclockid(pthread_self(), &clock);
  thread_ = std::jthread([this, clock](const std::stop_token& stop) { watch(stop, clock); });
}

Watchdog::~Watchdog() {
  thread_ = {};
  isl_ctx_resume(context_);
}

void Watchdog::watch(const std::stop_token& stop, clockid_t clock) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any never;
  for (int64_t left_ms = 0; (left_ms = deadline_ms_ - milliseconds_on(clock)) > 0;) {
    never.wait_for(lock, stop, std::chrono::milliseconds(left_ms), [] { return false; });
    if (stop.stop_requested()) return;
  }
  has_expired_ = true;
  isl_ctx_abort(context_);
}

}  // namespace tc::polyhedral
