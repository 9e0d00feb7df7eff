#include "adapters/match.h"

#include <algorithm>
#include <array>

#include "core/text.h"
#include "mutoscope/error.h"

namespace mutoscope {
namespace {

constexpr std::array<std::array<std::string_view, 3>, 2> kSplitNames{{{"to_q", "to_k", "to_v"}, {"q", "k", "v"}}};
constexpr std::array<std::string_view, 3> kFusedNames{"to_qkv", "qkv", "qkv_proj"};
// T5's table of tokens has both names, and a file may hold either or both.
constexpr std::array<std::string_view, 2> kTiedNames{"shared", "encoder.embed_tokens"};

// The path up to and with the separator before `last`, or nothing if it ends otherwise.
std::string parent_before(const std::string& path, std::string_view last) {
  return underscored(path).ends_with(concat("_", last)) ? path.substr(0, path.size() - last.size()) : "";
}

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

}  // namespace

// A delta takes the weight's shape, so factors may have their kernel flattened.
bool fits(const Delta& delta, const Shape& wanted) {
  const Shape own = delta.shape();
  if (own.size() == wanted.size()) return own == wanted;
  if (!delta.is_product() && without_ones(own) == without_ones(wanted)) return true;
  const bool flattened = own.size() == 2 || wanted.size() == 2;
  return matrix_shape(own) == matrix_shape(wanted) && wanted.size() > 1 &&
         (flattened || without_ones(own) == without_ones(wanted));
}

bool Matcher::place(const AdapterFile& adapter, const Change& change, Match& match) {
  const std::vector<Target> targets = targets_of(adapter, change);
  for (const Target& target : targets) match.patches[target.tensor].push_back(patch_for(adapter, change, target));
  return !targets.empty();
}

const Shape& Matcher::shape_of(const std::string& tensor) const {
  return grown_.contains(tensor) ? grown_.at(tensor) : checkpoint_.tensors.at(tensor).shape;
}

// Empty if there is no such tensor.
std::string Matcher::find(const AdapterFile& adapter, const std::string& path, Leaf leaf) const {
  const std::vector<std::string> found = names_.find(path, leaf);
  if (found.size() > 1)
    throw InputError(concat(adapter.name, ": the layer ", quote(path), " could be any of ", first_few(found)));
  return found.empty() ? "" : found[0];
}

std::vector<Matcher::Target> Matcher::targets_of(const AdapterFile& adapter, const Change& change) const {
  const KeyStyle& style = change.style;
  if (style.network == NetworkKind::text_encoder && std::ranges::count(kTiedNames, change.path) > 0) {
    std::vector<Target> tables;
    for (const std::string_view name : kTiedNames) {
      if (const std::string table = find(adapter, std::string(name), change.leaf); !table.empty())
        tables.push_back({table});
    }
    return tables;
  }
  // The whole name comes first, in case the checkpoint holds several networks.
  const std::string path = bare_path(style.prefix + change.path);
  for (const std::string& whole : {style.spelled, style.path, change.path, path}) {
    if (const std::string tensor = find(adapter, whole, change.leaf); !tensor.empty()) return {{tensor}};
  }
  for (const auto& split : kSplitNames) {
    for (const std::string_view fused : kFusedNames) {
      std::vector<Target> thirds;
      for (int64_t third = 0; third < 3; ++third) {
        if (const std::string parent = parent_before(path, split[third]); !parent.empty()) {
          if (const std::string tensor = find(adapter, concat(parent, fused), change.leaf); !tensor.empty()) {
            return {{.tensor = tensor, .third_of_tensor = third}};
          }
        }
        if (const std::string parent = parent_before(path, fused); !parent.empty()) {
          if (const std::string tensor = find(adapter, concat(parent, split[third]), change.leaf); !tensor.empty()) {
            thirds.push_back({.tensor = tensor, .third_of_delta = third});
          }
        }
      }
      if (thirds.size() == 3) return thirds;
    }
  }
  return {};
}

Patch Matcher::patch_for(const AdapterFile& adapter, const Change& change, const Target& target) {
  const Delta& delta = change.delta;
  const auto refuse = [&](const std::string& cause) {
    throw InputError(concat(adapter.name, ": the layer ", quote(change.style.spelled), " ", cause));
  };
  const Shape stored = shape_of(target.tensor);
  const Shape& shape = delta.padded_shape.empty() ? stored : delta.padded_shape;
  const bool partial = target.third_of_tensor >= 0 || target.third_of_delta >= 0;
  const int64_t tensor_rows = matrix_shape(shape)[0];
  const int64_t rows = target.third_of_tensor >= 0 ? tensor_rows / 3 : tensor_rows;
  Shape wanted = shape;
  if (partial && !wanted.empty()) wanted[0] = target.third_of_delta >= 0 ? 3 * rows : rows;

  const bool grows = std::ranges::equal(stored, shape, std::less_equal());
  if (!grows || !fits(delta, wanted) || (target.third_of_tensor >= 0 && tensor_rows % 3 != 0)) {
    const TensorNames* family = names_.family();
    const std::string reason = family == nullptr || family->explain_shape == nullptr
                                   ? ""
                                   : family->explain_shape(target.tensor, delta.shape(), wanted);
    refuse(concat("has the shape ", to_string(grows ? delta.shape() : shape), ", but the model's ",
                  quote(target.tensor), partial ? " needs " : " has ", to_string(grows ? wanted : stored), ". ",
                  reason.empty() ? "The LoRA is for another model" : reason));
  }
  if (delta.magnitude && !delta.magnitude_by_rows && delta.magnitude.count() != shape.at(1)) {
    refuse(concat("has a DoRA magnitude of shape ", to_string(delta.magnitude.shape()), " for a weight of ",
                  to_string(shape)));
  }
  if (const StoredTensor& base = checkpoint_.tensors.at(target.tensor); is_integer(base.dtype) && !base.is_encoded())
    refuse("lands on a quantised tensor whose packing is not supported");
  if (target.third_of_delta >= 0) refuse_cut_dora(adapter, change, rows);
  if (shape != stored) grown_[target.tensor] = shape;
  const auto third = [rows](int64_t index) { return RowMap{{0, index * rows, rows}}; };
  const RowMap of_tensor = target.third_of_delta >= 0 ? third(target.third_of_delta)
                                                      : upstream_rows(checkpoint_, names_, target.tensor, tensor_rows);
  RowMap of_delta = upstream_rows(names_.family(), change, head_dim_at(checkpoint_, names_, target.tensor));
  if (target.third_of_tensor >= 0) of_delta = third(target.third_of_tensor);
  // A whole delta may have further axes of size 1 in front.
  if (!partial && row_count(of_delta) != rows) of_delta = same_rows(rows);
  return {.change = change, .rows = composed(of_delta, inverse(of_tensor)), .partial = partial};
}

void refuse_cut_dora(const AdapterFile& adapter, const Change& change, int64_t rows) {
  const Delta& delta = change.delta;
  if (!delta.magnitude || delta.magnitude_by_rows || rows == matrix_shape(delta.shape())[0]) return;
  throw InputError(concat(adapter.name, ": the layer ", quote(change.style.spelled),
                          " is a DoRA over the columns of a fused QKV, which can't be cut to fit separate Q, K and V"));
}

std::string first_few(const std::vector<std::string>& names) {
  constexpr size_t kShown = 5;
  std::string text;
  for (size_t i = 0; i < std::min(names.size(), kShown); ++i) text += (i > 0 ? ", " : "") + quote(names[i]);
  return names.size() > kShown ? concat(text, " and ", names.size() - kShown, " more") : text;
}

}  // namespace mutoscope
