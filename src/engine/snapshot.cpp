#include "engine/snapshot.h"

#include <cstring>

#include "core/text.h"
#include "formats/staging.h"

namespace mutoscope {
namespace {

[[noreturn]] void refuse_value(const Snapshot& snapshot, const std::string& name) {
  throw InputError(concat(snapshot.source, ": is damaged: its ", quote(name),
                          " is missing or doesn't fit the job. Delete it, and run the job again"));
}

const Tensor& value_in(const Snapshot& snapshot, const std::string& name, DType dtype) {
  const auto found = snapshot.tensors.find(name);
  if (found == snapshot.tensors.end() || found->second.dtype() != dtype) refuse_value(snapshot, name);
  return found->second;
}

Tensor tensor_with(const void* bytes, int64_t count, DType dtype) {
  Tensor tensor = Tensor::empty({count}, dtype);
  std::memcpy(tensor.data(), bytes, tensor.bytes());
  return tensor;
}

}  // namespace

void Snapshot::set_number(const std::string& name, double value) { tensors[name] = tensor_with(&value, 1, DType::f64); }

void Snapshot::set_noise(const std::string& name, const Noise& noise) {
  const std::string text = noise.state();
  tensors[name] = tensor_with(text.data(), std::ssize(text), DType::u8);
}

void Snapshot::set_reuse(const std::string& name, const Reuse& reuse) {
  if (!reuse.previous_input()) return;
  tensors[name + ".input"] = reuse.previous_input();
  set_number(name + ".change", reuse.change());
}

const Tensor& Snapshot::tensor(const std::string& name, const Shape& shape) const {
  const Tensor& found = value_in(*this, name, DType::f32);
  if (found.shape() != shape) refuse_value(*this, name);
  return found;
}

double Snapshot::number(const std::string& name) const {
  const Tensor& found = value_in(*this, name, DType::f64);
  if (found.count() != 1) refuse_value(*this, name);
  double value = 0;
  std::memcpy(&value, found.data(), sizeof value);
  return value;
}

Noise Snapshot::noise(const std::string& name) const {
  const std::optional<Noise> found = Noise::with_state(std::string(bytes_of(value_in(*this, name, DType::u8))));
  if (!found) refuse_value(*this, name);
  return *found;
}

void Snapshot::restore_reuse(const std::string& name, Reuse& reuse) const {
  if (tensors.contains(name + ".input"))
    reuse.restore(value_in(*this, name + ".input", DType::f32), number(name + ".change"));
}

}  // namespace mutoscope
