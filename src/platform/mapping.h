#pragma once

#include <atomic>
#include <string>

#include "platform/descriptor.h"

namespace mutoscope {

// A Mapping holds a file open and mapped, so renaming or deleting the file changes nothing here. Writing to the file
// does, and `has_changed` then says so. Bytes that were truncated read as zeros, instead of ending the process.
class Mapping {
 public:
  struct Guard;

  // `status` describes the file, which must not be empty. A failure to map the file throws a std::system_error.
  Mapping(Descriptor file, const FileStatus& status);
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  std::byte* data() const { return data_; }
  // `read` touches no mapped page, so it adds none to the process's memory.
  std::string read(size_t offset, size_t length) const;
  // The result is true if the file has changed since it was opened. Once true, it stays true.
  bool has_changed() const;

 private:
  size_t size() const { return static_cast<size_t>(opened_.size); }
  size_t sample() const;

  Descriptor file_;
  FileStatus opened_;
  std::byte* data_ = nullptr;
  Guard* guard_ = nullptr;
  size_t sample_;
  mutable std::atomic<int64_t> checked_ctime_;  // The time is in nanoseconds.
};

}  // namespace mutoscope
