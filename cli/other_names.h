#pragma once

#include <string>
#include <vector>

namespace mutoscope::cli {

// An OtherName is what a user may type, out of habit, in place of one of our flags or commands.
struct OtherName {
  std::string typed;
  std::string ours;
  std::string advice;  // If it is set, the suggestion shows this in place of `ours`.
};

// The result has the names of the settings in JSON and Python, and then other tools' flags. A name may come several
// times, since commands differ in what they take.
std::vector<OtherName> other_names_of_flags();
std::vector<OtherName> other_names_of_commands();

}  // namespace mutoscope::cli
