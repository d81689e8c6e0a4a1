#include "runtime/emulator/grid.h"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <utility>
#include <vector>

#include "dsl/interruption.h"
#include "runtime/device.h"
#include "runtime/emulator/backlog.h"
#include "runtime/emulator/fibers.h"
#include "runtime/system/parallel.h"
#include "tc/error.h"

namespace tc::runtime {
namespace {

/// All bits set: a NaN in each floating type.
constexpr char kPoison = '\xFF';
constexpr std::chrono::microseconds kTimeAlone(300);
/// Each fiber takes two of the 65,530 mappings that Linux allows a process.
constexpr int kMostFibers = 16384;

/// For kernels whose threads are said not to meet.
class NoMeetings final : public Meetings {
 public:
  void meet_block(int /*line*/) override { refuse(); }
  void await_change(const int* /*word*/, int /*value*/) override { refuse(); }
  const unsigned long long* meet_warp(unsigned /*mask*/, unsigned long long /*value*/) override { refuse(); }

 private:
  [[noreturn]] static void refuse() {
    throw InternalError("threads meet, but the kernel is not marked as cooperative");
  }
};

/// Runs the threads of blocks in groups that grow while they are quick, and can be interrupted between two.
class ThreadGroups {
 public:
  void run(KernelEntry entry, const Block& block, bool is_reversed) {
    constexpr std::chrono::milliseconds kQuick(1);
    const int threads = static_cast<int>(block.threads);
    for (int done = 0; done < threads;) {
      const int count = std::min(size_, threads - done);
      entry(block, is_reversed ? threads - 1 - done : done, count, is_reversed ? -1 : 1);
      done += count;
      const auto start = std::exchange(last_end_, std::chrono::steady_clock::now());
      size_ = last_end_ - start < kQuick ? std::min(2 * size_, threads) : 1;
      dsl::check_interruption();
    }
  }

 private:
  int size_ = 1;
  std::chrono::steady_clock::time_point last_end_ = std::chrono::steady_clock::now();
};

struct Grid {
  const plan::Kernel& kernel;
  KernelEntry entry;
  int64_t blocks;
  void** parameters;
  bool is_reversed;
  std::atomic<int64_t> taken = 0;

  /// Takes `batch` blocks at a time, until there are none or `should_stop`.
  template <class ShouldStop>
  void work(int64_t batch, ShouldStop should_stop) {
    std::vector<char> shared(kernel.shared_bytes);
    ThreadGroups groups;
    do {
      const int64_t first = taken.fetch_add(batch);
      for (int64_t i = first; i < std::min(first + batch, blocks); ++i)
        run_block(is_reversed ? blocks - 1 - i : i, shared, groups);
    } while (taken < blocks && !should_stop());
  }

  void run_block(int64_t index, std::vector<char>& shared, ThreadGroups& groups) const {
    std::ranges::fill(shared, kPoison);
    NoMeetings none;
    BlockBacklog backlog;
    const Block block = {parameters,
                         shared.data(),
                         &none,
                         is_reversed ? &backlog : nullptr,
                         static_cast<unsigned>(index),
                         static_cast<unsigned>(blocks),
                         static_cast<unsigned>(kernel.threads)};
    if (kernel.is_cooperative) {
      run_as_fibers(entry, block, is_reversed);
    } else {
      groups.run(entry, block, is_reversed);
    }
  }

  void run() {
    const auto deadline = std::chrono::steady_clock::now() + kTimeAlone;
    work(1, [&] { return std::chrono::steady_clock::now() > deadline; });
    const int64_t done = taken;
    if (done >= blocks) return;
    const int64_t most = kernel.is_cooperative ? kMostFibers / kernel.threads : blocks;
    run_in_parallel(std::min<int64_t>({usable_cores(), blocks - done, most}),
                    [&](size_t /*number*/) { work(std::max<int64_t>(done / 8, 1), [] { return false; }); });
  }
};

}  // namespace

void run_grid(const plan::Kernel& kernel, KernelEntry entry, int64_t blocks, void** parameters,
              bool is_reversed) {
  try {
    Grid{kernel, entry, blocks, parameters, is_reversed}.run();
  } catch (const InternalError& error) {
    throw InternalError(fmt::format("in the kernel {}: {}", kernel.name, error.what()));
  }
}

}  // namespace tc::runtime
