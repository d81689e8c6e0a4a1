#include "runtime/emulator/backlog.h"

#include <algorithm>

namespace tc::runtime {

void BlockBacklog::add(unsigned queue, const Job& job) { queues_[queue].push_back(job); }

void BlockBacklog::commit(unsigned queue) { add(queue, {}); }

void BlockBacklog::finish(unsigned queue, int pending) {
  std::deque<Job>& jobs = queues_[queue];
  for (auto groups = std::ranges::count(jobs, nullptr, &Job::run); groups > pending; jobs.pop_front()) {
    if (jobs.front().run == nullptr) {
      --groups;
    } else {
      jobs.front().run(&jobs.front().state);
    }
  }
}

void BlockBacklog::hand_over(unsigned from, unsigned to) {
  for (const Job& job : queues_[from]) add(to, job);
  queues_.erase(from);
  commit(to);
}

}  // namespace tc::runtime
