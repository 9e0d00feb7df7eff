#pragma once

#include <string>
#include <string_view>

#include "core/tensor.h"
#include "formats/decoding.h"

// These functions turn a file's stored pixels into the colours that a viewer shows.
namespace mutoscope {

// This filter of ffmpeg's joins an interlaced frame's fields into one whole frame.
std::string_view deinterlacing(const VideoStream& stream);
// These filters convert the frames to RGBA, at a size such as "iw:ih".
std::string to_rgba(const VideoStream& stream, std::string_view size);
// That RGBA has 8 bits, or 16 for HDR.
std::string_view rgba_format(const VideoStream& stream);
int64_t rgba_bytes(const VideoStream& stream, int64_t width, int64_t height);

// Both results are f32 [height, width, 3] in -1..1, on the levels of 8 bits. HDR is tone-mapped.
Tensor shown_colours(std::string_view rgba, const VideoStream& stream, int64_t width, int64_t height);
Tensor over_white(std::string_view rgba, int64_t width, int64_t height, bool is_premultiplied);

}  // namespace mutoscope
