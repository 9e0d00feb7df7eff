#pragma once

#include <cstddef>
#include <span>
#include <string_view>
#include <utility>

namespace mutoscope {

// Owns a file descriptor.
class Descriptor {
 public:
  // It never keeps the number of a closed standard stream, since whatever is printed would end up in the file.
  explicit Descriptor(int number = -1);
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

  // Both move all of the bytes, or return false and set errno.
  bool read_at(size_t offset, std::span<std::byte> bytes) const;
  bool write_at(size_t offset, std::string_view bytes) const;
  // Waits until the file is on the disk, or returns false and sets errno. A full disk may show only now.
  bool sync() const;

 private:
  int number_;
};

}  // namespace mutoscope
