#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/checkpoint.h"

// Some models have the same tensors as others, and only their metadata or their names tell them apart.
namespace mutoscope {

// A file's makers state what it is under these keys. Kijai uses the first, and GGUF converters use the second.
constexpr std::array kTitleKeys{"model_type", "general.name", "modelspec.title"};
// Trainers store the name that the user typed under these keys.
constexpr std::array kFirstNameKeys{"ss_output_name", "name"};
// `lora merge` and `lora bake` write a value such as "4steps" under this key when their inputs include a distillation.
constexpr const char* kDistillationKey = "distillation";

// A Label holds the names that a weight file gives itself.
struct Label {
  static Label of(const std::string& path, const Metadata& metadata = {});
  static Label of(const Checkpoint& weights);

  std::string stated;  // `stated` comes from the file's metadata.
  // `name` is the file's name. While a name is one that a tool chose, the folder above it is included too, as in
  // "Model-Diffusers/transformer/diffusion_pytorch_model.safetensors".
  std::string name;
  std::string first_name;  // `first_name` is the name that the file had in training.
  bool took_in_a_distillation = false;
};

// A Clue is a fact that a label gives. One that comes from a name is only a guess.
template <typename Value>
struct Clue {
  Value value;
  bool is_guess;
};

// `read` is tried on these in order, and the first answer wins:
// 1. the metadata
// 2. the present name, so that renaming corrects a file
// 3. the name from training
template <typename Value>
std::optional<Clue<Value>> clue_in(const Label& label, std::optional<Value> (*read)(std::string_view)) {
  if (const std::optional<Value> stated = read(label.stated)) return Clue<Value>{*stated, false};
  for (const std::string& name : {label.name, label.first_name}) {
    if (const std::optional<Value> named = read(name)) return Clue<Value>{*named, true};
  }
  return std::nullopt;
}

// The text is split at punctuation and at camel-case humps, so "t2vHigh-Q6" has "t2v", "High" and "Q6".
std::vector<std::string> words_of(std::string_view text);
bool is_number(std::string_view word);
// The result is true if the lower-case `letters` start a word, or follow a version or a size, as in "v22highnoise" and
// "22bdistilled".
bool has_word_starting(std::string_view text, std::string_view letters);
// The result is true if `text` contains `letters` (lower-case letters and digits), ignoring its case and punctuation.
bool mentions(std::string_view text, std::string_view letters);

// A Subfolder names the diffusers model and the subfolder in which some weights lie. The model may be incomplete.
struct Subfolder {
  static Subfolder around(const std::string& path);

  Folder model;
  std::string name;
};

}  // namespace mutoscope
