#pragma once

#include <stop_token>
#include <string>

#include "core/tensor.h"

// These functions read the sound of a sound file or a video. Mono goes to both channels, and surround sound is mixed
// down. A video's sound starts at its first frame, as a player has it. A folder and an image have no sound.
namespace mutoscope {

// The result is the start of the sound, as f32 [2, samples] at this rate, or no tensor if there is no sound.
Tensor read_stereo(const std::string& path, int64_t rate, int64_t most_samples, const std::stop_token& stop);

// The result is a disk tensor beside `output` of exactly [2, samples], cut or padded with silence, or no tensor if
// there is no sound. The memory is constant.
Tensor read_track(const std::string& path, int64_t rate, int64_t samples, const std::string& output,
                  const std::stop_token& stop);

// The check decodes this much of the file's sound, if it has any, and refuses it if it is damaged.
void check_track(const std::string& path, double seconds, const std::stop_token& stop);

// The result is the sound's own rate, or 0 if there is no sound.
int64_t sample_rate_of(const std::string& path, const std::stop_token& stop);

}  // namespace mutoscope
