#include "output/saved_kv_cache.h"

#include <algorithm>
#include <cstring>

#include "core/text.h"

namespace mutoscope {
namespace {

constexpr std::string_view kKvCacheStart = "kv_cache.";

}  // namespace

SavedKvCache::SavedKvCache(std::span<const Tensor> views, Backend& backend, const Ranks& ranks)
    : views_(views), backend_(backend), ranks_(ranks) {
  if (views.empty()) return;
  Tensor sizes = Tensor::empty({ranks.count(), std::ssize(views)}, DType::i64);
  const auto row = [&sizes](int rank) { return reinterpret_cast<int64_t*>(sizes.row(rank)); };
  for (int rank = 0; rank < ranks.count(); ++rank) std::ranges::transform(views, row(rank), &Tensor::bytes);
  sizes = exchanged(sizes);
  for (size_t i = 0; i < views.size(); ++i) {
    int64_t most = 0;
    for (int rank = 0; rank < ranks.count(); ++rank) most = std::max(most, row(rank)[i]);
    entries_.push_back({concat(kKvCacheStart, i), {ranks.count(), most}, DType::u8});
  }
}

bool SavedKvCache::is_its_name(std::string_view name) { return name.starts_with(kKvCacheStart); }

// Row i goes to rank i, and row i of the result comes from rank i.
Tensor SavedKvCache::exchanged(const Tensor& rows) const {
  if (ranks_.count() == 1 || rows.count() == 0) return rows;
  Tensor received = Tensor::empty(rows.shape(), rows.dtype());
  ranks_.everyone().all_to_all(rows, received);
  return received;
}

void SavedKvCache::gather(const StateFile::Sink& sink) {
  while (gathered_ < views_.size()) {
    const Tensor own = backend_.download(views_[gathered_], views_[gathered_].dtype());
    const Shape& shape = entries_[gathered_++].shape;
    if (ranks_.count() == 1) {
      sink(own);
      continue;
    }
    const Tensor rows = Tensor::zeros(shape, DType::u8);
    std::copy_n(own.data(), own.bytes(), rows.data());
    sink(exchanged(rows));
  }
}

bool SavedKvCache::restore(const std::map<std::string, StoredTensor>& stored) const {
  const auto is_stored = [&](const TensorEntry& entry) {
    const auto found = stored.find(entry.name);
    return found != stored.end() && found->second.shape == entry.shape && found->second.dtype == entry.dtype;
  };
  if (ranks_.agree(std::ranges::all_of(entries_, is_stored) ? 1 : 0) == 0) return false;
  for (size_t i = 0; i < views_.size(); ++i) {
    const Tensor rows =
        exchanged(ranks_.leads() ? stored.at(entries_[i].name).view() : Tensor::zeros(entries_[i].shape, DType::u8));
    const Tensor own = Tensor::empty(views_[i].shape(), views_[i].dtype());
    std::copy_n(rows.data(), own.bytes(), own.data());
    if (ranks_.leads()) stored.at(entries_[i].name).finish_reading();
    if (own.count() > 0) backend_.copy(backend_.to_device(own), views_[i]);
  }
  return true;
}

}  // namespace mutoscope
