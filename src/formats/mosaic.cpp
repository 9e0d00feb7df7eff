#include "formats/mosaic.h"

#include <filesystem>

#include "core/text.h"
#include "mutoscope/error.h"

namespace mutoscope {
namespace {

std::string neighbour_of(const std::string& output) {
  std::error_code error;
  return output.empty() ? std::string(std::filesystem::temp_directory_path(error) / "tiles") : output;
}

}  // namespace

Mosaic::Mosaic(const std::string& output, Shape clip)
    : clip_(std::move(clip)),
      staging_(neighbour_of(output)),
      file_(staging_.folder() + "/tiles", std::ios::in | std::ios::out | std::ios::trunc | std::ios::binary) {
  check();
}

void Mosaic::place(const Tensor& patch, int64_t frame, int64_t row, int64_t column) {
  for (int64_t i = 0; i < patch.size(0); ++i) {
    file_.seekp(offset_of(frame, row + i, column));
    file_.write(reinterpret_cast<const char*>(patch[i].data()), patch[i].bytes());
  }
  file_.flush();
  check();
}

Tensor Mosaic::frame(int64_t index) {
  Tensor whole = Tensor::empty({clip_[1], clip_[2], clip_[3]});
  file_.clear();  // what was placed before a failure is still there
  file_.seekg(offset_of(index, 0, 0));
  file_.read(reinterpret_cast<char*>(whole.data()), whole.bytes());
  check();
  return whole;
}

int64_t Mosaic::offset_of(int64_t frame, int64_t row, int64_t column) const {
  return ((frame * clip_[1] + row) * clip_[2] + column) * clip_[3] * size_of(DType::f32);
}

void Mosaic::check() const {
  if (file_) return;
  throw RunError(concat(std::filesystem::path(staging_.folder()).parent_path().string(), ": can't hold the ",
                        format_bytes(static_cast<double>(offset_of(clip_[0], 0, 0))),
                        " that must wait there: ", system_message(errno), ". Choose an output with more room"));
}

}  // namespace mutoscope
