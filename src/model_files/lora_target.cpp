#include "model_files/lora_target.h"

#include <algorithm>

#include "adapters/known_family.h"
#include "adapters/model_match.h"
#include "core/text.h"
#include "model_files/expert_names.h"

namespace mutoscope {
namespace {

bool has_layer_named(const AdapterFile& adapter, std::string_view part) {
  return std::ranges::any_of(adapter.changes, [part](const Change& change) {
    return underscored(change.path).find(underscored(part)) != std::string::npos;
  });
}

// A family with no table of tensor names is known by the path of its blocks.
const Family* family_for_lora(const AdapterFile& adapter, Families families) {
  const TensorNames* names = family_of(adapter, tensor_names_of(families));
  const auto has_its_blocks = [&adapter](const Family::OtherNetwork& network) {
    return !network.layers.empty() && has_layer_named(adapter, network.layers);
  };
  const auto found = std::ranges::find_if(families, [&](const Family* family) {
    if (family->tensor_names != nullptr) return family->tensor_names == names;
    return std::ranges::any_of(family->other_networks, has_its_blocks);
  });
  return found == families.end() ? nullptr : *found;
}

// Nearly every matrix of a block has the transformer's width on its shorter side, and none has more. The result is 0 if
// the LoRA changes no such matrix.
int64_t width_implied_by(const AdapterFile& adapter) {
  int64_t width = 0;
  for (const Change& change : adapter.changes) {
    const Shape shape = change.delta.shape();
    if (is_a_transformer(change.style.network) && shape.size() == 2 && change.path.find("blocks") != std::string::npos)
      width = std::max(width, std::min(shape[0], shape[1]));
  }
  return width;
}

// Some trainers record the model that they started from.
std::string stated_base_of(const Metadata& metadata) {
  for (const char* key : {"modelspec.architecture", "ss_base_model_version"}) {
    if (metadata.contains(key) && !metadata.at(key).empty()) return quote(metadata.at(key));
  }
  return "";
}

}  // namespace

LoraTarget LoraTarget::of(const AdapterFile& adapter, Families families) {
  const std::set<NetworkKind> named = networks_named_by(adapter);
  const std::string stated = stated_base_of(adapter.metadata);
  const Family* family = family_for_lora(adapter, families);
  LoraTarget target{stated.empty() ? "an unknown model" : concat(stated, " by its metadata")};
  if (named == std::set{NetworkKind::text_encoder}) return {"a text encoder"};
  if (family == nullptr) return target;

  const int64_t width = width_implied_by(adapter);
  const auto size = std::ranges::find_if(family->sizes, [&](const Family::Size& one) {
    return one.width == width && (one.layer.empty() || has_layer_named(adapter, one.layer));
  });
  if (size != family->sizes.end()) {
    target.title = size->title;
  } else if (width == 0) {
    target.title = family->title;
  } else {
    // Unrelated models share many names, so a width that was never published may well be one of theirs.
    target.title = concat(stated.empty() ? "a model" : stated + ",", " like ", family->title, ", ", width, " wide");
  }
  if (family->expert_named_in == nullptr || (size != family->sizes.end() && !size->may_be_an_expert)) return target;

  const bool has_high = named.contains(NetworkKind::high_noise);
  const bool has_low = named.contains(NetworkKind::low_noise);
  target.has_both_experts = has_high && has_low;
  if (has_high != has_low) target.expert = {has_high ? Expert::high_noise : Expert::low_noise, false};
  if (!has_high && !has_low) target.expert = expert_in(Label::of(adapter.name, adapter.metadata), families);
  return target;
}

std::string LoraTarget::text() const {
  if (has_both_experts) return title + ", both experts";
  if (!expert) return title;
  return concat(title, ", ", name_of(expert->value), " expert", expert->is_guess ? " by its name" : "");
}

}  // namespace mutoscope
