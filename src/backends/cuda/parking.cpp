#include "backends/cuda/parking.h"

#include "mutoscope/error.h"
#include "platform/pages.h"

namespace mutoscope::cuda {
namespace {

// Tensors lie one after another, each aligned as a new one would be.
int64_t room_for(const Tensor& x) { return round_up(std::max<int64_t>(x.bytes(), 1), 256); }

// Huge pages are pinned several times as fast as the driver's own memory is allocated. The result is null on a failure.
std::shared_ptr<std::byte> pinned_pages(int64_t bytes) {
  std::byte* pages = map_pages(bytes);
  if (pages == nullptr) return nullptr;
  if (cudaHostRegister(pages, bytes, cudaHostRegisterDefault) != cudaSuccess) {
    unmap_pages(pages, bytes);
    return nullptr;
  }
  return {pages, [bytes](std::byte* start) {
            cudaHostUnregister(start);
            unmap_pages(start, bytes);
          }};
}

class PinnedTensors final : public Parked {
 public:
  PinnedTensors(Device& device, std::shared_ptr<std::byte> memory, int64_t bytes)
      : device_(device.shared_from_this()), memory_(std::move(memory)), bytes_(bytes) {}

  ~PinnedTensors() override {
    try {
      device_->select();
      copied_.wait();
    } catch (const RunError&) {
      return;  // A GPU that has failed copies nothing more.
    }
  }

  void fill(std::span<const Tensor> tensors) {
    for (std::byte* next = memory_.get(); const Tensor& x : tensors) {
      outlines_.push_back(Tensor::placeholder(x.shape(), x.dtype()));
      check(cudaMemcpyAsync(next, x.data(), x.bytes(), cudaMemcpyDeviceToHost, device_->compute().get()),
            "downloading");
      copied_.record(device_->compute());
      next += room_for(x);
    }
  }

  // The memory is taken in the order of the operations. So a host that runs ahead takes no more than was planned.
  void prefetch() override {
    if (arriving_) return;
    arriving_ = device_->allocate({bytes_}, DType::u8);
    copied_.record(device_->compute());
    copied_.precede(device_->prefetches());
    check(cudaMemcpyAsync(arriving_.data(), memory_.get(), bytes_, cudaMemcpyHostToDevice, device_->prefetches().get()),
          "uploading");
    copied_.record(device_->prefetches());
  }

  std::vector<Tensor> fetch() override {
    prefetch();
    copied_.precede(device_->compute());
    const auto all = std::make_shared<Tensor>(std::exchange(arriving_, {}));
    std::vector<Tensor> tensors;
    for (std::byte* next = all->data(); const Tensor& outline : outlines_) {
      tensors.emplace_back(std::shared_ptr<std::byte>(all, next), outline.shape(), outline.dtype(), Place::device);
      next += room_for(outline);
    }
    return tensors;
  }

 private:
  std::shared_ptr<Device> device_;
  std::shared_ptr<std::byte> memory_;
  int64_t bytes_;
  std::vector<Tensor> outlines_;
  Tensor arriving_;
  Event copied_;
};

}  // namespace

std::unique_ptr<Parked> park(Device& device, std::span<const Tensor> tensors) {
  int64_t bytes = 0;
  for (const Tensor& x : tensors) bytes += room_for(x);
  device.select();
  std::shared_ptr<std::byte> memory = pinned_pages(bytes);
  if (!memory) return nullptr;
  auto parked = std::make_unique<PinnedTensors>(device, std::move(memory), bytes);
  parked->fill(tensors);
  return parked;
}

}  // namespace mutoscope::cuda
