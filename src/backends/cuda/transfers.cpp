#include "backends/cuda/transfers.h"

#include <algorithm>
#include <cstring>
#include <thread>

#include "mutoscope/error.h"
#include "platform/machine.h"

namespace mutoscope::cuda {

Transfers::Buffer::~Buffer() {
  try {
    idle.wait();
  } catch (const RunError&) {
    return;  // a GPU that has failed reads nothing more
  }
}

Transfers::Transfers(Device& device, const Kernels& kernels, int64_t buffer_bytes)
    : device_(device), kernels_(kernels), buffer_bytes_(buffer_bytes), threads_(usable_cores()) {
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

// The GPU converts far faster than the host does. It does so in the order of the operations, since a kernel among the
// copies would hold them up until the GPU had room for it.
Tensor Transfers::upload(const Tensor& host, DType dtype) {
  const DType sent_as = is_compute_type(host.dtype()) || dtype == DType::u8 ? host.dtype() : DType::f32;
  Tensor landed = device_.allocate(host.shape(), sent_as, device_.uploads(), device_.compute());
  const auto hand_over = [this] {
    uploaded_.record(device_.uploads());
    uploaded_.precede(device_.compute());
  };
  try {
    if (landed.count() > 0) send(host, landed);
  } catch (...) {
    hand_over();  // or it would be freed under the pieces on their way
    throw;
  }
  hand_over();
  if (sent_as == dtype) return landed;
  return kernels_.contiguous(landed.reshape({1, landed.count()}), dtype).reshape(host.shape());
}

Tensor Transfers::upload_integers(std::span<const int32_t> values) {
  const Tensor bytes = Tensor::empty({static_cast<int64_t>(values.size_bytes())}, DType::u8);
  std::ranges::copy(values, data_of<int32_t>(bytes));
  return upload(bytes, DType::u8);
}

// `y` is contiguous.
void Transfers::send(const Tensor& host, const Tensor& y) {
  // Short rows would each cost a call.
  if (host.is_contiguous() && host.rank() != 1) return send(host.reshape({host.count()}), y.reshape({y.count()}));
  if (y.bytes() > buffer_bytes_) {
    const int64_t rows = host.size(0);
    if (rows == 1) return send(host[0], y[0]);
    const int64_t step = std::max<int64_t>(buffer_bytes_ / (y.bytes() / rows), 1);
    for (int64_t row = 0; row < rows; row += step) {
      const int64_t end = std::min(row + step, rows);
      send(host.slice(0, row, end), y.slice(0, row, end));
    }
    return;
  }
  const Buffer& buffer = next_buffer();
  stage(host, {buffer.memory, host.shape(), y.dtype()});
  check(cudaMemcpyAsync(y.data(), buffer.memory.get(), y.bytes(), cudaMemcpyHostToDevice, device_.uploads().get()),
        "uploading");
  buffer.idle.record(device_.uploads());
}

// One thread reads a mapped file at a tenth of the bus's speed.
void Transfers::stage(const Tensor& host, const Tensor& pinned) const {
  constexpr int64_t kLeastBytesPerThread = int64_t{2} << 20;
  const int64_t rows = host.size(0);
  const int64_t parts =
      std::clamp<int64_t>(pinned.bytes() / kLeastBytesPerThread, 1, std::min<int64_t>(threads_, rows));
  const auto copy_part = [&](int64_t part) {
    const auto own = [&](const Tensor& x) { return x.slice(0, rows * part / parts, rows * (part + 1) / parts); };
    copy_elements(own(host), own(pinned));
  };
  std::vector<std::jthread> helpers;
  for (int64_t part = 1; part < parts; ++part) helpers.emplace_back(copy_part, part);
  copy_part(0);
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
