#pragma once

#include <span>
#include <string>
#include <string_view>

#include "core/tensor.h"
#include "formats/file.h"

namespace mutoscope {

// A hidden folder beside an output, where it is written before it takes its real name. The output therefore appears
// whole or not at all, and whatever is left in the folder goes with it.
class Staging {
 public:
  // Clears up after a process of this machine, if it has died.
  static void remove_if_abandoned(const std::string& destination, int64_t process);

  explicit Staging(const std::string& destination);
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging();

  const std::string& folder() const { return folder_; }
  // Moves a finished file to `destination`, which must be on the same file system.
  void publish(std::string_view name, const std::string& destination) const;

 private:
  std::string folder_;
};

// Throws an InputError if something is at `destination` that may not be replaced, such as one of `inputs`.
void check_replaceable(const std::string& destination, std::span<const std::string> inputs);
// Throws an InputError unless `bytes` could be written to `destination` without harming any of `inputs`.
void check_writable(const std::string& destination, int64_t bytes, std::span<const std::string> inputs);

// A new folder of outputs. Making one throws an InputError unless its place is free and has room for `bytes`.
class OutputFolder {
 public:
  OutputFolder(const std::string& destination, int64_t bytes);

  // Where to write the file that is to have this path within the folder.
  std::string place_for(const std::string& name) const;
  void publish() const;

 private:
  std::string destination_;
  Staging staging_;
};

// One output file, written from start to end.
class OutputFile {
 public:
  explicit OutputFile(std::string destination);

  void write(std::string_view bytes);
  // A contiguous tensor on the host.
  void write(const Tensor& tensor);
  // Waits until what has been written is on the disk.
  void sync();
  // Writing goes on from the start, over what is there.
  void rewind();
  void publish();

 private:
  std::string destination_;
  Staging staging_;
  Descriptor descriptor_;
};

}  // namespace mutoscope
