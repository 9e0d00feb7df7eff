#pragma once

#include <fstream>
#include <map>
#include <string>

#include "formats/staging.h"
#include "mutoscope/pipeline.h"

namespace mutoscope {

// GridCells holds the takes' frames at the size of a grid's cell, in a temporary file. So one decoder runs at a time,
// and the memory grows with neither the takes nor their length.
class GridCells {
 public:
  // The file lies beside `grid`.
  GridCells(const std::string& grid, int64_t width, int64_t height);

  // The frames are read from the take's output. One of another shape lies between black bars.
  void add(int64_t cell, const Report& take, bool only_the_middle, const std::stop_token& stop);
  // `canvas` is f32 [height, width, 3] in 0..1. A take that has ended shows its last frame.
  void draw(int64_t cell, double seconds, const Tensor& canvas, int64_t left, int64_t top);

 private:
  struct Stored {
    int64_t first;  // This many frames come before the take's in the file.
    int64_t frames;
    double fps;
  };

  std::string grid_;
  int64_t width_;
  int64_t height_;
  Staging staging_;
  std::fstream file_;
  int64_t frames_ = 0;
  std::map<int64_t, Stored> cells_;
};

}  // namespace mutoscope
