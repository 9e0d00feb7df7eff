#include "backends/ggml/transfers.h"

namespace mutoscope::ggml {
namespace {

class HostCopies final : public Parked {
 public:
  HostCopies(Queue& queue, std::span<const Tensor> tensors) : queue_(queue) {
    for (const Tensor& x : tensors) queue.read(x, copies_.emplace_back(Tensor::empty(x.shape(), x.dtype())));
  }

  void prefetch() override {}

  std::vector<Tensor> fetch() override {
    std::vector<Tensor> tensors;
    for (const Tensor& copy : copies_)
      queue_.write(copy, tensors.emplace_back(queue_.allocate(copy.shape(), copy.dtype(), Memory::Use::tensor)));
    return tensors;
  }

 private:
  Queue& queue_;
  std::vector<Tensor> copies_;
};

}  // namespace

// The device converts and transposes far faster than the host does.
Tensor upload(const Math& m, const Tensor& host, DType dtype) {
  Tensor y = m.queue().allocate(host.shape(), dtype, Memory::Use::tensor);
  const DType exact = is_compute_type(host.dtype()) ? host.dtype() : DType::f32;
  const DType sent = is_compute_type(dtype) ? exact : dtype;
  const bool transposed = is_compute_type(dtype) && host.rank() == 2 && host.stride(0) == 1 && host.stride(1) > 1;
  const auto in_order = [transposed](const Tensor& x) { return transposed ? x.permute({1, 0}) : x; };
  for_each_slice({in_order(host), in_order(y)}, 0, m.limits().slice, [&](const Tensors& own) {
    const Tensor ready = own[0].dtype() == sent && own[0].is_contiguous() ? own[0] : convert(own[0], sent);
    if (sent == dtype && own[1].is_contiguous()) return m.queue().write(ready, own[1]);
    const Tensor staged = m.empty(ready.shape(), sent);
    m.queue().write(ready, staged);
    m.copy_with_nans(staged, own[1]);
  });
  return y;
}

Tensor download(const Math& m, const Tensor& x, DType dtype) {
  Tensor host = Tensor::empty(x.shape(), dtype);
  for_each_slice({x, host}, 0, m.limits().slice, [&](const Tensors& own) {
    if (x.dtype() == dtype && own[0].is_contiguous()) return m.queue().read(own[0], own[1]);
    const Tensor staged = m.empty(own[0].shape(), dtype);
    m.copy_with_nans(own[0], staged);
    m.queue().read(staged, own[1]);
  });
  return host;
}

std::unique_ptr<Parked> park(Queue& queue, std::span<const Tensor> tensors) {
  return std::make_unique<HostCopies>(queue, tensors);
}

}  // namespace mutoscope::ggml
