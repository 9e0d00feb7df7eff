#pragma once

#include <string>
#include <string_view>

namespace mutoscope {

// Unescapes HTML twice and makes ftfy's fixes, of which only the repair of wrongly decoded text is left out.
std::string repair_text(std::string_view text);

// Tidies a prompt as umT5's video models had their captions tidied: it is repaired, and its white space is collapsed.
std::string clean_prompt(std::string_view prompt);

}  // namespace mutoscope
