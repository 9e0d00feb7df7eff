#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace mutoscope {

// What the system knows of a file.
struct FileStatus {
  // This follows links. It gives nothing, and sets errno, if the path can't be reached.
  static std::optional<FileStatus> of(const std::string& path);

  bool is_regular;
  bool is_folder;
  int64_t size;
  uint64_t inode;
  // Both are in nanoseconds. Programs can set the first, but not the second.
  int64_t modified_at;
  int64_t changed_at;
};

// An open file. A function that fails returns false, or a descriptor that tests false, and sets errno.
class Descriptor {
 public:
  enum class Mode : uint8_t {
    read,      // It opens folders too, and does not wait for a named pipe's writer.
    update,    // It reads and writes a file that must exist.
    create,    // The same, but a missing file is made.
    truncate,  // The same as `create`, but an existing file is emptied.
    claim,     // The same as `create`, but it fails with EEXIST if there is a file.
  };
  enum class Lock : uint8_t { shared, exclusive };

  static constexpr unsigned kShared = 0666;  // The umask applies.
  static constexpr unsigned kPrivate = 0600;

  static Descriptor open(const std::string& path, Mode mode, unsigned permissions = kShared);
  // The file has no name, and lies in memory.
  static Descriptor temporary();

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
  // This process can open the file again by this path, even if the file has no name.
  std::string path() const;
  std::optional<FileStatus> status() const;

  // Both move all of the bytes, or fail.
  bool read_at(size_t offset, std::span<std::byte> bytes) const;
  bool write_at(size_t offset, std::string_view bytes) const;
  // What it adds takes no room until it is written.
  bool resize(size_t bytes) const;

  // Waits until the file is on the disk. A full disk may show only now.
  bool sync() const;
  // Waits for the writing that was started before `offset`, and starts writing the rest to the disk.
  bool write_back_from(size_t offset) const;

  // It fails with EWOULDBLOCK if another holds the lock. Closing the file releases it, even in a killed process.
  bool try_lock(Lock kind = Lock::exclusive) const;

  // Gives the file another's owner, group, mode and access list, as far as this user and this file system can.
  void inherit_permissions(const std::string& original) const;
  // Sets these mode bits, but grants no more than the file has now. Whoever may read it may also execute it.
  bool narrow_permissions(unsigned bits) const;

 private:
  int number_;
};

}  // namespace mutoscope
