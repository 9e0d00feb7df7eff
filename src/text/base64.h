#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace mutoscope {

// Without padding.
std::string to_base64(std::string_view bytes);
// Nothing if it is not base64. Padding and line breaks are optional.
std::optional<std::string> from_base64(std::string_view text);

}  // namespace mutoscope
