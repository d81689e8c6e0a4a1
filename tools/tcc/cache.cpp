#include "autotune/cache.h"

#include <fmt/core.h>

#include <algorithm>
#include <ctime>
#include <nlohmann/json.hpp>

#include "dsl/diagnostics.h"
#include "dsl/text.h"
#include "tc/error.h"
#include "tools/tcc/tuning_commands.h"

namespace tc::tcc {
namespace {

using autotune::Cache;
using autotune::Entry;
using Json = nlohmann::ordered_json;

/// To a program, a missing cache is an empty one. Here it is a slip of the pen.
Cache existing_cache(const std::string& path) {
  if (!std::filesystem::exists(path)) throw ArgumentError(fmt::format("there is no file {}", path));
  return Cache(path);
}

bool selects(const EntryFilter& filter, const Entry& entry) {
  constexpr double kSecondsPerDay = 86400;
  const double age_days = static_cast<double>(std::time(nullptr) - entry.tuned_at) / kSecondsPerDay;
  return fits(entry.name, filter.definition.value_or("*")) &&
         fits(entry.key.model, filter.model.value_or("*")) &&
         (!filter.older_than_days || age_days >= *filter.older_than_days);
}

std::vector<Entry> selected_entries(const std::vector<std::string>& paths, const EntryFilter& filter) {
  std::vector<Entry> entries;
  for (const std::string& path : paths) {
    const Cache::Contents contents = existing_cache(path).read();
    if (contents.damaged > 0) {
      fmt::print(stderr, "tcc: warning: passing over {} in {}\n",
                 dsl::count_of(contents.damaged, "damaged row"), path);
    }
    std::ranges::copy_if(contents.entries, std::back_inserter(entries),
                         [&](const Entry& entry) { return selects(filter, entry); });
  }
  return entries;
}

Json json_of(const Entry& entry) {
  const autotune::Key& key = entry.key;
  return {{"name", entry.name},
          {"program", key.program},
          {"types", key.types},
          {"strict", key.is_strict},
          {"shapes", key.shapes},
          {"strides", key.strides},
          {"model", key.model},
          {"architecture", key.architecture},
          {"options", entry.options},
          {"departures", entry.departures},
          {"us", entry.us},
          {"default_us", entry.default_us},
          {"candidates", entry.candidates},
          {"tuned_at", entry.tuned_at}};
}

std::string text_of(const Entry& entry) {
  std::vector<dsl::Shape> shapes = entry.key.shapes;
  std::erase(shapes, dsl::Shape{});
  return fmt::format("{} [{}]{} on {}: {:.2f} us, {:.2f}x the default", entry.name,
                     dsl::join(shapes, " ", [](const dsl::Shape& shape) { return dsl::join(shape, "x"); }),
                     entry.key.is_strict ? " strict" : "", entry.key.model, entry.us,
                     entry.default_us / entry.us);
}

void print_size(const std::string& path) {
  const size_t count = Cache(path).read().entries.size();
  fmt::print("{}: {} {}\n", path, count, count == 1 ? "entry" : "entries");
}

}  // namespace

void list_cache(const CacheFlags& flags) {
  const std::vector<Entry> entries = selected_entries({flags.path}, flags.filter);
  if (flags.is_json) {
    Json list = Json::array();
    std::ranges::transform(entries, std::back_inserter(list), json_of);
    fmt::print("{}\n", list.dump(-1, ' ', false, Json::error_handler_t::replace));
  } else {
    for (const Entry& entry : entries) fmt::print("{}\n", text_of(entry));
  }
}

void verify_cache(const CacheFlags& flags) {
  const Cache::Contents contents = existing_cache(flags.path).read();
  if (flags.is_json) {
    fmt::print("{}\n", Json{{"entries", contents.entries.size()}, {"damaged", contents.damaged}}.dump());
  } else {
    print_size(flags.path);
  }
  if (contents.damaged == 0) return;
  throw ArgumentError(fmt::format("{} has {}, which `tcc cache prune` removes", flags.path,
                                  dsl::count_of(contents.damaged, "damaged row")));
}

void merge_caches(const CacheFlags& flags) {
  Cache(flags.path).merge(selected_entries(flags.sources, flags.filter));
  print_size(flags.path);
}

void export_cache(const CacheFlags& flags) {
  const std::vector<Entry> entries = selected_entries(flags.sources, flags.filter);
  if (entries.empty())
    throw ArgumentError(fmt::format("{} has no such entries to export", flags.sources.front()));
  Cache(flags.path).replace(entries);
  print_size(flags.path);
}

void prune_cache(const CacheFlags& flags) {
  const EntryFilter& filter = flags.filter;
  const bool has_conditions = filter.definition || filter.model || filter.older_than_days;
  const int removed = existing_cache(flags.path).prune([&](const Entry& entry) {
    return has_conditions && selects(filter, entry);
  });
  fmt::print("removed {}\n", dsl::count_of(removed, "row"));
  print_size(flags.path);
}

}  // namespace tc::tcc
