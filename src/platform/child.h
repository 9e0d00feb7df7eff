#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>
#include "platform/descriptor.h"

namespace mutoscope {

// A running program, which is killed with all that it has started if this object goes first. The terminal's Ctrl-C
// does not reach it.
class Child {
 public:
  struct Streams {
    const Descriptor& input;
    const Descriptor& output;
    const Descriptor& errors;
  };

  struct Exit {
    bool by_signal;
    int code;  // the signal's number, or else the exit status
  };

  // `command` starts with an absolute path, and no shell reads it. A failure throws a RunError.
  Child(const std::vector<std::string>& command, const std::string& working_folder, const Streams& streams);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  // It waits a few milliseconds at most, and gives nothing if the program is still running.
  std::optional<Exit> try_wait();

 private:
  struct Handle;

  std::unique_ptr<Handle> handle_;
};

// A stream of bytes to a child. Writing to it never raises a signal, even if the child has gone.
class Pipe {
 public:
  // It throws a RunError if the system has none to give.
  Pipe();

  // The caller closes this end once the child has it.
  Descriptor take_reading_end() { return std::move(reading_end_); }
  // It waits a few milliseconds at most, and gives how many bytes it wrote. It gives nothing if the reader has gone.
  std::optional<size_t> try_write(std::string_view bytes) const;
  void close();

 private:
  Descriptor reading_end_;
  Descriptor writing_end_;
};

}  // namespace mutoscope
