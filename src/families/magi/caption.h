#pragma once

#include <string>
#include <string_view>

namespace mutoscope {

// The prompt is cleaned as MAGI-1's training captions were, by much the same rules as PixArt's. It is lower-cased, and
// loses URLs, markup, serial numbers, brackets and all Chinese characters. As in `clean_prompt`, wrongly decoded text
// is not repaired.
std::string clean_caption(std::string_view prompt);

}  // namespace mutoscope
