#pragma once

#include <atomic>
#include <string>

#include "platform/descriptor.h"

namespace mutoscope {

// A file on disk that is held open and mapped, so renaming or deleting it changes nothing here. Writing to it does, and
// `has_changed` then says so. What has been cut off reads as zeros, where it would otherwise end the process.
class Mapping {
 public:
  struct Guard;

  // `status` is the file's, which is not empty. It throws a std::system_error if the file can't be mapped.
  Mapping(Descriptor file, const FileStatus& status);
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  std::byte* data() const { return data_; }
  // It touches no mapped page, so it adds nothing to the process's memory.
  std::string read(size_t offset, size_t length) const;
  // Since it was opened. Once it is true, it stays so.
  bool has_changed() const;

 private:
  size_t size() const { return static_cast<size_t>(opened_.size); }
  size_t sample() const;

  Descriptor file_;
  FileStatus opened_;
  std::byte* data_ = nullptr;
  Guard* guard_ = nullptr;
  size_t sample_;
  mutable std::atomic<int64_t> checked_ctime_;  // in nanoseconds
};

}  // namespace mutoscope
