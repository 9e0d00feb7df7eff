#include "formats/disk_frame_buffer.h"

#include <cstdio>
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

DiskFrameBuffer::DiskFrameBuffer(const std::string& output, Shape clip)
    : clip_(std::move(clip)),
      staging_(neighbour_of(output)),
      file_(Descriptor::open(staging_.folder() + "/tiles", Descriptor::Mode::create, Descriptor::kPrivate)) {
  check(static_cast<bool>(file_));
  std::remove((staging_.folder() + "/tiles").c_str());  // so that it can't outlast the process
}

void DiskFrameBuffer::place(const Tensor& patch, int64_t frame, int64_t row, int64_t column) const {
  for (int64_t i = 0; i < patch.size(0); ++i)
    check(file_.write_at(offset_of(frame, row + i, column), bytes_of(patch[i])));
}

Tensor DiskFrameBuffer::frame(int64_t index) const {
  Tensor whole = Tensor::empty({clip_[1], clip_[2], clip_[3]});
  check(file_.read_at(offset_of(index, 0, 0), std::as_writable_bytes(whole.floats())));
  return whole;
}

int64_t DiskFrameBuffer::offset_of(int64_t frame, int64_t row, int64_t column) const {
  return ((frame * clip_[1] + row) * clip_[2] + column) * clip_[3] * size_of(DType::f32);
}

void DiskFrameBuffer::check(bool succeeded) const {
  if (succeeded) return;
  throw RunError(concat(std::filesystem::path(staging_.folder()).parent_path().string(), ": can't hold the ",
                        format_bytes(static_cast<double>(offset_of(clip_[0], 0, 0))),
                        " that must wait there: ", system_message(errno), ". Choose an output with more room"));
}

}  // namespace mutoscope
