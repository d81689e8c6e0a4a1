#pragma once

#include <atomic>
#include <chrono>
#include <stop_token>
#include <thread>

struct isl_ctx;

namespace tc::polyhedral {

/// isl can take exponential time, which its own count of operations does not show. While a watchdog lives,
/// every isl call of the thread that made it fails once that thread has used up an allowance of CPU time.
class Watchdog {
 public:
  explicit Watchdog(std::chrono::milliseconds allowance);
  ~Watchdog();

  void allow(std::chrono::milliseconds more) { deadline_ms_ += more.count(); }
  [[nodiscard]] bool has_expired() const { return has_expired_; }

 private:
  void watch(const std::stop_token& stop, clockid_t clock);

  isl_ctx* context_;
  std::atomic<int64_t> deadline_ms_;
  std::atomic<bool> has_expired_ = false;
  std::jthread thread_;
};

}  // namespace tc::polyhedral
