#include "backends/cuda/dnn_graph.h"

#include <algorithm>
#include <array>

#include "core/text.h"

namespace mutoscope::cuda {
namespace {

void require(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 256> reason{};
  cudnnGetLastErrorString(reason.data(), reason.size());
  throw Refusal(concat(cudnnGetErrorString(status), " ", quote(reason.data())));
}

cudnnDataType_t type_of(DType dtype) {
  if (dtype == DType::f32) return CUDNN_DATA_FLOAT;
  return dtype == DType::f16 ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16;
}

Descriptor unfinished_operand(int64_t number, DType dtype, const Shape& sizes, const Shape& strides) {
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, number)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, type_of(dtype))
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, sizes)
      .set(CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, strides)
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, kDnnAlignment);
}

// cuDNN names its axes in a fixed order, and learns the layout from the strides, even those of axes of size 1.
Descriptor operand(int64_t number, const Tensor& x, const std::array<int, 4>& order) {
  const Tensor whole = x.rank() == 4 ? x : x.unsqueeze(0);
  Shape own_strides(4);
  for (int64_t axis = 3, span = 1; axis >= 0; --axis) {
    own_strides[axis] = whole.size(axis) == 1 ? span : whole.stride(axis);
    span = std::max(span, own_strides[axis] * whole.size(axis));
  }
  Shape sizes;
  Shape strides;
  for (const int axis : order) {
    sizes.push_back(whole.size(axis));
    strides.push_back(own_strides[axis]);
  }
  return unfinished_operand(number, x.dtype(), sizes, strides).finalize();
}

bool keeps_precision(const Descriptor& configuration, DType dtype) {
  std::array<cudnnBackendNumericalNote_t, CUDNN_NUMERICAL_NOTE_TYPE_COUNT> notes{};
  const int64_t count =
      configuration.read_parts(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1)
          .at(0)
          .read(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, notes.size(), notes.data());
  return std::all_of(notes.begin(), notes.begin() + count, [dtype](cudnnBackendNumericalNote_t note) {
    // Tensor cores cut f32 down to TF32.
    return note == CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP ||
           (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && dtype != DType::f32);
  });
}

}  // namespace

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) {
  require(cudnnBackendCreateDescriptor(type, &state_->handle));
}

Descriptor& Descriptor::set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t count,
                            const void* values) {
  require(cudnnBackendSetAttribute(get(), name, type, count, values));
  return *this;
}

Descriptor& Descriptor::set(cudnnBackendAttributeName_t name, const Descriptor& part) {
  state_->parts.push_back(part);
  return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, part.get());
}

Descriptor& Descriptor::finalize() {
  require(cudnnBackendFinalize(get()));
  return *this;
}

int64_t Descriptor::read(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t most,
                         void* values) const {
  int64_t count = 0;
  require(cudnnBackendGetAttribute(get(), name, type, most, &count, values));
  return std::min(count, most);
}

std::vector<Descriptor> Descriptor::read_parts(cudnnBackendAttributeName_t name, cudnnBackendDescriptorType_t type,
                                               int64_t most) const {
  std::vector<Descriptor> parts;
  std::vector<cudnnBackendDescriptor_t> handles;
  while (std::ssize(parts) < most) {
    handles.push_back(parts.emplace_back(type).get());
    parts.back().state_->parts.push_back(*this);
  }
  parts.erase(parts.begin() + read(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, most, static_cast<void*>(handles.data())),
              parts.end());
  return parts;
}

Descriptor attention_operation(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& y) {
  constexpr std::array kOrder{0, 2, 1, 3};  // batch, heads, tokens, dim
  const Descriptor scale = unfinished_operand(4, DType::f32, {1, 1, 1, 1}, {1, 1, 1, 1})
                               .set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, true)
                               .finalize();
  return Descriptor(CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC, operand(0, q, kOrder))
      .set(CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC, operand(1, k, kOrder))
      .set(CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC, operand(2, v, kOrder))
      .set(CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC, operand(3, y, kOrder))
      .set(CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC, scale)
      .finalize();
}

Descriptor convolution_operation(const Tensor& x, const Tensor& filter, const Tensor& y) {
  constexpr std::array kOrder{0, 3, 1, 2};  // batch or outputs, channels, rows, columns
  const Descriptor convolution =
      Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
          .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
          .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
          .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, int64_t{2})
          .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, Shape{0, 0})
          .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, Shape{0, 0})
          .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, Shape{1, 1})
          .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, Shape{1, 1})
          .finalize();
  return Descriptor(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, operand(0, x, kOrder))
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, operand(1, filter, kOrder))
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, operand(2, y, kOrder))
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, convolution)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_FLOAT, 1.0F)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_FLOAT, 0.0F)
      .finalize();
}

std::vector<Descriptor> engines_for(const Descriptor& operation, DType dtype, const Descriptor& device) {
  const Descriptor graph =
      Descriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR).set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation).finalize();
  const Descriptor heuristic = Descriptor(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
                                   .set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
                                   .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, CUDNN_HEUR_MODE_A)
                                   .set(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, device)
                                   .finalize();
  constexpr int64_t kMostEngines = 64;
  std::vector<Descriptor> engines =
      heuristic.read_parts(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, kMostEngines);
  std::erase_if(engines, [dtype](const Descriptor& engine) { return !keeps_precision(engine, dtype); });
  return engines;
}

}  // namespace mutoscope::cuda
