#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace mutoscope {

// `nearest` gives the candidate that `word` was most likely meant to be, or nothing if none is close. It ignores case,
// dashes, underscores, dots and spaces, and prefers, in this order:
//   1. a candidate that is otherwise equal, or one slip of the keyboard away;
//   2. the shortest that starts with the word;
//   3. one that is a few slips away;
//   4. the shortest that contains the word.
// Of equally good candidates, it gives the first.
std::optional<std::string> nearest(std::string_view word, const std::vector<std::string>& candidates);

// The result is ". Did you mean NAME? ", or ". " if none is close, so that it joins two sentences of a message.
std::string did_you_mean(std::string_view word, const std::vector<std::string>& candidates);

}  // namespace mutoscope
