#pragma once

#include <cstdint>
#include <stop_token>
#include <string_view>

#include "formats/file.h"

namespace mutoscope {

// The result is zlib's CRC-32 of `bytes`. `before` is that of the bytes that come before them.
uint32_t checksum_of(std::string_view bytes, uint32_t before = 0);
// The file's first `length` bytes are read a piece at a time, so they take no memory.
uint32_t checksum_of(const File& file, size_t length, const std::stop_token& stop);

}  // namespace mutoscope
