#include "adapters/match.h"

#include <algorithm>
#include <array>

#include "adapters/keys.h"
#include "core/text.h"
#include "mutoscope/error.h"

namespace mutoscope {
namespace {

constexpr std::array<std::array<std::string_view, 3>, 2> kSplitNames{{{"to_q", "to_k", "to_v"}, {"q", "k", "v"}}};
constexpr std::array<std::string_view, 2> kFusedNames{"to_qkv", "qkv"};

// The path up to and with the separator before `last`, or nothing if it ends otherwise.
std::string parent_before(const std::string& path, std::string_view last) {
  return underscored(path).ends_with(concat("_", last)) ? path.substr(0, path.size() - last.size()) : "";
}

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

void add_once(std::vector<std::string>& names, const std::string& name) {
  if (names.empty() || names.back() != name) names.push_back(name);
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

Match Matcher::match(const AdapterFile& adapter, bool allow_unmatched) {
  Match match{.skipped = adapter.skipped_keys};
  for (const Change& change : adapter.changes) {
    const std::vector<Target> targets = targets_of(adapter, change);
    for (const Target& target : targets) match.patches[target.tensor].push_back(place(adapter, change, target));
    if (!targets.empty()) continue;
    add_once(names_.is_optional(change.path) ? match.skipped : match.unmatched,
             change.style.prefix + change.style.path);
  }
  match.unmatched.insert(match.unmatched.end(), adapter.unknown_keys.begin(), adapter.unknown_keys.end());
  if (match.patches.empty()) {
    throw InputError(concat(adapter.name, ": no name matches the model ", checkpoint_.name, ". Its layers, such as ",
                            quote(adapter.changes.at(0).path), ", are another model's"));
  }
  if (!allow_unmatched) refuse_unmatched(adapter, match.unmatched);
  return match;
}

const Shape& Matcher::shape_of(const std::string& tensor) const {
  return grown_.contains(tensor) ? grown_.at(tensor) : checkpoint_.tensors.at(tensor).shape;
}

// Empty if there is no such tensor.
std::string Matcher::find(const AdapterFile& adapter, const std::string& path, Leaf leaf) const {
  std::vector<std::string> layers{path};
  if (!parent_before(path, "to_out").empty()) layers.push_back(path + ".0");
  for (const std::string& layer : layers) {
    std::vector<std::string> found = names_.find(concat(layer, ending_of(leaf)));
    if (found.empty() && leaf == Leaf::weight) found = names_.find(layer);  // a table, named in full
    if (found.size() > 1)
      throw InputError(concat(adapter.name, ": the layer ", quote(path), " could be any of ", first_few(found)));
    if (!found.empty()) return found[0];
  }
  return "";
}

std::vector<Matcher::Target> Matcher::targets_of(const AdapterFile& adapter, const Change& change) const {
  const std::string& path = change.path;
  if (is_text_encoder_layer(change.style.prefix, path)) return {};
  // With its prefix first, in case the checkpoint holds several networks.
  for (const std::string& whole : {change.style.prefix + change.style.path, change.style.path, path}) {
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

Patch Matcher::place(const AdapterFile& adapter, const Change& change, const Target& target) {
  const Delta& delta = change.delta;
  const auto refuse = [&](const std::string& cause) {
    throw InputError(concat(adapter.name, ": the layer ", quote(change.style.prefix + change.style.path), " ", cause));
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
    refuse(concat("has the shape ", to_string(grows ? delta.shape() : shape), ", but the model's ",
                  quote(target.tensor), partial ? " needs " : " has ", to_string(grows ? wanted : stored),
                  ". The adapter is for another model"));
  }
  if (delta.magnitude && !delta.magnitude_by_rows && delta.magnitude.count() != shape.at(1)) {
    refuse(concat("has a DoRA magnitude of shape ", to_string(delta.magnitude.shape()), " for a weight of ",
                  to_string(shape)));
  }
  if (is_integer(checkpoint_.tensors.at(target.tensor).dtype))
    refuse("lands on a quantised tensor, which is not supported");
  if (target.third_of_delta >= 0 && delta.magnitude && !delta.magnitude_by_rows) {
    refuse("is a DoRA over the columns of a fused QKV, which can't be cut to fit this model's separate Q, K and V");
  }
  if (shape != stored) grown_[target.tensor] = shape;
  return {.change = change,
          .rows = {std::max<int64_t>(target.third_of_delta, 0) * rows, rows},
          .first_row = std::max<int64_t>(target.third_of_tensor, 0) * rows,
          .partial = partial};
}

std::string first_few(const std::vector<std::string>& names) {
  constexpr size_t kShown = 5;
  std::string text;
  for (size_t i = 0; i < std::min(names.size(), kShown); ++i) text += (i > 0 ? ", " : "") + quote(names[i]);
  return names.size() > kShown ? concat(text, " and ", names.size() - kShown, " more") : text;
}

void refuse_if_encoded(const Checkpoint& checkpoint, const std::string& tensor) {
  const StoredTensor& stored = checkpoint.tensors.at(tensor);
  if (!stored.is_encoded()) return;
  throw InputError(concat(checkpoint.name, ": is ", stored.scales ? "scaled fp8" : name_of(stored.dtype), " (",
                          quote(tensor), "), which only `generate` takes. Use an f16 or bf16 one"));
}

void refuse_unmatched(const AdapterFile& adapter, const std::vector<std::string>& unmatched) {
  if (unmatched.empty()) return;
  throw InputError(concat(adapter.name, ": has ", unmatched.size(), unmatched.size() == 1 ? " layer" : " layers",
                          " that the model lacks: ", first_few(unmatched),
                          ". Pass --allow-unmatched to go on without them"));
}

std::vector<std::string> notes_on(const AdapterFile& adapter, const Match& match) {
  std::vector<std::string> notes;
  if (!match.unmatched.empty()) {
    notes.push_back(concat(adapter.name, ": warning: leaving out ", match.unmatched.size(),
                           " unmatched: ", first_few(match.unmatched)));
  }
  if (!match.skipped.empty()) {
    notes.push_back(
        concat(adapter.name, ": skipping ", match.skipped.size(),
               " bundled embeddings or image-to-video layers, which don't apply: ", first_few(match.skipped)));
  }
  return notes;
}

}  // namespace mutoscope
