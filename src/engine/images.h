#pragma once

#include "engine/media.h"
#include "engine/resolving.h"
#include "formats/resize.h"

// What every family does with an image to start from or end on. Images are f32 [height, width, 3] in -1..1.
namespace mutoscope {

// Call it before resolve_size. Sets what the request leaves open of its width and height so that the video has the
// image's shape, and if both are open, the area of `defaults`. Only the image's shape is read.
void follow_image(Request& request, const Tensor& image, const Request& defaults, const SizeRule& rule);

Fit fit_of(const Request& request);
// Leaves --fit set only if there is an image or a clip to fit.
void resolve_fit(Request& request);

// Says what `fit` does to the image, if its shape is so far from the video's that a user would see that.
void note_fit(const Tensor& image, const Request& request, Fit fit, const std::string& path, const NoteSink& note);

// At the video's size, as --fit says, and with that note.
Tensor fitted(const Tensor& image, const Request& request, const std::string& path, const NoteSink& note,
              Filter filter = Filter::lanczos);

}  // namespace mutoscope
