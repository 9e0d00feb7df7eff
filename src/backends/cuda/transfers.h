#pragma once

#include <array>

#include "backends/cuda/kernels.h"

namespace mutoscope::cuda {

// Moves tensors through pinned buffers, in pieces: the host fills one while the GPU reads another.
class Transfers {
 public:
  Transfers(Device& device, const Kernels& kernels, int64_t buffer_bytes);

  // The copy runs on a stream of its own, beside the operations already queued. Later ones wait for it.
  Tensor upload(const Tensor& host, DType dtype);
  Tensor upload_integers(std::span<const int32_t> values);
  Tensor download(const Tensor& x, DType dtype);

 private:
  struct Buffer {
    ~Buffer();

    std::shared_ptr<std::byte> memory;
    Event idle;
  };

  // Waits until the GPU has done with it.
  Buffer& next_buffer();
  void send(const Tensor& host, const Tensor& y);
  void stage(const Tensor& host, const Tensor& pinned) const;

  Device& device_;
  const Kernels& kernels_;
  int64_t buffer_bytes_;
  int threads_;
  std::array<Buffer, 4> buffers_;
  size_t next_ = 0;
  Event uploaded_;
};

}  // namespace mutoscope::cuda
