#include "autotune/database.h"

#include <fmt/core.h>
#include <sqlite3.h>

#include "tc/error.h"

namespace tc::autotune {
namespace {

constexpr int kBusyTimeoutMs = 30000;

int bind(sqlite3_stmt* statement, int position, const Database::Value& value) {
  if (const auto* number = std::get_if<int64_t>(&value))
    return sqlite3_bind_int64(statement, position, *number);
  if (const auto* number = std::get_if<double>(&value))
    return sqlite3_bind_double(statement, position, *number);
  const auto* text = std::get_if<std::string>(&value);
  if (text == nullptr) return sqlite3_bind_null(statement, position);
  return sqlite3_bind_text64(statement, position, text->data(), text->size(), nullptr, SQLITE_UTF8);
}

Database::Value column(sqlite3_stmt* statement, int position) {
  switch (sqlite3_column_type(statement, position)) {
    case SQLITE_INTEGER:
      return int64_t{sqlite3_column_int64(statement, position)};
    case SQLITE_FLOAT:
      return sqlite3_column_double(statement, position);
    case SQLITE_TEXT: {
      const unsigned char* const text = sqlite3_column_text(statement, position);
      return std::string(text, text + sqlite3_column_bytes(statement, position));
    }
    default:
      return {};
  }
}

}  // namespace

Database::Database(std::filesystem::path path, Access access)
    : path_(std::move(path)), connection_(nullptr, sqlite3_close) {
  open(access == Access::write ? SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE : SQLITE_OPEN_READONLY);
  // A writer was killed in mid-transaction, and only a connection that may write can undo that.
  if (sqlite3_exec(connection_.get(), "PRAGMA schema_version", nullptr, nullptr, nullptr) ==
      SQLITE_READONLY) {
    open(SQLITE_OPEN_READWRITE);
  }
}

void Database::open(int flags) {
  sqlite3* connection = nullptr;
  // An absolute path is never taken for `:memory:` or a URI.
  const int result = sqlite3_open_v2(std::filesystem::absolute(path_).c_str(), &connection, flags, nullptr);
  connection_.reset(connection);
  check(result);
  sqlite3_busy_timeout(connection, kBusyTimeoutMs);
  sqlite3_db_config(connection, SQLITE_DBCONFIG_DEFENSIVE, 1, nullptr);
  for (const int feature :
       {SQLITE_DBCONFIG_TRUSTED_SCHEMA, SQLITE_DBCONFIG_ENABLE_VIEW, SQLITE_DBCONFIG_ENABLE_TRIGGER}) {
    sqlite3_db_config(connection, feature, 0, nullptr);
  }
}

std::vector<Database::Row> Database::execute(const char* sql, const Row& parameters) {
  sqlite3_stmt* statement = nullptr;
  check(sqlite3_prepare_v2(connection_.get(), sql, -1, &statement, nullptr));
  const std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> owner(statement, sqlite3_finalize);
  for (int i = 0; i < std::ssize(parameters); ++i) check(bind(statement, i + 1, parameters[i]));
  std::vector<Row> rows;
  for (int result = sqlite3_step(statement); result != SQLITE_DONE; result = sqlite3_step(statement)) {
    if (result != SQLITE_ROW) check(result);
    Row& row = rows.emplace_back();
    for (int i = 0; i < sqlite3_column_count(statement); ++i) row.push_back(column(statement, i));
  }
  return rows;
}

void Database::check(int result) const {
  if (result == SQLITE_OK) return;
  // A plain error in one of our own statements means that the table is not as the format has it.
  const bool is_corrupt = result == SQLITE_CORRUPT || result == SQLITE_NOTADB || result == SQLITE_ERROR;
  throw ArgumentError(fmt::format("the tuning cache {} {}: {}", path_.string(),
                                  is_corrupt ? "is corrupt" : "cannot be used",
                                  sqlite3_errmsg(connection_.get())));
}

}  // namespace tc::autotune
