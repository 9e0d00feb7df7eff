#pragma once

#include "engine/media.h"
#include "engine/resolving.h"
#include "formats/resize.h"

// What every family does with a picture to start from or end on. Pictures are f32 [height, width, 3] in -1..1.
namespace mutoscope {

// Call it before resolve_size. Sets what the request leaves open of its width and height so that the video has the
// picture's shape, and if both are open, the area of `defaults`. Only the picture's shape is read.
void follow_picture(Request& request, const Tensor& picture, const Request& defaults, const SizeRule& rule);

Fit fit_of(const Request& request);
// Leaves --fit set only if there is a picture or a clip to fit.
void resolve_fit(Request& request);

// Says what `fit` does to the picture, if its shape is so far from the video's that a user would see that.
void note_fit(const Tensor& picture, const Request& request, Fit fit, const std::string& path, const NoteSink& note);

// At the video's size, as --fit says, and with that note.
Tensor fitted(const Tensor& picture, const Request& request, const std::string& path, const NoteSink& note,
              Filter filter = Filter::lanczos);

}  // namespace mutoscope
