#include "formats/checksum.h"

#include <libdeflate.h>
#include <algorithm>

#include "core/stop.h"

namespace mutoscope {

uint32_t checksum_of(std::string_view bytes, uint32_t before) {
  return bytes.empty() ? before : libdeflate_crc32(before, bytes.data(), bytes.size());
}

uint32_t checksum_of(const File& file, size_t length, const std::stop_token& stop) {
  constexpr size_t kPiece = size_t{4} << 20;
  uint32_t sum = 0;
  for (size_t done = 0; done < length; done += kPiece) {
    throw_if_stopped(stop);
    const size_t count = std::min(kPiece, length - done);
    sum = checksum_of(file.contents().substr(done, count), sum);
    file.finish_reading(done, count);
  }
  return sum;
}

}  // namespace mutoscope
