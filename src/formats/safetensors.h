#pragma once

#include <map>
#include <string>
#include <vector>

#include "formats/stored_tensor.h"

namespace mutoscope {

using Metadata = std::map<std::string, std::string>;

constexpr uint64_t kLongestSafetensorsHeader = 100'000'000;  // the format's own limit

struct Safetensors {
  std::map<std::string, StoredTensor> tensors;
  Metadata metadata;
};

// Reads the header alone, and checks all of its claims against the file.
Safetensors read_safetensors(const File& file);
// The same for a file of which only the header is at hand. When the data is first needed, `open_whole` must return the
// file, at the size that the header claims.
Safetensors read_safetensors_head(const File& head,
                                  const std::function<File(size_t size, const std::stop_token&)>& open_whole);

struct TensorEntry {
  std::string name;
  Shape shape;
  DType dtype = DType::f32;
};

// What comes before the data in a file whose tensors follow in this order, so that a writer can stream them. Spaces
// fill it up to `least_bytes`.
std::string safetensors_header(const std::vector<TensorEntry>& entries, const Metadata& metadata,
                               int64_t least_bytes = 0);

}  // namespace mutoscope
