#include "hub/outline.h"

#include <algorithm>
#include <cstring>
#include <fstream>

#include "core/text.h"
#include "formats/safetensors.h"
#include "mutoscope/error.h"

namespace mutoscope::hub {
namespace {

// GGUF and zstd don't say how long a header is. With a tokenizer in it, one takes some 7 MB.
constexpr int64_t kGenerousHeader = int64_t{16} << 20;
constexpr int64_t kFirstLook = int64_t{64} << 10;
constexpr int64_t kLargestEmbeddedFile = int64_t{64} << 20;

std::string safetensors_header_of(Repository& repository, const std::string& path) {
  std::string header = repository.peek(path, 0, kFirstLook);
  uint64_t length = 0;
  std::memcpy(&length, header.data(), std::min(header.size(), sizeof length));
  if (length > kLongestSafetensorsHeader) return header;  // its reader says what is wrong
  return header + repository.peek(path, std::ssize(header), static_cast<int64_t>(sizeof length + length));
}

// Such as a tokenizer.
bool is_embedded_file(const StoredTensor& tensor) {
  return tensor.dtype == DType::u8 && tensor.shape.size() == 1 && tensor.bytes() > 1024 &&
         tensor.bytes() < kLargestEmbeddedFile;
}

}  // namespace

bool can_outline(const std::string& path) {
  return path.ends_with(".safetensors") || path.ends_with(".gguf") || path.ends_with(".safetensors.zst");
}

void write_outline(Repository& repository, const std::string& path, const std::filesystem::path& destination) {
  const bool is_safetensors = path.ends_with(".safetensors");
  const std::string header =
      is_safetensors ? safetensors_header_of(repository, path) : repository.peek(path, 0, kGenerousHeader);
  std::ofstream file(destination, std::ios::binary);
  file << header << std::flush;
  std::error_code error;
  std::filesystem::resize_file(destination, repository.files().at(path).size, error);
  if (file && !error && is_safetensors) {
    for (const auto& [name, tensor] : read_safetensors(File::open(destination)).tensors) {
      const auto start = static_cast<int64_t>(tensor.offset);
      if (is_embedded_file(tensor)) file.seekp(start) << repository.peek(path, start, start + tensor.bytes());
    }
  }
  if (error || !file.flush())
    throw RunError(concat(destination.string(), ": can't be written. Set TMPDIR to a folder with room"));
}

}  // namespace mutoscope::hub
