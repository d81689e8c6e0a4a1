#include "polyhedral/sets/watchdog.h"

#include <fmt/core.h>
#include <isl/cpp.h>
#include <isl/options.h>
#include <pthread.h>

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>

namespace tc::polyhedral {
namespace {

thread_local Watchdog* current = nullptr;

isl_ctx* context_of_thread() {
  thread_local const std::unique_ptr<isl_ctx, void (*)(isl_ctx*)> context(isl_ctx_alloc(), isl_ctx_free);
  return context.get();
}

int64_t milliseconds_on(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return time.tv_sec * 1000 + time.tv_nsec / 1'000'000;
}

}  // namespace

AnalysisTimeout::AnalysisTimeout(std::string_view place)
    : ProgramError(
          fmt::format("{}{}{}\nhelp: {}", place, place.empty() ? "" : ": error: ", kMessage, kHelp)) {}

Watchdog::Watchdog(std::chrono::milliseconds allowance)
    : context_(context_of_thread()),
      deadline_ms_(milliseconds_on(CLOCK_THREAD_CPUTIME_ID) + allowance.count()) {
  if (current != nullptr) throw InternalError("a thread has a second watchdog");
  isl_options_set_on_error(context_, ISL_ON_ERROR_CONTINUE);  // Else each call that fails prints a line.
  clockid_t clock{};
  pthread_getcpuclockid(pthread_self(), &clock);
  thread_ = std::jthread([this, clock](const std::stop_token& stop) { watch(stop, clock); });
  current = this;
}

Watchdog::~Watchdog() {
  current = nullptr;
  thread_ = {};
  isl_ctx_resume(context_);
}

isl_ctx* Watchdog::context() {
  if (current == nullptr) throw InternalError("isl is asked a question without a watchdog");
  return current->context_;
}

void Watchdog::guard(const std::function<void()>& work) {
  std::optional<Watchdog> own;
  const Watchdog& watchdog = current != nullptr ? *current : own.emplace();
  try {
    work();
  } catch (const isl::exception&) {
    if (!watchdog.has_expired_) throw;
  }
  if (watchdog.has_expired_) throw AnalysisTimeout();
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
