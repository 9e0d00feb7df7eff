#include "formats/integrity.h"

#include <algorithm>
#include <ranges>

#include "core/text.h"
#include "formats/compressed.h"

namespace mutoscope {
namespace {

constexpr size_t kSampleBytes = 4096;

using Matrices = std::vector<std::pair<std::string_view, const StoredTensor*>>;

bool starts_blank(const StoredTensor& tensor) {
  return tensor.file.read(tensor.offset, std::min<size_t>(tensor.bytes(), kSampleBytes)).find_first_not_of('\0') ==
         std::string::npos;
}

bool ends_blank(const StoredTensor& tensor) {
  const size_t length = std::min<size_t>(tensor.bytes(), 64);
  return tensor.file.read(tensor.offset + tensor.bytes() - length, length).find_first_not_of('\0') == std::string::npos;
}

// A model may have matrices of zeros on purpose, and a file of little else serves to try a job's size. A download's gap
// differs from those: it starts in the middle of a matrix, or is all that follows a whole stretch of weights.
void refuse_gaps(const Matrices& matrices) {
  constexpr int64_t kLeastRun = 2;
  const auto is_missing = [](const auto& matrix) { return starts_blank(*matrix.second) && ends_blank(*matrix.second); };
  auto start = std::ranges::find_if_not(matrices, is_missing);
  bool is_first_gap = start == matrices.begin();
  while ((start = std::find_if(start, matrices.end(), is_missing)) != matrices.end()) {
    const auto end = std::find_if_not(start, matrices.end(), is_missing);
    const size_t origin = matrices.front().second->offset;
    const bool follows_a_stretch = 100 * (start->second->offset - origin) >= matrices.back().second->offset - origin;
    const bool is_the_rest = end == matrices.end() && is_first_gap && follows_a_stretch;
    if (end - start >= kLeastRun && (is_the_rest || ends_blank(*std::prev(start)->second))) {
      start->second->file.refuse(concat("has only zeros in ", quote(start->first),
                                        " and the weights after it, as an unfinished download does. "
                                        "Let it finish, or download it again"));
    }
    is_first_gap = false;
    start = end;
  }
}

}  // namespace

std::string fingerprint_of(const Checkpoint& weights) {
  constexpr size_t kSamples = 256;
  std::string sampled;
  for (const File& file : weights.sources) {
    const size_t size = file.contents().size();
    const size_t step = std::max(size / std::max<size_t>(kSamples / weights.sources.size(), 8), kSampleBytes);
    sampled += std::to_string(size);
    for (size_t at = 0; at < size; at += step) sampled += file.read(at, kSampleBytes);
  }
  return digest(sampled);
}

void check_unchanged(const Checkpoint& weights) {
  for (const File& file : weights.sources) file.check_unchanged();
}

void prepare_files(const Checkpoint& weights, const std::stop_token& stop) {
  for (const StoredTensor& tensor : std::views::values(weights.tensors)) tensor.file.prepare(stop);
}

void refuse_if_half_downloaded(const Checkpoint& weights) {
  for (const File& file : weights.sources) {
    // An archive has a checksum of its own, and its tensors lie in another file.
    if (is_compressed(file)) continue;
    Matrices matrices;
    for (const auto& [name, tensor] : weights.tensors) {
      if (tensor.shape.size() >= 2 && tensor.bytes() > 0 && tensor.file.is_mapped() &&
          tensor.file.name() == file.name())
        matrices.emplace_back(name, &tensor);
    }
    std::ranges::sort(matrices, {}, [](const auto& matrix) { return matrix.second->offset; });
    refuse_gaps(matrices);
  }
}

}  // namespace mutoscope
