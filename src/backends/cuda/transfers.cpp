#include "backends/cuda/transfers.h"

#include <algorithm>
#include <cstring>

#include "mutoscope/error.h"

namespace mutoscope::cuda {

Transfers::Buffer::~Buffer() {
  try {
    idle.wait();
  } catch (const RunError&) {
    return;  // a GPU that has failed reads nothing more
  }
}

Transfers::Transfers(Device& device, const Kernels& kernels, int64_t buffer_bytes)
    : device_(device), kernels_(kernels), buffer_bytes_(buffer_bytes) {
  for (Buffer& buffer : buffers_) {
    void* memory = nullptr;
    check(cudaHostAlloc(&memory, buffer_bytes, cudaHostAllocDefault), "pinning the host's memory");
    buffer.memory = {static_cast<std::byte*>(memory), cudaFreeHost};
  }
}

Transfers::Buffer& Transfers::next_buffer() {
  Buffer& buffer = buffers_[next_++ % buffers_.size()];
  buffer.idle.wait();
  return buffer;
}

Tensor Transfers::upload(const Tensor& host, DType dtype) {
  Tensor y = device_.allocate(host.shape(), dtype, device_.uploads(), device_.compute());
  const auto hand_over = [this] {
    uploaded_.record(device_.uploads());
    uploaded_.precede(device_.compute());
  };
  try {
    // The GPU converts far faster than the host does.
    if (y.count() > 0) send(host, is_compute_type(host.dtype()) || dtype == DType::u8 ? host.dtype() : DType::f32, y);
  } catch (...) {
    hand_over();  // or y would be freed under the pieces on their way
    throw;
  }
  hand_over();
  return y;
}

// `y` is contiguous.
void Transfers::send(const Tensor& host, DType sent_as, const Tensor& y) {
  const int64_t bytes = host.count() * size_of(sent_as);
  if (bytes > buffer_bytes_) {
    const int64_t rows = host.size(0);
    if (rows == 1) return send(host[0], sent_as, y[0]);
    const int64_t step = std::max<int64_t>(buffer_bytes_ / (bytes / rows), 1);
    for (int64_t row = 0; row < rows; row += step) {
      const int64_t end = std::min(row + step, rows);
      send(host.slice(0, row, end), sent_as, y.slice(0, row, end));
    }
    return;
  }
  const Stream& stream = device_.uploads();
  const Buffer& buffer = next_buffer();
  const Tensor pinned(buffer.memory, host.shape(), sent_as);
  // Short rows would each cost a call.
  host.is_contiguous() ? copy_elements(host.reshape({host.count()}), pinned.reshape({host.count()}))
                       : copy_elements(host, pinned);
  const Tensor flat = y.reshape({y.count()});
  const Tensor landed = sent_as == y.dtype() ? flat : device_.allocate(flat.shape(), sent_as, stream, stream);
  check(cudaMemcpyAsync(landed.data(), pinned.data(), bytes, cudaMemcpyHostToDevice, stream.get()), "uploading");
  buffer.idle.record(stream);
  if (sent_as != y.dtype()) kernels_.copy(landed, flat, stream);
}

Tensor Transfers::download(const Tensor& x, DType dtype) {
  Tensor host = Tensor::empty(x.shape(), dtype);
  const bool ready = x.dtype() == dtype && x.is_contiguous() && x.place() == Place::device;
  const Tensor source = ready ? x : kernels_.contiguous(x, dtype);
  for (int64_t done = 0; done < host.bytes(); done += buffer_bytes_) {
    const int64_t bytes = std::min(buffer_bytes_, host.bytes() - done);
    const Buffer& buffer = next_buffer();
    check(cudaMemcpyAsync(buffer.memory.get(), source.data() + done, bytes, cudaMemcpyDeviceToHost,
                          device_.compute().get()),
          "downloading");
    buffer.idle.record(device_.compute());
    buffer.idle.wait();
    std::memcpy(host.data() + done, buffer.memory.get(), bytes);
  }
  return host;
}

}  // namespace mutoscope::cuda
