#include "runtime/kernel_cache.h"

#include <fmt/core.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "runtime/files.h"

namespace tc::runtime {
namespace {

namespace fs = std::filesystem;

/// A subfolder per first digit of the key, each bounded by itself, so that a store lists few files.
constexpr int kShards = 16;
/// What a file counts for at least, which bounds their number too.
constexpr int64_t kLeastEntryBytes = int64_t{64} << 10;

void drop_oldest(const fs::path& shard, int64_t capacity_bytes) {
  struct Entry {
    fs::file_time_type used;
    int64_t bytes;
    fs::path path;
  };
  std::vector<Entry> entries;
  std::error_code error;
  for (fs::directory_iterator file(shard, error), end; file != end; file.increment(error)) {
    const auto bytes = static_cast<int64_t>(file->file_size(error));
    entries.push_back({file->last_write_time(error), std::max(bytes, kLeastEntryBytes), file->path()});
  }
  std::ranges::sort(entries, std::greater(), &Entry::used);
  for (const Entry& entry : entries) {
    capacity_bytes -= entry.bytes;
    if (capacity_bytes < 0) fs::remove(entry.path, error);
  }
}

}  // namespace

std::string digest_of(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

std::optional<KernelCache> KernelCache::of_user() {
  for (const auto& [variable, below] : {std::pair{"XDG_CACHE_HOME", ""}, {"HOME", ".cache"}}) {
    const char* root = std::getenv(variable);
    if (root != nullptr && root[0] == '/')
      return KernelCache(fs::path(root) / below / "tensor-comprehensions");
  }
  return std::nullopt;
}

fs::path KernelCache::path_of(const std::string& key) const { return folder_ / key.substr(0, 1) / key; }

// A file holds the digest of its key and image, then the image. The driver reads an image without knowing its
// length, so a short one must never reach it.
std::optional<std::string> KernelCache::find(const std::string& key) const {
  const std::optional<std::string> file = read_file(path_of(key));
  if (!file || file->size() < key.size()) return std::nullopt;
  std::string image = file->substr(key.size());
  if (!file->starts_with(digest_of(key + image))) return std::nullopt;
  std::error_code ignored;
  fs::last_write_time(path_of(key), fs::file_time_type::clock::now(), ignored);
  return image;
}

void KernelCache::store(const std::string& key, const std::string& image) const {
  const fs::path path = path_of(key);
  std::error_code ignored;
  if (fs::create_directories(folder_, ignored)) fs::permissions(folder_, fs::perms::owner_all, ignored);
  fs::create_directory(path.parent_path(), ignored);
  const fs::path draft = fmt::format("{}.{}", path.string(), gettid());
  if (write_file(draft, digest_of(key + image) + image)) fs::rename(draft, path, ignored);
  fs::remove(draft, ignored);
  drop_oldest(path.parent_path(), capacity_bytes_ / kShards);
}

}  // namespace tc::runtime
