#pragma once

#include <string>

#include "formats/staging.h"

namespace mutoscope {

// A clip that arrives in patches, in any order, and waits in a temporary file. Failures throw a RunError.
class DiskFrameBuffer {
 public:
  // `clip` is [frames, height, width, channels]. The file lies beside `output`, or in the temporary folder if that is
  // empty.
  DiskFrameBuffer(const std::string& output, Shape clip);

  // `patch` is contiguous f32 [rows, columns, channels] on the host.
  void place(const Tensor& patch, int64_t frame, int64_t row, int64_t column) const;
  Tensor frame(int64_t index) const;

 private:
  int64_t offset_of(int64_t frame, int64_t row, int64_t column) const;
  void check(bool succeeded) const;

  Shape clip_;
  Staging staging_;
  Descriptor file_;
};

}  // namespace mutoscope
