#include "runtime/cpu/grid.h"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <future>
#include <vector>

#include "runtime/cpu/fibers.h"
#include "runtime/device.h"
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
  const unsigned long long* meet_warp(unsigned /*mask*/, unsigned long long /*value*/) override { refuse(); }

 private:
  [[noreturn]] static void refuse() {
    throw InternalError("threads meet, but the kernel is not marked as cooperative");
  }
};

struct Grid {
  const polyhedral::Kernel& kernel;
  KernelEntry entry;
  int64_t blocks;
  void** parameters;
  bool is_reversed;
  std::atomic<int64_t> taken = 0;

  /// Takes `batch` blocks at a time, until there are none or `should_stop`.
  template <class ShouldStop>
  void work(int64_t batch, ShouldStop should_stop) {
    std::vector<char> shared(kernel.shared_bytes);
    do {
      const int64_t first = taken.fetch_add(batch);
      for (int64_t i = first; i < std::min(first + batch, blocks); ++i)
        run_block(is_reversed ? blocks - 1 - i : i, shared);
    } while (taken < blocks && !should_stop());
  }

  void run_block(int64_t index, std::vector<char>& shared) const {
    std::ranges::fill(shared, kPoison);
    NoMeetings none;
    const Block block = {parameters,
                         shared.data(),
                         &none,
                         static_cast<unsigned>(index),
                         static_cast<unsigned>(blocks),
                         static_cast<unsigned>(kernel.threads)};
    if (kernel.is_cooperative) {
      run_as_fibers(entry, block, is_reversed);
    } else {
      entry(block, is_reversed ? kernel.threads - 1 : 0, kernel.threads, is_reversed ? -1 : 1);
    }
  }

  void run() {
    const auto deadline = std::chrono::steady_clock::now() + kTimeAlone;
    work(1, [&] { return std::chrono::steady_clock::now() > deadline; });
    const int64_t done = taken;
    if (done >= blocks) return;
    const int64_t most = kernel.is_cooperative ? kMostFibers / kernel.threads : blocks;
    const auto share = [&] { work(std::max<int64_t>(done / 8, 1), [] { return false; }); };
    std::vector<std::future<void>> helpers(std::min<int64_t>({usable_cores(), blocks - done, most}) - 1);
    for (auto& helper : helpers) helper = std::async(std::launch::async, share);
    share();
    for (auto& helper : helpers) helper.get();
  }
};

}  // namespace

void run_grid(const polyhedral::Kernel& kernel, KernelEntry entry, int64_t blocks, void** parameters,
              bool is_reversed) {
  try {
    Grid{kernel, entry, blocks, parameters, is_reversed}.run();
  } catch (const InternalError& error) {
    throw InternalError(fmt::format("in the kernel {}: {}", kernel.name, error.what()));
  }
}

}  // namespace tc::runtime
