#pragma once

#include "engine/media.h"
#include "engine/resolving.h"
#include "formats/resize.h"

// All families share this handling of a start or end image. Images are f32 [height, width, 3] in -1..1.
namespace mutoscope {

// An unset width or height is chosen to give the video the image's aspect ratio. If both are unset, the video has the
// area of `defaults`. Only the image's shape is read. Call this before `resolve_size`.
void follow_image(Request& request, const Tensor& image, const Request& defaults, const SizeRule& rule);

Fit fit_of(const Request& request);
// The request keeps --fit only if there is an image or a clip to fit.
void resolve_fit(Request& request);

// A note says what `fit` does to the image, if its aspect ratio differs visibly from the video's.
void note_fit(const Tensor& image, const Request& request, Fit fit, const std::string& path, const NoteSink& note);

// A note names the frame that is taken from each clip that was given in place of an image.
void note_frames_taken(const Request& request, const MediaReader& media, const NoteSink& note);

// The image is resized to the video's size as --fit says, with the note from `note_fit`.
Tensor fitted(const Tensor& image, const Request& request, const std::string& path, const NoteSink& note,
              Filter filter = Filter::lanczos);

}  // namespace mutoscope
