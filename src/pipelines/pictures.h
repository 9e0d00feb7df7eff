#pragma once

#include "formats/frames.h"
#include "formats/resize.h"
#include "pipelines/checks.h"

// What every family does with a picture to start from or end on. Pictures are f32 [height, width, 3] in -1..1.
namespace mutoscope {

// Call it before resolve_size. Sets what the request leaves open of its width and height so that the video has the
// picture's shape, and if both are open, the area of `defaults`. Only the picture's shape is read.
void follow_picture(Request& request, const Tensor& picture, const Request& defaults, const SizeRule& rule);

// The most host memory that reading and resizing a request's pictures takes, before any network loads.
int64_t bytes_to_read_pictures(const Request& request);

// Whether the picture's shape is so far from the video's that a user would see it stretched or cut.
bool differs_in_shape(const Tensor& picture, int64_t width, int64_t height);

void note_if_stretched(const Tensor& picture, int64_t width, int64_t height, const std::string& path,
                       const NoteSink& note);

// Stretched to the video's size, as by diffusers' processor, with a note if that shows.
Tensor fitted(const Tensor& picture, int64_t width, int64_t height, const std::string& path, const NoteSink& note,
              Filter filter = Filter::lanczos);

}  // namespace mutoscope
