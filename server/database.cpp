#include "database.h"

#include <sqlite3.h>

#include "core/text.h"

namespace mutoscope::server {
namespace {

constexpr int kBusyMilliseconds = 5000;  // A backup, for example, can keep the database busy.

int bind_value(sqlite3_stmt* statement, int place, const Database::Value& value) {
  if (const auto* number = std::get_if<int64_t>(&value)) return sqlite3_bind_int64(statement, place, *number);
  if (const auto* text = std::get_if<std::string>(&value))
    return sqlite3_bind_text64(statement, place, text->data(), text->size(), SQLITE_STATIC, SQLITE_UTF8);
  return sqlite3_bind_null(statement, place);
}

Database::Value value_of(sqlite3_stmt* statement, int column) {
  if (sqlite3_column_type(statement, column) == SQLITE_INTEGER) return int64_t{sqlite3_column_int64(statement, column)};
  const auto* text = reinterpret_cast<const char*>(sqlite3_column_text(statement, column));
  if (text == nullptr) return {};
  return std::string(text, sqlite3_column_bytes(statement, column));
}

}  // namespace

Database::Database(std::string path) : path_(std::move(path)), connection_(nullptr, sqlite3_close) {
  sqlite3* opened = nullptr;
  const int status = sqlite3_open(path_.c_str(), &opened);
  connection_.reset(opened);
  check(status);
  sqlite3_busy_timeout(opened, kBusyMilliseconds);
}

std::vector<Database::Row> Database::run(const std::string& sql, const Row& values) {
  sqlite3_stmt* statement = nullptr;
  check(sqlite3_prepare_v2(connection_.get(), sql.c_str(), -1, &statement, nullptr));
  const std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> owner(statement, sqlite3_finalize);
  for (int place = 1; const Value& value : values) check(bind_value(statement, place++, value));
  std::vector<Row> rows;
  int status = sqlite3_step(statement);
  for (; status == SQLITE_ROW; status = sqlite3_step(statement)) {
    Row& row = rows.emplace_back();
    for (int column = 0; column < sqlite3_column_count(statement); ++column) row.push_back(value_of(statement, column));
  }
  check(status);
  return rows;
}

void Database::transact(const std::function<void()>& change) {
  run("BEGIN");
  try {
    change();
    run("COMMIT");
  } catch (...) {
    // The rollback may fail, since SQLite makes its own after some errors.
    sqlite3_exec(connection_.get(), "ROLLBACK", nullptr, nullptr, nullptr);
    throw;
  }
}

bool Database::empty_log() {
  sqlite3_busy_timeout(connection_.get(), 0);
  const int status =
      sqlite3_wal_checkpoint_v2(connection_.get(), nullptr, SQLITE_CHECKPOINT_TRUNCATE, nullptr, nullptr);
  sqlite3_busy_timeout(connection_.get(), kBusyMilliseconds);
  return status == SQLITE_OK;
}

void Database::check(int status) const {
  if (status == SQLITE_OK || status == SQLITE_DONE) return;
  const std::string message = concat(path_, ": ", sqlite3_errmsg(connection_.get()));
  // A quota, or a limit on a file's size, shows as a failed write.
  if (status == SQLITE_FULL || sqlite3_extended_errcode(connection_.get()) == SQLITE_IOERR_WRITE)
    throw DiskFull(message);
  throw RunError(message);
}

}  // namespace mutoscope::server
