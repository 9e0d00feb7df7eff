#include "adapters/fused_rows.h"

#include <algorithm>
#include <array>

#include "core/text.h"
#include "mutoscope/error.h"

namespace mutoscope {
namespace {

constexpr std::array<std::string_view, 3> kThirds{"to_q", "to_k", "to_v"};

bool fuses_layers(const TensorNames* family) { return family != nullptr && !family->fused.qkv.empty(); }

// `name` is a layer's or its weight's, perhaps with underscores for its dots.
bool ends_with_layer(std::string_view name, std::string_view layer) {
  if (name.ends_with(".weight")) name.remove_suffix(ending_of(Leaf::weight).size());
  return underscored(name).ends_with(concat("_", underscored(layer)));
}

// `head_dim` is 0 unless a fused QKV goes head by head.
RowMap rows_by_name(const TensorNames* family, std::string_view name, int64_t rows, int64_t head_dim) {
  if (!fuses_layers(family)) return same_rows(rows);
  const auto require_multiple_of = [&](int64_t unit) {
    if (rows % unit != 0)
      throw InputError(concat(quote(name), " has ", rows, " rows, which is no multiple of ", unit,
                              ". Give -m the model that it is for"));
  };
  for (int64_t third = 0; third < 3; ++third) {
    if (ends_with_layer(name, kThirds[third])) return {{0, third * rows, rows}};
  }
  if (ends_with_layer(name, family->fused.value_then_gate)) {
    require_multiple_of(2);
    return {{0, rows / 2, rows / 2}, {rows / 2, 0, rows / 2}};
  }
  if (!ends_with_layer(name, family->fused.qkv)) return same_rows(rows);
  require_multiple_of(3 * std::max<int64_t>(head_dim, 1));
  return head_dim > 0 ? heads_to_stacked(rows, head_dim) : same_rows(rows);
}

std::string parent_of(const std::string& tensor) {
  return tensor.substr(0, tensor.rfind('.', tensor.rfind('.') - 1) + 1);
}

}  // namespace

RowMap inverse(RowMap map) {
  for (RowRun& run : map) std::swap(run.from, run.to);
  return map;
}

RowMap composed(const RowMap& first, const RowMap& second) {
  RowMap runs;
  for (const RowRun& a : first) {
    for (const RowRun& b : second) {
      const int64_t start = std::max(a.to, b.from);
      const int64_t stop = std::min(a.to + a.count, b.from + b.count);
      if (start < stop) runs.push_back({a.from + start - a.to, b.to + start - b.from, stop - start});
    }
  }
  std::ranges::sort(runs, {}, &RowRun::to);
  RowMap joined;
  for (const RowRun& run : runs) {
    RowRun* last = joined.empty() ? nullptr : &joined.back();
    if (last != nullptr && last->from + last->count == run.from && last->to + last->count == run.to) {
      last->count += run.count;
    } else {
      joined.push_back(run);
    }
  }
  return joined;
}

int64_t row_count(const RowMap& map) {
  int64_t count = 0;
  for (const RowRun& run : map) count += run.count;
  return count;
}

void copy_rows(const RowMap& map, const Tensor& from, const Tensor& to) {
  for (const RowRun& run : map)
    copy_elements(from.slice(0, run.from, run.from + run.count), to.slice(0, run.to, run.to + run.count));
}

bool has_qkv_by_heads(const Checkpoint& checkpoint) {
  return std::ranges::any_of(checkpoint.files, [](const auto& file) {
    return file.second.contains(kQkvOrderKey) && file.second.at(kQkvOrderKey) == "heads";
  });
}

RowMap heads_to_stacked(int64_t rows, int64_t head_dim) {
  RowMap map;
  for (int64_t run = 0; run < rows / head_dim; ++run)
    map.push_back({run * head_dim, run % 3 * (rows / 3) + run / 3 * head_dim, head_dim});
  return map;
}

// DiffSynth-Studio trains on a QKV that goes head by head, and alone leaves PEFT's ".default" on upstream's names.
RowMap upstream_rows(const TensorNames* family, const Change& change, int64_t head_dim) {
  const bool is_by_heads = change.style.down.find(".default") != std::string::npos;
  return rows_by_name(family, change.path, matrix_shape(change.delta.shape())[0], is_by_heads ? head_dim : 0);
}

RowMap upstream_rows(const Checkpoint& checkpoint, const ModelNames& names, const std::string& tensor, int64_t rows) {
  return rows_by_name(names.family(), tensor, rows,
                      has_qkv_by_heads(checkpoint) ? head_dim_at(checkpoint, names, tensor) : 0);
}

int64_t head_dim_at(const Checkpoint& checkpoint, const ModelNames& names, const std::string& tensor) {
  if (!fuses_layers(names.family())) return 0;
  const std::vector<std::string> gains =
      names.find(parent_of(names.spell(tensor, Spelling::diffusers)) + "norm_q.weight");
  return gains.size() == 1 ? element_count(checkpoint.tensors.at(gains[0]).shape) : names.family()->fused.head_dim;
}

std::vector<FusedTensor> fused_tensors(const TensorNames* family, const std::string& tensor, int64_t rows,
                                       Spelling spelling) {
  if (!fuses_layers(family) || !tensor.ends_with(".weight")) return {};
  const std::string name = family->translate(tensor, spelling);
  if (ends_with_layer(family->translate(tensor, Spelling::diffusers), family->fused.value_then_gate))
    return {{name, rows_by_name(family, name, rows, 0)}};
  const bool is_a_third =
      std::ranges::any_of(kThirds, [&](std::string_view third) { return ends_with_layer(name, third); });
  if (!is_a_third && !ends_with_layer(name, family->fused.qkv)) return {};
  const int64_t third_rows = is_a_third ? rows : rows / 3;
  if (spelling == Spelling::original)
    return {{concat(parent_of(name), family->fused.qkv, ".weight"), same_rows(3 * third_rows)}};
  std::vector<FusedTensor> thirds;
  thirds.reserve(3);
  for (int64_t third = 0; third < 3; ++third)
    thirds.push_back({concat(parent_of(name), kThirds[third], ".weight"), {{0, third * third_rows, third_rows}}});
  return thirds;
}

Tensor gathered_rows(std::span<const RowSource> sources, const Shape& shape) {
  Tensor values = Tensor::zeros(shape);
  for (const auto& [tensor, rows] : sources) {
    copy_rows(rows, tensor.values(), values);
    tensor.finish_reading();
  }
  return values;
}

}  // namespace mutoscope
