#include "weights/held_weight.h"

namespace mutoscope {
namespace {

using TensorChange = std::function<void(Tensor&)>;

// Only a back end that packs in these two forms parks anything.
std::shared_ptr<const Packed> changed(const Packed& packed, const TensorChange& change) {
  if (const auto* rounded = dynamic_cast<const EightBitMatrix*>(&packed)) {
    auto copy =
        std::make_shared<EightBitMatrix>(packed.shape, packed.dtype, rounded->format, rounded->values, rounded->scales);
    copy->stored = rounded->stored;
    change(copy->values);
    change(copy->scales);
    return copy;
  }
  auto copy =
      std::make_shared<PackedTensor>(packed.shape, packed.dtype, dynamic_cast<const PackedTensor&>(packed).values);
  change(copy->values);
  return copy;
}

// `change` gets each tensor that is present, always in the same order.
HeldWeight changed(HeldWeight held, const TensorChange& change) {
  const auto if_present = [&change](Tensor& x) {
    if (x) change(x);
  };
  if_present(held.tensor);
  if (held.packed) held.packed = changed(*held.packed, if_present);
  if (held.quantized) held.quantized->for_each_tensor(if_present);
  return held;
}

}  // namespace

std::optional<ParkedWeight> ParkedWeight::of(Backend& backend, const HeldWeight& held) {
  std::vector<Tensor> tensors;
  HeldWeight outline = changed(held, [&tensors](Tensor& x) {
    tensors.push_back(x);
    x = Tensor::placeholder(x.shape(), x.dtype());
  });
  std::unique_ptr<Parked> parked = backend.park(tensors);
  if (!parked) return {};
  return ParkedWeight(std::move(outline), std::move(parked));
}

HeldWeight ParkedWeight::fetch() const {
  const std::vector<Tensor> tensors = tensors_->fetch();
  auto next = tensors.begin();
  return changed(outline_, [&next](Tensor& x) { x = *next++; });
}

}  // namespace mutoscope
