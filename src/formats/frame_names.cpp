#include "formats/frame_names.h"

#include <filesystem>
#include <iomanip>

#include "core/text.h"

namespace mutoscope {

std::string destination_of(const std::string& path, int64_t frame) {
  if (ascii_lowercase(std::filesystem::path(path).extension()) != ".png") return path;
  const size_t percent = path.rfind('%');
  const size_t letter = percent == std::string::npos ? percent : path.find_first_not_of("0123456789", percent + 1);
  if (letter == std::string::npos || path[letter] != 'd' || letter - percent > 3 ||
      path.find('/', percent) != std::string::npos) {
    return path;
  }
  const int digits = std::stoi("0" + path.substr(percent + 1, letter - percent - 1));
  return concat(path.substr(0, percent), std::setfill('0'), std::setw(digits), frame, path.substr(letter + 1));
}

}  // namespace mutoscope
