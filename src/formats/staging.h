#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/tensor.h"
#include "formats/file.h"
#include "platform/descriptor.h"

namespace mutoscope {

// The names that an output can take without replacing anything: clip.mp4, clip-2.mp4 and so on or, with the mark
// ".partial", clip.partial.mp4 and clip-2.partial.mp4.
struct FreeNames {
  std::string path;
  std::string mark;
  // The new file gets this one's permissions, if it exists. So what is saved of a private video stays private.
  std::string original;

  // It counts from 1.
  std::string at(int64_t number) const;
  // Another program may take it before this one does.
  std::string first() const;
};

// A hidden folder beside an output, where it is written before it takes its real name. The output therefore appears
// whole or not at all, even if the power fails, and whatever is left in the folder goes with it.
class Staging {
 public:
  // A finished file in the folder, and its place on the same file system.
  struct Move {
    std::string name;
    std::string destination;
  };

  // Clears away the folders that this machine's dead processes have left beside `destination`.
  static void remove_abandoned(const std::string& destination);

  static bool is_its_name(std::string_view name);

  explicit Staging(const std::string& destination);
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging();

  const std::string& folder() const { return folder_; }
  // A file that is replaced hands on its owner and its permissions.
  void publish(const std::vector<Move>& moves) const;
  // It moves nothing, and returns false, if any of the places is taken. `original` is as in FreeNames.
  bool publish_if_free(const std::vector<Move>& moves, const std::string& original) const;
  // Returns the name that the file has taken.
  std::string publish(const std::string& name, const FreeNames& names) const;

 private:
  // Gives a file its permissions, and waits until it is on the disk.
  void seal(const Move& move, const std::string& original) const;

  std::string folder_;
  Descriptor lock_;  // a folder whose lock is free is abandoned
};

// Where writing to a path goes, which is elsewhere if it is a link.
std::string target_of(const std::string& path);
// Throws a RunError with the cause that errno has.
[[noreturn]] void fail_to_write(const std::string& destination);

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
  void add_folder(const std::string& name) const;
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
  // The bits are those of chmod. The umask applies, and the owner can always read and write.
  void set_permissions(unsigned bits);
  // Writing goes on from the start, over what is there.
  void rewind();
  void publish();
  // Takes one of these names in place of its own, and returns that.
  std::string publish(const FreeNames& names);

 private:
  std::string destination_;
  Staging staging_;
  Descriptor descriptor_;
  size_t position_ = 0;
  size_t sent_ = 0;  // to the disk
};

// Of a contiguous tensor on the host.
std::string_view bytes_of(const Tensor& tensor);

}  // namespace mutoscope
