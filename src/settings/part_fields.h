#pragma once

#include <array>
#include <string_view>

#include "mutoscope/pipeline.h"

namespace mutoscope {

// A field of Options that names one part of the model.
struct PartField {
  std::string Options::* path;
  const char* key;  // in reports and records
  // What it replaces, by diffusers' name. Of two experts, "transformer" is the low-noise and "high_noise" the other.
  std::string_view part;
};

constexpr auto kPartFields = std::to_array<PartField>({
    {&Options::diffusion_model, "diffusion_model", "transformer"},
    {&Options::config, "config", "config"},
    {&Options::vae, "vae", "vae"},
    {&Options::t5xxl, "t5xxl", "text_encoder"},
    {&Options::tokenizer, "tokenizer", "tokenizer"},
    {&Options::high_noise_diffusion_model, "high_noise_diffusion_model", "high_noise"},
    {&Options::llm, "llm", "text_encoder"},
    {&Options::clip_vision, "clip_vision", "image_encoder"},
    {&Options::audio_vae, "audio_vae", "audio_vae"},
    {&Options::embeddings_connectors, "embeddings_connectors", "projection"},  // it may be only half of the connectors
    {&Options::special_tokens, "special_tokens", "special_tokens"},
});

// Where a diffusers model keeps a part. Of two experts it calls the high-noise one "transformer".
inline std::string subfolder_for(std::string_view part, bool has_two_experts) {
  if (part == "transformer" && has_two_experts) return "transformer_2";
  if (part == "high_noise") return "transformer";
  return std::string(part == "projection" ? "connectors" : part);
}

}  // namespace mutoscope
