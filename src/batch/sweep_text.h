#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "mutoscope/batch.h"

// These functions read a batch from the text that a user types.
namespace mutoscope {

// `text` has the form NAME=A,B,C. A value that holds commas is in quotes or in square brackets.
Sweep parse_sweep(std::string_view text);
// `text` has the form A,B,C. Quotes are removed, and brackets stay.
std::vector<std::string> split_values(std::string_view text);

// Each line that is not blank is a prompt. `text` has Unix line ends.
std::vector<std::string> prompts_in(std::string_view text);

}  // namespace mutoscope
