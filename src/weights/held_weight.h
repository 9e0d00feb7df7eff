#pragma once

#include "weights/quantized_matrix.h"

namespace mutoscope {

// A HeldWeight is a weight on the device, in one of three forms.
struct HeldWeight {
  explicit operator bool() const { return tensor || packed || quantized; }

  Tensor tensor;
  std::shared_ptr<const Packed> packed;
  std::optional<QuantizedMatrix> quantized;
};

// A ParkedWeight waits between its turns in the host's pinned memory, in the form that the device uses.
class ParkedWeight {
 public:
  // The result is empty if the back end can't pin the memory.
  static std::optional<ParkedWeight> of(Backend& backend, const HeldWeight& held);

  void prefetch() const { tensors_->prefetch(); }
  HeldWeight fetch() const;

 private:
  ParkedWeight(HeldWeight outline, std::unique_ptr<Parked> tensors)
      : outline_(std::move(outline)), tensors_(std::move(tensors)) {}

  HeldWeight outline_;  // Its tensors are placeholders.
  std::unique_ptr<Parked> tensors_;
};

}  // namespace mutoscope
