#include "batch/grid_cells.h"

#include <algorithm>

#include "core/stop.h"
#include "formats/clip.h"
#include "formats/frame_names.h"
#include "formats/frames.h"
#include "output/output.h"
#include "output/saved_video.h"

namespace mutoscope {

GridCells::GridCells(const std::string& grid, int64_t width, int64_t height)
    : grid_(grid),
      width_(width),
      height_(height),
      staging_(grid),
      file_(staging_.folder() + "/cells", std::ios::binary | std::ios::in | std::ios::out | std::ios::trunc) {}

void GridCells::add(int64_t cell, const Report& take, bool only_the_middle, const std::stop_token& stop) {
  const std::string& path = take.settings.output;
  const bool is_numbered = destination_of(path, 0) != path;
  std::unique_ptr<Clip> clip;
  if (!is_numbered) clip = holds_tensors(path) ? frames_saved_in(path) : Clip::open(path, std::nullopt, {stop});
  const int64_t length = clip ? clip->frames() : take.frames;
  const Span kept = only_the_middle ? Span{length / 2, 1} : Span{0, length};
  for (int64_t index = kept.start; index < kept.stop(); ++index) {
    throw_if_stopped(stop);
    const Tensor frame = clip ? clip->frame(index) : read_image(destination_of(path, index), {stop});
    const Tensor levels = levels_of_values(resized(frame, width_, height_, Filter::bicubic, Fit::pad));
    if (!(file_ << bytes_of(levels) << std::flush)) fail_to_write(grid_);
  }
  cells_[cell] = {frames_, kept.count, *take.settings.fps};
  frames_ += kept.count;
}

void GridCells::draw(int64_t cell, double seconds, const Tensor& canvas, int64_t left, int64_t top) {
  const auto& [first, frames, fps] = cells_.at(cell);
  const auto index = static_cast<int64_t>(std::min(seconds * fps, static_cast<double>(frames - 1)));
  std::string row(width_ * 3, '\0');
  file_.seekg((first + index) * height_ * std::ssize(row));
  for (int64_t y = 0; y < height_; ++y) {
    if (!file_.read(row.data(), std::ssize(row))) fail_to_write(grid_);
    std::ranges::transform(row, canvas.floats().begin() + ((top + y) * canvas.size(1) + left) * 3,
                           [](char level) { return static_cast<float>(static_cast<uint8_t>(level)) / 255; });
  }
}

}  // namespace mutoscope
