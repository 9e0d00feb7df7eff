#include "families/wan/experts.h"

#include <algorithm>
#include <filesystem>

#include "core/text.h"
#include "families/wan/expert_names.h"
#include "families/wan/settings.h"
#include "model_files/expert_names.h"

namespace mutoscope::wan {
namespace {

const char* checkpoint_flag(Expert expert) {
  return expert == Expert::high_noise ? "--high-noise-diffusion-model" : "--diffusion-model";
}

// In a diffusers folder of two experts, the subfolder says which is which.
std::optional<Clue<Expert>> expert_of(const Checkpoint& weights) {
  const auto [model, subfolder] = Subfolder::around(weights.name);
  if (subfolder == "transformer_2") return Clue<Expert>{Expert::low_noise, false};
  if (subfolder == "transformer" && model.has_folder("transformer_2")) return Clue<Expert>{Expert::high_noise, false};
  return clue_in(Label::of(weights), expert_named_in);
}

std::string_view start_of(const StoredTensor& tensor) {
  constexpr int64_t kSampledBytes = 64 << 10;
  return tensor.file.contents().substr(tensor.offset, std::min(tensor.bytes(), kSampledBytes));
}

// Real experts differ in their first tensor, so the comparison reads almost none of their weights.
bool are_copies(const Checkpoint& one, const Checkpoint& other) {
  if (std::error_code error; std::filesystem::equivalent(one.name, other.name, error)) return true;
  const auto patches = one.tensors.find("patch_embedding.weight");
  if (patches == one.tensors.end()) return false;
  // A compressed file would be unpacked whole, and a file of which only the header was downloaded reads as zeros.
  const auto is_compressed = [](const auto& file) { return file.first.ends_with(".zst"); };
  if (std::ranges::any_of(one.files, is_compressed) || std::ranges::any_of(other.files, is_compressed) ||
      start_of(patches->second).find_first_not_of('\0') == std::string_view::npos)
    return false;
  return std::ranges::equal(one.tensors, other.tensors, [](const auto& left, const auto& right) {
    const bool same = left.first == right.first && start_of(left.second) == start_of(right.second);
    left.second.finish_reading();
    right.second.finish_reading();
    return same;
  });
}

void check_pair(const Variant& variant) {
  const ModelFolder& model = variant.model();
  if (!model.is_replaced("transformer") && !model.is_replaced("transformer_2")) return;
  for (const Expert place : {Expert::low_noise, Expert::high_noise}) {
    const Checkpoint weights = model.checkpoint(variant.transformer_name(place));
    const std::optional<Clue<Expert>> expert = expert_of(weights);
    if (!expert || expert->value == place || !model.is_replaced(variant.transformer_name(place))) continue;
    throw InputError(concat(weights.name, ": ", claim_of(*expert, ""), ", which goes to ",
                            checkpoint_flag(expert->value), ". ", checkpoint_flag(place), " takes the ", name_of(place),
                            " one", way_out_of(*expert)));
  }
  const Checkpoint high = model.checkpoint("transformer");
  const Checkpoint low = model.checkpoint("transformer_2");
  if (!are_copies(high, low)) return;
  throw InputError(concat(high.name, ": has the same weights as ", low.name, ", so one expert is given twice. Give ",
                          "the high-noise one with --high-noise-diffusion-model and the low-noise one with ",
                          "--diffusion-model"));
}

void check_single(const Variant& variant) {
  constexpr const char* kRemedy =
      "Give the high-noise one with --high-noise-diffusion-model and the low-noise one with --diffusion-model";
  const ModelFolder& model = variant.model();
  if (!model.is_replaced("transformer")) {
    if (model.index()["boundary_ratio"].number_or(0) == 0) return;
    throw InputError(concat(model.folder().path(), ": changes experts at its boundary_ratio, but has one. ", kRemedy));
  }
  if (!variant.has_the_shape_of_an_expert()) return;
  const Checkpoint weights = model.checkpoint("transformer");
  const Label label = Label::of(weights);
  const std::optional<Clue<Expert>> expert = expert_of(weights);
  if (expert && !(expert->is_guess && mentions(label.name, "wan21"))) {
    throw InputError(concat(weights.name, ": ", claim_of(*expert, ""), " of Wan 2.2 A14B, which needs both. ", kRemedy,
                            way_out_of(*expert)));
  }
  // Some distillations merge the two experts into one transformer.
  if (clue_in(label, distillation_named_in)) return;
  // Wan 2.1's image-to-video models have CLIP's layers.
  if (variant.is_i2v() || mentions(label.stated, "2va14b") || mentions(label.name, "2va14b"))
    throw InputError(concat(weights.name, ": is one expert of Wan 2.2 A14B, which needs both. ", kRemedy));
}

}  // namespace

void check_experts(const Variant& variant) { variant.has_two_experts() ? check_pair(variant) : check_single(variant); }

void check_expert_loras(const Variant& variant, std::span<const LabelledLora> loras, Identity& identity,
                        const NoteSink& note) {
  for (const LabelledLora& lora : loras) {
    if (!lora.expert) continue;
    const Expert own = lora.expert->value;
    if (!variant.has_two_experts()) {
      // The low-noise expert is close to Wan 2.1, so people use its LoRAs on Wan 2.1.
      if (own == Expert::low_noise || variant.is_5b()) continue;
      throw LoraMismatch(concat(lora.claim(), " of Wan 2.2 A14B, but this model has one transformer. Leave it out",
                                way_out_of(*lora.expert)));
    }
    lora.refuse_if_misaimed();
    identity.guess_from_name(lora.is_aimed_by_label && lora.expert->is_guess, "which expert a LoRA is for");
  }
  for (const LabelledLora& lora : loras) {
    if (!lora.expert || !variant.has_two_experts()) continue;
    const Expert other = other_than(lora.expert->value);
    const auto is_partner = [other](const LabelledLora& one) { return one.reaches(other); };
    if (std::ranges::any_of(loras, is_partner)) continue;
    note(message(lora.name, " changes the ", name_of(lora.expert->value), " expert alone. If it has a partner, give ",
                 "that with ", lora_flag(other)));
  }
}

}  // namespace mutoscope::wan
