#pragma once

#include <deque>
#include <unordered_map>

#include "runtime/emulator/block.h"

namespace tc::runtime {

/// The backlog of one block. A job that no thread waits for is never done.
class BlockBacklog final : public Backlog {
 public:
  void add(unsigned queue, const Job& job) override;
  void commit(unsigned queue) override;
  void finish(unsigned queue, int pending) override;
  void hand_over(unsigned from, unsigned to) override;

 private:
  std::unordered_map<unsigned, std::deque<Job>> queues_;  ///< A job with nothing to run ends a group.
};

}  // namespace tc::runtime
