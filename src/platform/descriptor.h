#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace mutoscope {

struct FileStatus {
  // `of` follows links. It returns nullopt, and sets errno, if the path can't be reached.
  static std::optional<FileStatus> of(const std::string& path);

  bool is_regular;
  bool is_folder;
  int64_t size;
  uint64_t inode;
  // Both times are in nanoseconds. Programs can set `modified_at`, but not `changed_at`.
  int64_t modified_at;
  int64_t changed_at;
};

// A Descriptor owns an open file. A function that fails sets errno, and returns false or a descriptor that tests false.
class Descriptor {
 public:
  enum class Mode : uint8_t {
    read,      // This mode opens folders too, and does not wait for a named pipe's writer.
    update,    // This mode reads and writes a file that must exist.
    create,    // This mode is like `update`, but creates a missing file.
    truncate,  // This mode is like `create`, but empties an existing file.
    claim,     // This mode is like `create`, but fails with EEXIST if the file exists.
  };
  enum class Lock : uint8_t { shared, exclusive };

  static constexpr unsigned kShared = 0666;  // The umask applies.
  static constexpr unsigned kPrivate = 0600;

  static Descriptor open(const std::string& path, Mode mode, unsigned permissions = kShared);
  // The file has no name, and lies in memory.
  static Descriptor temporary();

  // A Descriptor never keeps the number of a closed standard stream, since printed text would end up in the file.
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

  // Both functions transfer all of the bytes, or fail.
  bool read_at(size_t offset, std::span<std::byte> bytes) const;
  bool write_at(size_t offset, std::string_view bytes) const;
  // The added bytes take no disk space until they are written.
  bool resize(size_t bytes) const;

  // `sync` waits until the file is on the disk. A full disk may show only now.
  bool sync() const;
  // The call waits for the writes that were started before `offset`, and starts writing the rest to the disk.
  bool write_back_from(size_t offset) const;

  // `try_lock` fails with EWOULDBLOCK if another descriptor holds the lock. Closing the file releases the lock, even in
  // a killed process.
  bool try_lock(Lock kind = Lock::exclusive) const;

  // The file gets the owner, group, mode and access list of `original`, as far as this user and file system allow.
  void inherit_permissions(const std::string& original) const;
  // The file gets these mode bits, but no more access than it has now. Whoever may read it may also execute it.
  bool narrow_permissions(unsigned bits) const;

 private:
  int number_;
};

}  // namespace mutoscope
