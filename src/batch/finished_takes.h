#pragma once

#include <map>
#include <optional>
#include <string>

#include "mutoscope/batch.h"

namespace mutoscope {

// FinishedTakes lists a batch's finished takes in a file beside its first output, until the batch ends. So only a batch
// that was stopped or killed leaves a list, and the same batch then skips those takes. docs/batches.md has the rules.
class FinishedTakes {
 public:
  // With an empty `first_output` nothing is kept.
  explicit FinishedTakes(const std::string& first_output);

  // The key changes with any setting, and with any file that the take reads. It reveals no prompt.
  static std::string key_of(const Setup& setup);

  // The result is set if the take's output is still as it was written.
  std::optional<Report> find(const std::string& key, const Request& request) const;
  // A list that can't be written costs only some work after a stop, so that is no error.
  void add(const std::string& key, const Report& report);
  void remove() const;

 private:
  struct Entry {
    std::string output;
    std::string stamp;
    int64_t width;
    int64_t height;
    int64_t frames;
    double fps;
  };

  std::string path_;
  std::map<std::string, Entry> entries_;
};

}  // namespace mutoscope
