#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// What trainers and checkpoints put in front of a layer's path, and which network that names.
namespace mutoscope {

// A model has a `transformer`, or else two experts. A LoRA's `transformer` layers go to both experts. A model may
// also have a `transformer_ref` for jobs with references. It takes those layers too, unless the LoRA has others for it.
enum class NetworkKind : uint8_t { transformer, transformer_ref, high_noise, low_noise, connectors, text_encoder };

// "high_noise"
std::string_view name_of(NetworkKind network);
inline bool is_a_transformer(NetworkKind network) { return network <= NetworkKind::low_noise; }

struct LayerName {
  std::string prefix;
  std::string path;
  NetworkKind network = NetworkKind::transformer;
};

// The prefix is a stack of wrappers' names, such as "transformer.base_model.model.". Words that may be the model's own,
// such as the second "model." of "base_model.model.model.layers", stay in the path. Wrappers within the path, such as
// torch.compile's "_orig_mod", are dropped.
LayerName split_prefix(std::string_view name);
// The path without those doubtful words either.
std::string bare_path(std::string_view name);
// The bare path within the encoder, of a path such as "text_encoders.umt5xxl.transformer.encoder.block.0". Any other
// path comes back as it is.
std::string text_encoder_path(std::string_view path);
// Whether a bare path within a text encoder is one of these models'.
bool is_t5_path(std::string_view path);
bool is_gemma_path(std::string_view path);

// Whether the paths after this prefix have underscores where their dots were.
bool hides_dots(std::string_view prefix, std::string_view path);
// Paths are compared in this form, since trainers turn dots into underscores and no one can turn them back.
std::string underscored(std::string_view path);

}  // namespace mutoscope
