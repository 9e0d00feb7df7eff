#pragma once

#include "output/saved_latents.h"

namespace mutoscope {

// The result is what a job that extends the file at `path` takes from it. `saved` has that file's latents. A long sound
// is copied to a disk tensor beside `output`.
SavedVideo video_saved_in(const std::string& path, const SavedLatents& saved, const std::string& output);

// `path` is a safetensors output that holds a decoded video.
std::unique_ptr<Clip> frames_saved_in(const std::string& path);

}  // namespace mutoscope
