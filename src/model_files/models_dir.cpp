#include "model_files/models_dir.h"

#include <algorithm>
#include <array>
#include <deque>
#include <filesystem>
#include <set>

#include "core/nearest.h"
#include "formats/integrity.h"
#include "formats/paths.h"
#include "model_files/needed_files.h"
#include "settings/checks.h"

namespace mutoscope {
namespace {

namespace fs = std::filesystem;

// A link may lead to the top of a whole disk.
constexpr size_t kMostEntriesSeen = 200'000;

// The folders `unet` and `clip` are older names.
std::vector<std::string_view> folders_for(std::string_view kind) {
  if (kind == "adapter") return {"loras"};
  if (kind == "model") return {"checkpoints", "diffusion_models", "unet"};
  if (kind == "transformer" || kind == "high_noise") return {"diffusion_models", "unet", "checkpoints"};
  if (kind == "vae" || kind == "audio_vae") return {"vae", "checkpoints"};
  if (kind == "image_encoder") return {"clip_vision", "text_encoders", "clip"};
  if (kind == "projection") return {"text_encoders", "clip", "checkpoints", "diffusion_models"};
  if (kind == "upsampler") return {"latent_upscale_models", "upscale_models"};
  if (kind == "duration_head") return {"model_patches"};
  if (kind == "config") return {"configs"};
  return {"text_encoders", "clip"};
}

// The search goes level by level, and enters each folder once, however many links lead to it.
void add_files_under(const fs::path& top, bool descends, std::vector<ModelsDir::Entry>& files) {
  std::set<fs::path> entered;
  size_t seen = 0;
  for (std::deque folders{top}; !folders.empty(); folders.pop_front()) {
    std::error_code error;
    if (!entered.insert(fs::canonical(folders.front(), error)).second) continue;
    std::set<fs::path> paths;
    for (fs::directory_iterator entry(folders.front(), error); entry != fs::directory_iterator();
         entry.increment(error)) {
      if (++seen > kMostEntriesSeen)
        throw InputError(
            concat(top.string(), ": holds over ", kMostEntriesSeen, " files, which is too many to search"));
      if (!entry->path().filename().string().starts_with('.')) paths.insert(entry->path());
    }
    for (const fs::path& path : paths) {
      if (descends && is_folder(path)) folders.push_back(path);
      if (holds_weights(path.string()) && is_file(path)) files.push_back({path.lexically_relative(top), path});
    }
  }
}

bool are_alike(const std::string& one, const std::string& other) {
  return fingerprint_of(std::array{File::open(one)}) == fingerprint_of(std::array{File::open(other)});
}

// The result is empty for a sound file.
std::string fault_of(const std::string& path, bool is_a_lora) try {
  if (is_file(path + ".aria2")) return path + ": is still being downloaded";
  refuse_if_half_downloaded(open_checkpoint(File::open(path)), is_a_lora);
  return "";
} catch (const InputError& error) {
  return error.what();
}

}  // namespace

ModelsDir::ModelsDir(const std::string& folder) : root_(folder) {
  if (folder.empty()) return;
  if (!is_folder(folder))
    throw InputError(folder + ": is no folder. Give --models-dir ComfyUI's folder, or the `models` in it");
  for (const char* below : {"models", "ComfyUI/models"}) {
    if (is_folder(fs::path(folder) / below) && !is_folder(fs::path(folder) / "loras")) root_ = fs::path(folder) / below;
  }
}

std::vector<ModelsDir::Entry> ModelsDir::files(std::string_view kind) const {
  std::vector<Entry> files;
  if (root_.empty()) return files;
  for (const std::string_view folder : folders_for(kind)) add_files_under(fs::path(root_) / folder, true, files);
  add_files_under(root_, false, files);
  return files;
}

std::optional<std::string> ModelsDir::find(std::string_view name, std::string_view kind) const {
  std::string wanted(name);
  std::ranges::replace(wanted, '\\', '/');  // ComfyUI on Windows writes its names so.
  if (root_.empty() || !hub::is_safe_path(wanted)) return std::nullopt;
  std::vector<std::string_view> folders = folders_for(kind);
  if (kind == "model" || kind == "rewriter") folders.insert(folders.end(), {"diffusers", "LLM"});
  for (const std::string_view folder : folders) {
    for (const char* ending : {".safetensors", ""}) {
      const fs::path path = fs::path(root_) / folder / (wanted + ending);
      if (is_file(path) || is_file(path / "config.json") || is_file(path / kIndexNames[0])) return path.string();
    }
  }
  std::optional<std::string> found;
  for (const auto& [own_name, path] : files(kind)) {
    const auto fits = [&wanted](const std::string& text) { return ("/" + text).ends_with("/" + wanted); };
    if (!fits(own_name) && !fits(fs::path(own_name).replace_extension())) continue;
    if (!found) found = path;
    if (*found != path && !are_alike(*found, path))
      throw InputError(concat(quote(name), " may be ", *found, " or ", path, ", which differ. Give the path of one"));
  }
  return found;
}

std::optional<std::string> ModelsDir::find_copy_of(const std::string& path, std::string_view kind,
                                                   const NoteSink& note) const {
  if (!has_telling_name(path)) return std::nullopt;
  std::optional<std::string> found = find(fs::path(path).filename().string(), kind);
  const std::string fault = found ? fault_of(*found, kind == "adapter") : "";
  if (fault.empty()) return found;
  note(local_advice(concat(fault, ". The file on Hugging Face is used in its place")));
  return std::nullopt;
}

void ModelsDir::refuse_missing(const std::string& name, std::string_view kind) const {
  std::vector<std::string> names;
  for (const Entry& file : files(kind)) names.push_back(file.name);
  throw InputError(concat(quote(name), " is not in the working folder, nor in ", listed_with_or(folders_for(kind)),
                          " of ", root_, did_you_mean(name, names), "Check the name, or give the file's path"));
}

std::vector<ModelsDir::Entry> weights_under(const std::string& folder) {
  std::vector<ModelsDir::Entry> files;
  add_files_under(folder, true, files);
  return files;
}

bool has_telling_name(const std::string& path) {
  constexpr std::array kCommon{"model.",
                               "model-",
                               "pytorch_",
                               "diffusion_pytorch_model",
                               "adapter",
                               "lora.",
                               "checkpoint.",
                               "weights.",
                               "vae.",
                               "transformer.",
                               "text_encoder.",
                               "ema.",
                               "lora_weights.",
                               "high_noise_model",
                               "low_noise_model",
                               "high_noise.",
                               "low_noise."};
  const std::string name = fs::path(path).filename();
  return holds_weights(name) &&
         std::ranges::none_of(kCommon, [&](const char* start) { return name.starts_with(start); });
}

}  // namespace mutoscope
