#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>

namespace mutoscope {

// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_;
};

// The read-only contents of a file, mapped from disk or already in memory. Copies share them.
class File {
 public:
  static File open(const std::string& path);
  static File in_memory(std::string name, std::string_view contents);
  // In memory, where `fill` writes all of its bytes.
  static File filled(std::string name, size_t size, const std::function<void(std::byte*)>& fill);
  // Stands for the mapped file that `make` returns, and calls it only when the contents are first asked for.
  static File deferred(std::string name, std::function<File()> make);

  // A copy in memory, made without ever holding the mapped pages as well.
  File copy() const;

  // What messages call it.
  const std::string& name() const { return name_; }
  std::string_view contents() const;
  bool is_mapped() const { return mapped_; }
  // A pointer into the contents that keeps them alive.
  std::shared_ptr<std::byte> share(size_t offset) const;
  // Mapped pages count as this process's memory until they are dropped. Reading them again is always allowed.
  void drop_pages(size_t offset, size_t length) const;
  void drop_pages() const;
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
  bool mapped_ = false;
  std::shared_ptr<Deferred> deferred_;
};

// Editors on Windows put one at the start of a text file.
std::string_view without_byte_order_mark(std::string_view text);

}  // namespace mutoscope
