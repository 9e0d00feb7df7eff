#pragma once

#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "formats/file.h"
#include "platform/child.h"

namespace mutoscope {

// The absolute paths of all programs of this name on PATH, in order. A name with a slash is a path itself.
std::vector<std::string> find_programs(std::string_view name);

// What a program writes to its standard output, given a file on disk as its standard input. It fails as Process does.
File output_of(const std::vector<std::string>& command, const File& input, const std::stop_token& stop);

// A child program. No shell is involved. It is killed if it is still running
// when this object goes. Failures throw a RunError with the program's own last words.
class Process {
 public:
  // `command` starts with an absolute path. `stop` ends any wait for the child with Cancelled.
  Process(const std::vector<std::string>& command, const std::string& working_folder, std::stop_token stop);
  // One that reads and writes these files instead of being fed through `write`.
  Process(const std::vector<std::string>& command, const Descriptor& input, const Descriptor& output,
          std::stop_token stop);
  // This one reads a file on disk, and its output is taken through `read`.
  Process(const std::vector<std::string>& command, const File& input, std::stop_token stop);

  void write(std::string_view bytes);
  // The result is the number of bytes read. It is fewer than were asked for only if the program has succeeded.
  size_t read(std::span<std::byte> bytes);
  // Ends the input and waits for the program to succeed.
  void finish();
  // This is the start of what the program has written to its standard error.
  std::string log() const;

 private:
  std::string complaint() const;

  std::string name_;
  std::stop_token stop_;
  std::optional<Pipe> input_;
  std::optional<Pipe> output_;
  Descriptor log_;
  Child child_;
};

}  // namespace mutoscope
