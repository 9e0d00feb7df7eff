#pragma once

#include <string_view>

namespace mutoscope {

// How a JPEG, PNG or WebP must be turned to be upright, from 1 to 8. It is 1, for no turn, if the file doesn't say.
// Viewers show an image with damaged EXIF data as it is stored, so that gives 1 too.
int exif_orientation(std::string_view file);
// The result is the filters with which ffmpeg applies that orientation.
std::string_view turning_upright(std::string_view file);

}  // namespace mutoscope
