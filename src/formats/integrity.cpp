#include "formats/integrity.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "core/text.h"
#include "formats/compressed.h"

namespace mutoscope {
namespace {

constexpr size_t kSampleBytes = 4096;
constexpr int64_t kLeastRun = 2;  // of missing matrices that make a gap

using Matrices = std::vector<std::pair<std::string_view, const StoredTensor*>>;

bool starts_blank(const StoredTensor& tensor) {
  return tensor.file.read(tensor.offset, std::min<size_t>(tensor.bytes(), kSampleBytes)).find_first_not_of('\0') ==
         std::string::npos;
}

bool ends_blank(const StoredTensor& tensor) {
  const size_t length = std::min<size_t>(tensor.bytes(), 64);
  return tensor.file.read(tensor.offset + tensor.bytes() - length, length).find_first_not_of('\0') == std::string::npos;
}

bool is_missing(const Matrices::value_type& matrix) {
  return starts_blank(*matrix.second) && ends_blank(*matrix.second);
}

// In the file's order. An archive has a checksum of its own, and its tensors are left out.
Matrices matrices_in(const File& file, const Checkpoint& weights) {
  Matrices matrices;
  if (is_compressed(file)) return matrices;
  for (const auto& [name, tensor] : weights.tensors) {
    if (tensor.shape.size() >= 2 && tensor.bytes() > 0 && tensor.file.is_mapped() && tensor.file.name() == file.name())
      matrices.emplace_back(name, &tensor);
  }
  std::ranges::sort(matrices, {}, [](const auto& matrix) { return matrix.second->offset; });
  return matrices;
}

int64_t bytes_in(Matrices::const_iterator start, Matrices::const_iterator end) {
  return std::accumulate(start, end, int64_t{0},
                         [](int64_t sum, const auto& matrix) { return sum + matrix.second->bytes(); });
}

bool is_filled(const Matrices& matrices) { return !matrices.empty() && std::ranges::none_of(matrices, is_missing); }

[[noreturn]] void refuse_from(const Matrices::value_type& first) {
  first.second->file.refuse(concat("has only zeros in ", quote(first.first),
                                   " and the weights after it, as an unfinished download does. "
                                   "Let it finish, or download it again"));
}

// A model may have matrices of zeros on purpose, and a file of little else serves to try a job's size. A download's gap
// differs from those: it tears a matrix, or takes one end of a file whose other matrices are all there.
void refuse_gaps(const Matrices& all, bool may_skip_layers) {
  for (auto end = all.begin(); end != all.end();) {
    const auto start = std::find_if(end, all.end(), is_missing);
    end = std::find_if_not(start, all.end(), is_missing);
    if (end - start < kLeastRun) continue;
    const bool tears = (start != all.begin() && ends_blank(*std::prev(start)->second)) ||
                       (end != all.end() && starts_blank(*end->second));
    const bool takes_an_end = !may_skip_layers && (start == all.begin() || end == all.end()) &&
                              100 * bytes_in(start, end) < 99 * bytes_in(all.begin(), all.end()) &&
                              std::ranges::count_if(all, is_missing) == end - start;
    if (tears || takes_an_end) refuse_from(*start);
  }
}

}  // namespace

std::string fingerprint_of(const Checkpoint& weights) { return fingerprint_of(weights.sources); }

std::string fingerprint_of(std::span<const File> files) {
  constexpr size_t kSamples = 256;
  std::string sampled;
  for (const File& file : files) {
    const size_t size = file.contents().size();
    const size_t step = std::max(size / std::max<size_t>(kSamples / files.size(), 8), kSampleBytes);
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

void refuse_if_half_downloaded(const Checkpoint& weights, bool may_skip_layers) {
  for (const File& file : weights.sources) {
    const Matrices matrices = matrices_in(file, weights);
    refuse_gaps(matrices, may_skip_layers);
    // A shard of zeros beside real ones is a gap too.
    if (std::ssize(matrices) >= kLeastRun && std::ranges::all_of(matrices, is_missing) &&
        std::ranges::any_of(weights.sources, [&](const File& other) { return is_filled(matrices_in(other, weights)); }))
      refuse_from(matrices.front());
  }
}

bool is_blank(const Checkpoint& weights) {
  return std::ranges::all_of(weights.sources, [&weights](const File& file) {
    const Matrices matrices = matrices_in(file, weights);
    return !matrices.empty() && std::ranges::all_of(matrices, is_missing);
  });
}

}  // namespace mutoscope
