#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "mutoscope/setup.h"

namespace mutoscope {

/// A Preset is a named set of files and settings. Later versions add fields.
struct Preset {
  std::string name;
  std::string title;  ///< The title says in one line what the preset makes.
  std::string notes;
  std::string licence;
  std::vector<std::string> templates;  ///< The preset stands for these templates of ComfyUI.
  /// A job must give these settings, such as "init_image". One of "ref_images|ref_videos" is enough.
  std::vector<std::string> needs;
  /// These three sizes are 0 if the preset doesn't state them. With `memory_bytes`, no weights stream from their files.
  int64_t download_bytes = 0;
  int64_t memory_bytes = 0;
  int64_t least_memory_bytes = 0;
  std::string path;  ///< The preset was read from this file. It is empty for a preset that is built in.
  Setup setup;
};

/// The result has the built-in presets and the user's own, in the order of their names. A file of the user's that can't
/// be read is left out, with a note.
std::vector<Preset> presets(const Observer& observer = {});

/// A text that holds a slash or ends in ".json" is a file. Any other is a name, and the user's own presets come first.
Preset find_preset(const std::string& name_or_file);

/// The result is the preset's setup, with each field of `own` that differs from its default on top. A video that starts
/// from an image takes the image's shape, at the preset's area. If an input that the preset needs is missing, the call
/// throws InputError.
Setup setup_of(const Preset& preset, const Setup& own);

}  // namespace mutoscope
