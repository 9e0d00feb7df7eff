#pragma once

#include "core/tensor.h"

namespace mutoscope {

enum class Filter : uint8_t { lanczos, bicubic, bilinear };

// How an image is put in a frame of another shape.
enum class Fit : uint8_t {
  crop,  // it covers the frame, and loses its ends
  pad,   // it lies whole between black bars
  stretch,
};

// Where an image goes along one side of a frame, in the frame's pixels.
struct Extent {
  int64_t scaled;   // the whole image's length
  int64_t visible;  // how much of that is in the frame
  int64_t cut;      // how much is lost at the start
  int64_t margin;   // how wide the first bar is
};

struct Placement {
  Extent x;
  Extent y;
};

Placement placement_of(int64_t own_width, int64_t own_height, int64_t width, int64_t height, Fit fit);

// Resizes an image such as read_image gives. The result is Pillow's for 8 bits, to the last one.
Tensor resized(const Tensor& image, int64_t width, int64_t height, Filter filter, Fit fit = Fit::stretch);

}  // namespace mutoscope
