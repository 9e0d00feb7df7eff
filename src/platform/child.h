#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>
#include "platform/descriptor.h"

namespace mutoscope {

// A Child is a running program. If this object is destroyed first, the program is killed with all that it has started.
// The terminal's Ctrl-C does not reach the program.
class Child {
 public:
  struct Streams {
    const Descriptor& input;
    const Descriptor& output;
    const Descriptor& errors;
  };

  struct Exit {
    bool by_signal;
    int code;  // The code is the signal's number if `by_signal` is true, and otherwise the exit status.
  };

  // `command` starts with an absolute path, and no shell reads it. A failure throws a RunError.
  Child(const std::vector<std::string>& command, const std::string& working_folder, const Streams& streams);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  // `try_wait` waits a few milliseconds at most, and returns nullopt if the program is still running.
  std::optional<Exit> try_wait();

 private:
  struct Handle;

  std::unique_ptr<Handle> handle_;
};

// A Pipe streams bytes to a child or from one. Writing to it never raises a signal, even if the child has gone.
class Pipe {
 public:
  // The constructor throws a RunError if the system can't open a pipe.
  Pipe();

  // The caller closes the end that it takes once the child has it.
  Descriptor take_reading_end() { return std::move(reading_end_); }
  Descriptor take_writing_end() { return std::move(writing_end_); }
  // `try_read` waits 50 ms at most. It returns the number of bytes read, or nullopt if the writer has gone.
  std::optional<size_t> try_read(std::span<std::byte> bytes) const;
  // `try_write` waits 50 ms at most. It returns the number of bytes written, or nullopt if the reader has gone.
  std::optional<size_t> try_write(std::string_view bytes) const;
  void close();

 private:
  Descriptor reading_end_;
  Descriptor writing_end_;
};

}  // namespace mutoscope
