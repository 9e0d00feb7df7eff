#pragma once

#include "formats/safetensors.h"

namespace mutoscope {

constexpr std::string_view kCompressedEnding = ".zst";

// Whether it starts as zstd's files do.
bool is_compressed(const File& file);

// Reads the header of a safetensors file that zstd has compressed, and writes nothing. When a tensor's data is first
// needed, the file is unpacked into the cache folder unless it is there already, and mapped like any other.
Safetensors read_compressed_safetensors(const File& archive);

}  // namespace mutoscope
