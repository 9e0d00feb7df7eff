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
  return (tensor.dtype == DType::u8 || tensor.dtype == DType::i8) && tensor.shape.size() == 1 &&
         tensor.bytes() > 1024 && tensor.bytes() < kLargestEmbeddedFile;
}

// The types and shapes of the tensors whose names start with `layer`.
std::string form_of(const std::string& layer, const std::map<std::string, StoredTensor>& tensors) {
  std::string form;
  for (auto next = tensors.lower_bound(layer); next != tensors.end() && next->first.starts_with(layer); ++next)
    form += concat(next->first.substr(layer.size()), name_of(next->second.dtype), to_string(next->second.shape));
  return form;
}

// A quantised layer's marker says how to read it. There are hundreds, and layers of one form take the same memory, so
// one marker of each form is fetched and stands for the others.
void fill_in(Repository& repository, const std::string& path, const Safetensors& outline, std::ostream& file) {
  constexpr std::string_view kMarker = "comfy_quant";
  std::map<std::string, std::string> markers;  // by form
  for (const auto& [name, tensor] : outline.tensors) {
    const auto start = static_cast<int64_t>(tensor.offset);
    const auto fetch = [&] { return repository.peek(path, start, start + tensor.bytes()); };
    if (is_embedded_file(tensor)) {
      file.seekp(start) << fetch();
    } else if (name.ends_with(kMarker) && tensor.bytes() < kFirstLook) {
      std::string& marker = markers[form_of(name.substr(0, name.size() - kMarker.size()), outline.tensors)];
      if (marker.empty()) marker = fetch();
      file.seekp(start) << marker;
    }
  }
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
  if (file && !error && is_safetensors) fill_in(repository, path, read_safetensors(File::open(destination)), file);
  if (error || !file.flush())
    throw RunError(concat(destination.string(), ": can't be written. Set TMPDIR to a folder with room"));
}

}  // namespace mutoscope::hub
