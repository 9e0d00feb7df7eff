#pragma once

#include <string>
#include <string_view>

namespace mutoscope {

// Tidies a prompt as Wan's captions were tidied for training: HTML is unescaped twice, ftfy's fixes are made, and white
// space is collapsed. Of those fixes, only the repair of wrongly decoded text is left out.
std::string clean_prompt(std::string_view prompt);

}  // namespace mutoscope
