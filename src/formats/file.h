#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>

#include "mutoscope/error.h"

namespace mutoscope {

class Mapping;

// A file was written to, or cut short, while it was in use.
class FileChanged : public RunError {
 public:
  using RunError::RunError;
};

// The read-only contents of a file, mapped from disk or already in memory. Copies share them.
class File {
 public:
  static File open(const std::string& path);
  static File in_memory(std::string name, std::string_view contents);
  // In memory, where `fill` writes all of its bytes.
  static File filled(std::string name, size_t size, const std::function<void(std::byte*)>& fill);
  // Stands for the mapped file that `make` returns, and calls it only when the contents are first asked for.
  static File deferred(std::string name, std::function<File(const std::stop_token&)> make);
  // Makes a deferred file now, so that a stop can end that.
  void prepare(const std::stop_token& stop) const;

  // A copy in memory, made without ever holding the mapped pages as well.
  File copy(const std::stop_token& stop = {}) const;

  // What messages call it.
  const std::string& name() const { return name_; }
  std::string_view contents() const;
  bool is_mapped() const { return mapping_ || deferred_; }
  // A pointer into the contents that keeps them alive.
  std::shared_ptr<std::byte> share(size_t offset) const;
  // A few of its bytes, which leaves no page mapped.
  std::string read(size_t offset, size_t length) const;
  // Throws FileChanged if what was read from it may not be what it held when it was opened.
  void check_unchanged() const;
  // Every read of mapped contents ends with this. It makes that check, and drops the pages, which count as this
  // process's memory until then. Reading them again is always allowed.
  void finish_reading(size_t offset, size_t length) const;
  void finish_reading() const;
  // Has the system read them into its cache, which does not count. It may block while the disk is busy.
  void read_ahead(size_t offset, size_t length, const std::stop_token& stop) const;

  // Throws an InputError that names this file.
  [[noreturn]] void refuse(std::string_view cause) const;
  // Refuses what failed downloads leave behind: a Git LFS pointer or a web page.
  void refuse_failed_download() const;

 private:
  class Deferred;

  std::string name_;
  std::shared_ptr<std::byte> memory_;
  size_t size_ = 0;
  std::shared_ptr<const Mapping> mapping_;
  std::shared_ptr<Deferred> deferred_;
};

// Editors on Windows put one at the start of a text file.
std::string_view without_byte_order_mark(std::string_view text);

}  // namespace mutoscope
