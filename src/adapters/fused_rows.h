#pragma once

#include <span>
#include <vector>

#include "adapters/adapter_file.h"

// A LoRA and a checkpoint may order the rows of a fused layer differently, or cut it into several layers. Both are
// therefore mapped to upstream's order: all of Q, then K, then V, and a gate before its value.
namespace mutoscope {

// `count` rows from `from` on in one matrix are the rows from `to` on in another.
struct RowRun {
  int64_t from;
  int64_t to;
  int64_t count;

  bool operator==(const RowRun&) const = default;
};
using RowMap = std::vector<RowRun>;

inline RowMap same_rows(int64_t count) { return {{0, 0, count}}; }
RowMap inverse(RowMap map);
// The result goes through `first` and then `second`, in as few runs as can be. It omits rows that either map lacks.
RowMap composed(const RowMap& first, const RowMap& second);
int64_t row_count(const RowMap& map);
// Both tensors are on the host, and their first axis has the rows.
void copy_rows(const RowMap& map, const Tensor& from, const Tensor& to);

// A checkpoint has "stacked" or "heads" under this key of its metadata, once the order of its fused QKV is settled.
constexpr const char* kQkvOrderKey = "mutoscope.qkv_order";
bool has_qkv_by_heads(const Checkpoint& checkpoint);

// The result maps a QKV whose rows go head by head to the stacked order.
RowMap heads_to_stacked(int64_t rows, int64_t head_dim);
// These map the rows of a LoRA's change, or of a checkpoint's tensor, to upstream's order. `family` may be null.
RowMap upstream_rows(const TensorNames* family, const Change& change, int64_t head_dim);
RowMap upstream_rows(const Checkpoint& checkpoint, const ModelNames& names, const std::string& tensor, int64_t rows);
// The result is the size of a head in the attention that has this tensor.
int64_t head_dim_at(const Checkpoint& checkpoint, const ModelNames& names, const std::string& tensor);

struct FusedTensor {
  std::string name;
  RowMap upstream_rows;
};
// `tensor` has this many rows, and is a fused layer or a part of one. The result lists the tensors that hold the whole
// layer in `spelling`. It is empty for any other layer.
std::vector<FusedTensor> fused_tensors(const TensorNames* family, const std::string& tensor, int64_t rows,
                                       Spelling spelling);

struct RowSource {
  StoredTensor tensor;
  RowMap rows;
};
// The result is f32, and has zeros in the rows that no source gives.
Tensor gathered_rows(std::span<const RowSource> sources, const Shape& shape);

}  // namespace mutoscope
