#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "mutoscope/error.h"

struct sqlite3;

namespace mutoscope::server {

class DiskFull : public RunError {
 public:
  using RunError::RunError;
};

// A Database is an SQLite file, for one thread at a time. A failure throws a RunError that names the file.
class Database {
 public:
  using Value = std::variant<std::monostate, int64_t, std::string>;
  using Row = std::vector<Value>;

  explicit Database(std::string path);

  // `sql` is one statement, and `values` has a value for each question mark in it.
  std::vector<Row> run(const std::string& sql, const Row& values = {});
  // The result is the first column of the statement's first row.
  int64_t number(const std::string& sql, const Row& values = {}) {
    return std::get<int64_t>(run(sql, values).at(0).at(0));
  }
  // The statements that `change` runs all take effect, or none does if it throws.
  void transact(const std::function<void()>& change);
  // `empty_log` moves the write-ahead log into the file, and returns true if that worked. It never waits.
  bool empty_log();

 private:
  void check(int status) const;

  std::string path_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> connection_;
};

}  // namespace mutoscope::server
