#include "model_files/labels.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <filesystem>
#include <span>

#include "core/text.h"
#include "formats/paths.h"
#include "hub/name.h"

namespace mutoscope {
namespace {

namespace fs = std::filesystem;

std::string joined(const Metadata& metadata, std::span<const char* const> keys) {
  std::string text;
  for (const char* key : keys) {
    if (metadata.contains(key)) text += concat(text.empty() ? "" : " ", metadata.at(key));
  }
  return text;
}

// A hump is a capital that starts a word. One lower-case letter in front, as in "rCM", is not a word.
bool is_hump(std::string_view text, size_t at) {
  const auto is = [text](int (*kind)(int), size_t place) {
    return place < text.size() && kind(static_cast<unsigned char>(text[place])) != 0;
  };
  if (!is(std::isupper, at)) return false;
  return (is(std::islower, at + 1) && is(std::islower, at + 2)) ||
         (at >= 2 && is(std::isalnum, at - 2) && !is(std::isupper, at - 1));
}

fs::path whole_path(const std::string& path) {
  std::error_code error;
  return (fs::absolute(path, error) / "").lexically_normal().parent_path();
}

bool is_an_experts_folder(const fs::path& path) {
  return path.filename() == "low_noise_model" || path.filename() == "high_noise_model";
}

bool is_a_parts_folder(const fs::path& path) {
  constexpr std::array kFolders{
      "transformer",  "transformer_2", "transformer_full", "transformer_ref", "connectors",
      "text_encoder", "vae",           "audio_vae",        "vocoder",         "latent_upsampler"};
  return std::ranges::count(kFolders, path.filename().string()) > 0;
}

bool has_a_tools_name(const fs::path& path) {
  constexpr std::array kStarts{"diffusion_pytorch_model", "pytorch_model", "pytorch_lora_weights", "adapter_model",
                               "low_noise_model",         "model.",        "high_noise_model",     "model-0"};
  const std::string name = path.filename();
  return std::ranges::any_of(kStarts, [&name](const char* start) { return name.starts_with(start); });
}

std::string telling_name_of(const std::string& given) {
  fs::path path = whole_path(given);
  // The cache has a commit's hash where a clone has the repository's name.
  if (const std::string cached = hub::name_of_cached(path); !cached.empty()) {
    const size_t at = cached.find('@');
    path = cached.substr(0, at) + cached.substr(std::min(cached.find('/', at), cached.size()));
  }
  fs::path name = path.filename();
  while (has_a_tools_name(path) || is_a_parts_folder(path) || is_an_experts_folder(path.parent_path())) {
    path = path.parent_path();
    name = path.filename() / name;
  }
  return name;
}

}  // namespace

Label Label::of(const std::string& path, const Metadata& metadata) {
  Label label{joined(metadata, kTitleKeys), path.empty() ? "" : telling_name_of(path), joined(metadata, kFirstNameKeys),
              metadata.contains(kDistillationKey)};
  if (label.took_in_a_distillation) label.stated = concat(metadata.at(kDistillationKey), " ", label.stated);
  return label;
}

Label Label::of(const Checkpoint& weights) {
  return weights.files.empty() ? of(weights.name) : of(weights.name, weights.files.begin()->second);
}

std::vector<std::string> words_of(std::string_view text) {
  std::vector<std::string> words(1);
  for (size_t i = 0; i < text.size(); ++i) {
    const bool is_in_a_word = std::isalnum(static_cast<unsigned char>(text[i])) != 0;
    if ((!is_in_a_word || is_hump(text, i)) && !words.back().empty()) words.emplace_back();
    if (is_in_a_word) words.back() += text[i];
  }
  if (words.back().empty()) words.pop_back();
  return words;
}

bool has_word_starting(std::string_view text, std::string_view letters) {
  const std::string lower = ascii_lowercase(std::string(text));
  for (size_t at = lower.find(letters); at != std::string::npos; at = lower.find(letters, at + 1)) {
    if (at == 0 || std::isalpha(static_cast<unsigned char>(text[at - 1])) == 0 || is_hump(text, at) ||
        (at >= 2 && std::isdigit(static_cast<unsigned char>(text[at - 2])) != 0))
      return true;
  }
  return false;
}

bool is_number(std::string_view word) {
  return !word.empty() && word.find_first_not_of("0123456789") == std::string_view::npos;
}

bool mentions(std::string_view text, std::string_view letters) {
  std::string squeezed = ascii_lowercase(std::string(text));
  std::erase_if(squeezed, [](unsigned char c) { return std::isalnum(c) == 0; });
  return squeezed.find(letters) != std::string::npos;
}

Subfolder Subfolder::around(const std::string& path) {
  const fs::path folder = is_folder(path) ? whole_path(path) : whole_path(path).parent_path();
  return {Folder(folder.parent_path()), folder.filename()};
}

}  // namespace mutoscope
