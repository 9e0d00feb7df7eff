#pragma once

#include <span>

#include "output/state_file.h"
#include "ranks/ranks.h"

namespace mutoscope {

// A SavedKvCache takes every rank's KV cache to and from the state, through rank 0, since the ranks may share no disk.
// Each view becomes a tensor of bytes, [ranks, the most that any rank has]. All ranks make each call together.
class SavedKvCache {
 public:
  // The views must outlive this object. Without any, the ranks exchange nothing.
  SavedKvCache(std::span<const Tensor> views, Backend& backend, const Ranks& ranks);

  const std::vector<TensorEntry>& entries() const { return entries_; }
  // Rank 0's sink gets the entries that have not been gathered yet.
  void gather(const StateFile::Sink& sink);
  // The result is false if rank 0's `stored` lacks any of the entries.
  bool restore(const std::map<std::string, StoredTensor>& stored) const;

  static bool is_its_name(std::string_view name);

 private:
  Tensor exchanged(const Tensor& rows) const;

  std::span<const Tensor> views_;
  Backend& backend_;
  const Ranks& ranks_;
  std::vector<TensorEntry> entries_;
  size_t gathered_ = 0;
};

}  // namespace mutoscope
