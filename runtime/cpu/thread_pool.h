#pragma once

#include <cstdint>
#include <functional>

namespace tc::runtime {

/// How many threads the process's one pool has, the caller included: one for each core that the process may
/// run on, or `OMP_NUM_THREADS` if that is less. A forked child counts again, and starts threads of its own.
[[nodiscard]] int pool_threads();

/// Calls `work(task, thread)` for each task below `count`, on the first `threads` of the pool. The caller is
/// thread 0, and does all the work itself while the pool serves another call. `work` does not throw.
/// Can be interrupted between two tasks, and wherever a task asks `is_work_abandoned`.
void run_tasks(int64_t count, int threads, const std::function<void(int64_t, int)>& work);

/// For a long task to ask now and then. It should return at once if so.
[[nodiscard]] bool is_work_abandoned() noexcept;

}  // namespace tc::runtime
