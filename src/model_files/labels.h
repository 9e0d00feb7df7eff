#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/checkpoint.h"

// Some models have the same tensors as others, and only their metadata or their names tell them apart.
namespace mutoscope {

// The makers of a file state what it is under these keys: Kijai under the first, and GGUF's converters the second.
constexpr std::array kTitleKeys{"model_type", "general.name", "modelspec.title"};
// Trainers keep the name that the user typed under these.
constexpr std::array kFirstNameKeys{"ss_output_name", "name"};
// `lora merge` and `lora bake` write "4steps" or the like under this key when they take in a distillation.
constexpr const char* kDistillationKey = "distillation";

// What a file of weights calls itself.
struct Label {
  static Label of(const std::string& path, const Metadata& metadata = {});
  static Label of(const Checkpoint& weights);

  std::string stated;  // in its metadata
  // The file's name, with the folders above it as long as a tool chose it, as in
  // "Model-Diffusers/transformer/diffusion_pytorch_model.safetensors".
  std::string name;
  std::string first_name;  // which it had in training
  bool took_in_a_distillation = false;
};

// A fact that a label gives. One that comes from the name is only a guess.
template <typename Value>
struct Clue {
  Value value;
  bool is_guess;
};

// Asks `read` of the metadata, and only then of the names. The present name wins, so that renaming corrects a file.
template <typename Value>
std::optional<Clue<Value>> clue_in(const Label& label, std::optional<Value> (*read)(std::string_view)) {
  if (const std::optional<Value> stated = read(label.stated)) return Clue<Value>{*stated, false};
  for (const std::string& name : {label.name, label.first_name}) {
    if (const std::optional<Value> named = read(name)) return Clue<Value>{*named, true};
  }
  return std::nullopt;
}

// Splits at punctuation and at the humps of camel case: "t2vHigh-Q6" has "t2v", "High" and "Q6".
std::vector<std::string> words_of(std::string_view text);
bool is_number(std::string_view word);
// Whether these lower-case letters open a word, or follow a version or a size as in "v22highnoise" and
// "22bdistilled".
bool has_word_starting(std::string_view text, std::string_view letters);
// Whether the text has these lower-case letters and digits, whatever its case and punctuation.
bool mentions(std::string_view text, std::string_view letters);

// The diffusers model in whose subfolder these weights lie, and that subfolder's name. The model may be incomplete.
struct Subfolder {
  static Subfolder around(const std::string& path);

  Folder model;
  std::string name;
};

}  // namespace mutoscope
