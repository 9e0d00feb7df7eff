#pragma once

#include <cudnn_graph.h>

#include <memory>
#include <stdexcept>
#include <vector>

#include "core/tensor.h"

// Attention and convolution as cuDNN's graphs. Nothing here needs a GPU, so the tests put it to the real library.
namespace mutoscope::cuda {

// cuDNN would not take something. The message is its own.
class Refusal : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Copies share one of cuDNN's objects, which keeps alive those that it refers to. Each call may throw a Refusal.
class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type);

  cudnnBackendDescriptor_t get() const { return state_->handle; }

  template <typename Value>
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                  const std::vector<Value>& values) {
    return set(name, type, std::ssize(values), static_cast<const void*>(values.data()));
  }
  template <typename Value>
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, const Value& value) {
    return set(name, type, 1, static_cast<const void*>(&value));
  }
  Descriptor& set(cudnnBackendAttributeName_t name, const Descriptor& part);
  Descriptor& finalize();

  // Returns how many were read.
  int64_t read(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t most, void* values) const;
  std::vector<Descriptor> read_parts(cudnnBackendAttributeName_t name, cudnnBackendDescriptorType_t type,
                                     int64_t most) const;

 private:
  struct State {
    ~State() { cudnnBackendDestroyDescriptor(handle); }

    cudnnBackendDescriptor_t handle = nullptr;
    std::vector<Descriptor> parts;
  };

  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t count,
                  const void* values);

  std::shared_ptr<State> state_ = std::make_shared<State>();
};

// What every operand's address and strides must be a multiple of, in bytes. cuDNN takes that on trust.
constexpr int64_t kDnnAlignment = 16;

// Operands are numbered from 0 in the order of the arguments.
// All are [tokens, heads, dim]. Operand 4 is the scale: an f32 on the host.
Descriptor attention_operation(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& y);
// x [height, width, in], filter [out, rows, columns, in] and y [height', width', out], with no padding.
Descriptor convolution_operation(const Tensor& x, const Tensor& filter, const Tensor& y);

// The engines that run an operation on a device, best first, leaving out those that would lose precision in this type
// or give different bits from run to run.
std::vector<Descriptor> engines_for(const Descriptor& operation, DType dtype, const Descriptor& device);

}  // namespace mutoscope::cuda
