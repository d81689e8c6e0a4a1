#include <gmock/gmock.h>
#include <sys/stat.h>
#include <unistd.h>

#include <thread>

#include "runtime/compilers/kernel_cache.h"
#include "runtime/system/files.h"
#include "tc/error.h"
#include "tests/runtime/hand_plans.h"

namespace tc::runtime {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;
using testing::ThrowsMessage;

std::vector<fs::path> files_under(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file()) files.push_back(entry);
  }
  return files;
}

TEST(Nvrtc, CompilesForAnyArchitectureWithoutAGpu) {
  const Plan plan = plan_of("x[i] = i;", 32);
  EXPECT_THAT(compile(plan.kernels, {.format = Toolchain::Format::ptx, .architecture = 80}),
              HasSubstr(".target sm_80"));
  EXPECT_THAT(compile(plan.kernels, {}), StartsWith("\177ELF"));
  EXPECT_THAT([&] { return compile(plan.kernels, {.architecture = 13}); },
              ThrowsMessage<DeviceError>(HasSubstr("sm_90")));
}

TEST(Compilers, BlameTheLibraryForTextThatTheyReject) {
  const Plan plan = plan_of("x[i] = missing;", 32);
  for (const auto format : {Toolchain::Format::cubin, Toolchain::Format::host_library}) {
    EXPECT_THAT([&] { return compile(plan.kernels, {.format = format}); },
                ThrowsMessage<InternalError>(HasSubstr("missing")));
  }
}

TEST(KernelCache, MissesWhereAFileIsDamagedOrMisplaced) {
  const TemporaryFolder folder;
  const KernelCache cache(folder.path());
  const std::string key = digest_of("source");
  cache.store(key, "an image");
  ASSERT_EQ(cache.find(key), "an image");
  const fs::path file = files_under(folder.path()).at(0);
  const std::string whole = read_file(file).value_or("");
  for (size_t size = 0; size < whole.size(); ++size) {
    ASSERT_TRUE(write_file(file, whole.substr(0, size)));
    EXPECT_EQ(cache.find(key), std::nullopt) << size;
  }
  const std::string other = key.substr(0, 1) + std::string(31, '0');
  ASSERT_TRUE(write_file(file.parent_path() / other, whole));
  EXPECT_EQ(cache.find(other), std::nullopt);
}

TEST(KernelCache, StaysBoundedUnderConcurrentUse) {
  constexpr int64_t kCapacityBytes = 4 << 20;
  const TemporaryFolder folder;
  const KernelCache cache(folder.path(), kCapacityBytes);
  const auto use = [&] {
    for (int i = 0; i < 150; ++i) {
      const std::string image(100000, static_cast<char>(i));
      cache.store(digest_of(image), image);
      EXPECT_TRUE(cache.find(digest_of(image)).value_or(image) == image);
    }
  };
  std::jthread(use).join();
  { const std::array threads = {std::jthread(use), std::jthread(use), std::jthread(use)}; }
  int64_t bytes = 0;
  for (const fs::path& file : files_under(folder.path())) bytes += static_cast<int64_t>(fs::file_size(file));
  EXPECT_THAT(bytes, testing::AllOf(testing::Gt(kCapacityBytes / 4), testing::Le(kCapacityBytes)));
}

TEST(KernelCache, MissesWhereItCannotWrite) {
  const TemporaryFolder folder;
  const KernelCache cache(folder.add("a file", "") + "/cache");
  cache.store(digest_of("source"), "an image");
  EXPECT_EQ(cache.find(digest_of("source")), std::nullopt);
}

TEST(KernelCache, TakesNothingThatOthersCouldHaveWritten) {
  const TemporaryFolder folder;
  const KernelCache cache(folder.path() / "cache");
  const std::string key = digest_of("source");
  const mode_t mask = umask(0);
  cache.store(key, "an image");
  umask(mask);
  const fs::path file = files_under(folder.path()).at(0);
  for (const fs::path& path : {file, file.parent_path(), folder.path() / "cache"}) {
    for (const fs::perms bit : {fs::perms::group_write, fs::perms::others_write}) {
      EXPECT_EQ(cache.find(key), "an image");
      fs::permissions(path, bit, fs::perm_options::add);
      EXPECT_EQ(cache.find(key), std::nullopt) << path;
      fs::permissions(path, bit, fs::perm_options::remove);
    }
    if (chown(path.c_str(), geteuid() + 1, -1) != 0) continue;  // Only root can give a file away.
    EXPECT_EQ(cache.find(key), std::nullopt) << path;
    ASSERT_EQ(chown(path.c_str(), geteuid(), -1), 0);
  }
  fs::rename(file, folder.path() / "elsewhere");
  fs::create_symlink(folder.path() / "elsewhere", file);
  EXPECT_EQ(cache.find(key), std::nullopt);
}

TEST(KernelCache, WritesNothingWhereOthersCanAndRenewsItsOwnSubfolders) {
  const TemporaryFolder folder;
  const KernelCache cache(folder.path());
  const std::string key = digest_of("source");
  fs::permissions(folder.path(), fs::perms::all);
  cache.store(key, "an image");
  EXPECT_TRUE(fs::is_empty(folder.path()));
  fs::permissions(folder.path(), fs::perms::owner_all);
  cache.store(key, "an image");
  fs::permissions(files_under(folder.path()).at(0).parent_path(), fs::perms::all);
  cache.store(key, "another");
  cache.store(key, "another");
  EXPECT_EQ(cache.find(key), "another");
}

