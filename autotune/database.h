#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <variant>
#include <vector>

struct sqlite3;

namespace tc::autotune {

/// A connection to an SQLite file that may have come from anywhere: its views and triggers do not run. It
/// waits for other processes' transactions. All faults are an `ArgumentError` that names the file.
class Database {
 public:
  enum class Access : uint8_t { read, write };
  using Value = std::variant<std::monostate, int64_t, double, std::string>;
  using Row = std::vector<Value>;

  /// Writing creates the file.
  Database(std::filesystem::path path, Access access);

  /// Runs one statement, with `parameters` for its `?` marks.
  std::vector<Row> execute(const char* sql, const Row& parameters = {});

 private:
  void open(int flags);
  void check(int result) const;

  std::filesystem::path path_;
  /// Closing rolls an open transaction back.
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> connection_;
};

}  // namespace tc::autotune
