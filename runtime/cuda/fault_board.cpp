#include "runtime/cuda/fault_board.h"

namespace tc::runtime {

std::shared_ptr<const FaultWatch> FaultBoard::watch(std::vector<std::string> messages) {
  const SetupScope scope(context_);
  void* memory = nullptr;
  check(driver().cuMemHostAlloc(&memory, sizeof(Fault), CU_MEMHOSTALLOC_DEVICEMAP),
        "allocate a fault record");
  // Records are dropped only here, where the context is current.
  std::shared_ptr<Fault> record(new (memory) Fault, driver().cuMemFreeHost);
  CUdeviceptr mapped = 0;
  check(driver().cuMemHostGetDevicePointer(&mapped, memory, 0), "map a fault record");
  const std::scoped_lock lock(mutex_);
  std::erase_if(watches_,
                [](const auto& watch) { return watch.use_count() == 1 && watch->record->claimed == 0; });
  return watches_.emplace_back(new FaultWatch{std::move(record), to_address(mapped), std::move(messages)});
}

void FaultBoard::raise() {
  const std::scoped_lock lock(mutex_);
  for (const auto& watch : watches_) watch->raise();
}

}  // namespace tc::runtime