TEST(EmulatorChecks, OneOrderOfThreadsExposesAMissingBarrier) {
  const Plan plan = plan_of("shared[t] = t; x[t] = shared[0]; __syncthreads();", 2, 1, 8);
  EXPECT_THAT(result_of(emulator_device({}), plan, 2), ElementsAre(0, 0));
  EXPECT_THAT(result_of(emulator_device({.runs_backwards = true}), plan, 2), ElementsAre(0, -1));
}

/// What `x[0]` holds after one thread has run `body` with its asynchronous work done at once, and then late.
std::vector<int> early_and_late(const std::string& body) {
  const Plan plan = plan_of("x[1] = 7; __syncwarp();" + body, 1, 1, 1024);
  return {result_of(emulator_device({}), plan, 2)[0],
          result_of(emulator_device({.runs_backwards = true}), plan, 2)[0]};
}

TEST(EmulatorChecks, LateCopiesExposeAMissingWait) {
  const std::string copy = "*shared = 3; tc_copy<1>(shared, x + 1, true);";
  const std::string in_group = copy + "tc_commit_copies();";
  EXPECT_THAT(early_and_late(in_group + "tc_await_copies<0>(); *x = *shared;"), ElementsAre(7, 7));
  EXPECT_THAT(early_and_late(in_group + "tc_await_copies<1>(); *x = *shared;"), ElementsAre(7, -1));
  EXPECT_THAT(early_and_late(copy + "tc_await_copies<0>(); *x = *shared;"), ElementsAre(7, -1));
  const std::string in_phase = "auto* barrier = tc_shared<long long>(8); tc_start_phases(barrier, 1);" + copy;
  const std::string wait = "tc_await_phase(barrier, 0); *x = *shared;";
  EXPECT_THAT(early_and_late(in_phase + "tc_end_phase_after_copies(barrier);" + wait), ElementsAre(7, 7));
  EXPECT_THAT(early_and_late(in_phase + "tc_end_phase(barrier);" + wait), ElementsAre(7, -1));
}

TEST(EmulatorChecks, LateAdditionsExposeASourceThatIsReusedTooSoon) {
  const std::string add = "*shared = 3; tc_start_adding(x, shared, 4);";
  EXPECT_THAT(early_and_late(add + "tc_await_adding(); *shared = 5;"), ElementsAre(3, 3));
  EXPECT_THAT(early_and_late(add + "*shared = 5; tc_await_adding();"), ElementsAre(3, 5));
}

TEST(EmulatorChecks, LateProductsExposeTotalsThatAreReadTooSoon) {
  const std::string product = R"(
    for (int k = 0; k < 256; ++k) shared[k] = 0x3F803F80;  // Ones.
    float totals[4] = {};
    const auto tile = tc_describe_tile(shared, 0, 64);
    tc_start_product<tc_bfloat16, 8, 0, 0>(totals, false, tile, tile);
    tc_commit_products();)";
  EXPECT_THAT(early_and_late(product + "tc_await_products<0>(); *x = *totals;"), ElementsAre(16, 16));
  EXPECT_THAT(early_and_late(product + "tc_await_products<1>(); *x = *totals;"), ElementsAre(16, 0));
}

TEST(EmulatorChecks, SharedMemoryIsPoisonedForEachBlock) {
  EXPECT_THAT(result_of(emulator_device({}), plan_of("x[i] = *shared; *shared = 5;", 1, 2, 4), 2),
              ElementsAre(-1, -1));
}

TEST(EmulatorChecks, ThreadsThatNeverMeetAreReported) {
  const auto running = [](const Plan& plan) { return [=] { result_of(emulator_device({}), plan, 1); }; };
  EXPECT_THAT(running(plan_of("if (t < 40) __syncthreads();\n__syncthreads();", 64)),
              ThrowsMessage<InternalError>(HasSubstr("different barriers")));
  EXPECT_THAT(running(plan_of("if (t < 4) __syncwarp();\n__syncthreads();", 64)),
              ThrowsMessage<InternalError>(HasSubstr("shuffle")));
  Plan unmarked = plan_of("__syncthreads();", 64);
  unmarked.kernels[0].is_cooperative = false;
  EXPECT_THAT(running(unmarked), ThrowsMessage<InternalError>(HasSubstr("cooperative")));
  EXPECT_THAT(running(plan_of("", 2048)), ThrowsMessage<InternalError>(HasSubstr("cannot launch")));
  EXPECT_THAT(
      result_of(emulator_device({}), plan_of("if (t > 2) return; __syncthreads(); atomicAdd(x, 1);", 64), 1),
      ElementsAre(3));
}

TEST(EmulatorChecksDeathTest, SanitizersCatchWhatAGpuWouldTrapOrHide) {
  Device& device = emulator_device({.sanitizes = true});
  const std::string body = R"(
    struct alignas(16) Four { int at[4]; };
    __syncthreads();
    if (*x == 1) *(Four*)(x + 1) = Four{};
    if (*x == 2) x[8] = 0;
    if (*x == 3) shared[4] = 0;)";
  const auto executable = device.load(plan_of(body, 2, 1, 16));
  const auto run = [&](int choice) {
    const Tensor x = integers_on(device, std::vector<int>(8, choice));
    executable->run({&x.view.data, 1});
  };
  run(0);
  EXPECT_DEATH(run(1), "misaligned");
  EXPECT_DEATH(run(2), "heap-buffer-overflow");
  EXPECT_DEATH(run(3), "heap-buffer-overflow");
}

}  // namespace
}  // namespace tc::runtime
