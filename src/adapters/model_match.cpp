#include "adapters/model_match.h"

#include <algorithm>
#include <ranges>

#include "core/text.h"
#include "mutoscope/error.h"

namespace mutoscope {
namespace {

void add_once(std::vector<std::string>& names, const std::string& name) {
  if (names.empty() || names.back() != name) names.push_back(name);
}

// A prompt never passes through the layers with which Gemma reads images.
bool is_vision_layer(const Change& change) {
  const std::string path = text_encoder_path(change.path);
  return change.style.network == NetworkKind::text_encoder &&
         (path.starts_with("vision_") || path.starts_with("multi_modal_projector"));
}

// T5 and umT5 have the same names and shapes, except that T5 has a position bias in its first layer alone.
bool is_for_the_other_t5(const Change& change, const ModelNames& encoder) {
  const auto has = [&](const char* layer) {
    return !encoder.find(concat("encoder.block.1.layer.0.SelfAttention.", layer, ".weight")).empty();
  };
  return has("q") &&
         change.path.starts_with(has("relative_attention_bias") ? "text_encoders.t5xxl." : "text_encoders.umt5xxl.");
}

}  // namespace

std::vector<std::string> ModelMatch::notes(const AdapterFile& adapter) const {
  std::vector<std::string> notes;
  if (!unmatched.empty())
    notes.push_back(
        concat(adapter.name, ": warning: leaving out ", unmatched.size(), " unmatched: ", first_few(unmatched)));
  if (!skipped.empty()) {
    notes.push_back(concat(adapter.name, ": skipping ", skipped.size(),
                           " bundled embeddings or image layers, which don't apply: ", first_few(skipped)));
  }
  return notes;
}

void ModelMatch::refuse_unmatched(const AdapterFile& adapter) const {
  if (unmatched.empty()) return;
  throw InputError(concat(adapter.name, ": has ", unmatched.size(), unmatched.size() == 1 ? " layer" : " layers",
                          " that the model lacks: ", first_few(unmatched),
                          ". Pass --allow-unmatched to go on without them"));
}

void ModelMatch::leave_out_text_tables(const AdapterFile& adapter, bool allow_unmatched) {
  const auto encoder = networks.find(NetworkKind::text_encoder);
  if (encoder == networks.end()) return;
  std::erase_if(encoder->second.patches, [&](const auto& entry) {
    const auto& [tensor, patches] = entry;
    if (tensor != "shared.weight" && !tensor.ends_with("embed_tokens.weight") &&
        !tensor.ends_with("relative_attention_bias.weight"))
      return false;
    if (!allow_unmatched) {
      throw InputError(concat(adapter.name, ": changes the text encoder's table ", quote(tensor),
                              ", which only `lora bake` can. Bake it, or pass --allow-unmatched to go on without"));
    }
    unmatched.push_back(patches[0].change.style.spelled);
    return true;
  });
}

const TensorNames* ModelMatcher::family() const {
  return matchers_.empty() ? nullptr : matchers_.begin()->second.names().family();
}

ModelMatch ModelMatcher::match(const AdapterFile& adapter, NetworkKind aim) {
  const std::set<NetworkKind> named = networks_named_by(adapter);
  check_aim(adapter.name, named, aim, model_, has_two_experts());
  if (named.contains(NetworkKind::high_noise) && named.contains(NetworkKind::low_noise) && !has_two_experts()) {
    throw InputError(concat(adapter.name, ": has layers for each of two experts, but ", model_,
                            " has one transformer. Give a model with both"));
  }
  ModelMatch match{.skipped = adapter.skipped_keys};
  for (const Change& change : adapter.changes) {
    const std::vector<NetworkKind> networks = networks_for(change, named);
    bool is_placed = !networks.empty();
    bool is_optional = is_vision_layer(change);
    for (const NetworkKind network : networks) {
      if (!is_aimed_at(aim, network)) continue;
      Matcher& matcher = matchers_.at(network);
      const bool is_text = network == NetworkKind::text_encoder;
      Change own = change;
      if (is_text) own.path = text_encoder_path(change.path);
      if (!(is_text && is_for_the_other_t5(change, matcher.names())) &&
          matcher.place(adapter, own, match.networks[network]))
        continue;
      is_placed = false;
      is_optional = is_optional || matcher.names().is_optional(change.path);
    }
    if (!is_placed) add_once(is_optional ? match.skipped : match.unmatched, change.style.spelled);
  }
  match.unmatched.insert(match.unmatched.end(), adapter.unknown_keys.begin(), adapter.unknown_keys.end());
  std::erase_if(match.networks, [](const auto& entry) { return entry.second.patches.empty(); });
  if (match.networks.empty()) {
    const bool lacks_encoder = named == std::set{NetworkKind::text_encoder} && !matchers_.contains(*named.begin());
    throw InputError(concat(adapter.name, ": no name matches the model ", model_, ". Its layers, such as ",
                            quote(adapter.changes.at(0).path), ", are ",
                            lacks_encoder ? "a text encoder's, and no such encoder is there" : "another model's"));
  }
  return match;
}

// A layer whose own network is not known to be there may still be in the transformer's file, under its whole name.
std::vector<NetworkKind> ModelMatcher::networks_for(const Change& change, const std::set<NetworkKind>& named) const {
  using enum NetworkKind;
  const NetworkKind own = change.style.network;
  if (own == transformer && matchers_.contains(transformer) && matchers_.contains(transformer_ref) &&
      !named.contains(transformer_ref))
    return {transformer, transformer_ref};
  if (matchers_.contains(own)) return {own};
  if (own <= transformer_ref && named.contains(transformer) && named.contains(transformer_ref)) return {};
  std::vector<NetworkKind> networks;
  std::ranges::copy_if(std::views::keys(matchers_), std::back_inserter(networks), is_a_transformer);
  return networks;
}

std::set<NetworkKind> networks_named_by(const AdapterFile& adapter) {
  std::set<NetworkKind> named;
  for (const Change& change : adapter.changes) named.insert(change.style.network);
  return named;
}

bool is_aimed_at(NetworkKind aim, NetworkKind network) {
  return aim == NetworkKind::transformer ||
         network != (aim == NetworkKind::high_noise ? NetworkKind::low_noise : NetworkKind::high_noise);
}

void check_aim(const std::string& adapter, const std::set<NetworkKind>& named, NetworkKind aim,
               const std::string& model, bool has_two_experts) {
  const auto wrong_aim = [&](const std::string& cause) {
    Message advice = concat(adapter, ": is aimed at the ", aim == NetworkKind::high_noise ? "high" : "low",
                            "-noise expert, but ", cause, ". Use ");
    advice.parts.push_back({"--lora", "loras"});
    return InputError(advice);
  };
  if (!has_two_experts) {
    if (aim != NetworkKind::high_noise) return;
    throw wrong_aim(model + " has one transformer");
  }
  const auto is_reached = [aim](NetworkKind network) { return is_a_transformer(network) && is_aimed_at(aim, network); };
  if (std::ranges::none_of(named, is_a_transformer) || std::ranges::any_of(named, is_reached)) return;
  throw wrong_aim("its keys name the other");
}

}  // namespace mutoscope
