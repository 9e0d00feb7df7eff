#pragma once

#include <string>
#include <string_view>

namespace mutoscope {

// Replaces character references such as &amp; and &#233;, by HTML5's rules, as Python's html.unescape does.
std::string unescape_html(std::string_view text);

}  // namespace mutoscope
