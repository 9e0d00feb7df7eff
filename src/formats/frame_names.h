#pragma once

#include <cstdint>
#include <string>

namespace mutoscope {

// The result is the file that a frame goes to. It is `path` itself unless that has a PNG's counter, such as %04d.
std::string destination_of(const std::string& path, int64_t frame);

}  // namespace mutoscope
