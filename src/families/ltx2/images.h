#pragma once

#include "families/ltx2/settings.h"

namespace mutoscope::ltx2 {

// Images holds the images of -i and --end-img, if they are given, as f32 [height, width, 3] in -1..1.
struct Images {
  static Images read(const Request& request, MediaReader& media);

  Tensor first;
  Tensor last;
};

// Compresses the images as the model's training frames were, and gives each stage the ones it encodes, at its own size.
void give_to_stages(const Images& images, Settings& settings, const std::stop_token& stop, const NoteSink& note);

}  // namespace mutoscope::ltx2
