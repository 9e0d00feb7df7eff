#include <cudnn_graph.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <numeric>
#include <vector>

#include "core/tensor.h"
#include "gpu.h"

struct cudnnContext {  // NOLINT(readability-identifier-naming)
  cudaStream_t stream = nullptr;
};

namespace {

using mutoscope::DType;
using mutoscope::Shape;
using simulated::require;

// Any descriptor: its attributes' values, each widened to 64 bits.
struct Node {
  const Node& part(cudnnBackendAttributeName_t name) const {
    return *std::bit_cast<const Node*>(values.at(name).at(0));
  }

  cudnnBackendDescriptorType_t type;
  std::map<cudnnBackendAttributeName_t, Shape> values;
  bool finalized = false;
};

size_t size_of(cudnnBackendAttributeType_t type) {
  if (type == CUDNN_TYPE_BOOLEAN) return 1;
  const bool wide = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_VOID_PTR || type == CUDNN_TYPE_HANDLE ||
                    type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
  return wide ? 8 : 4;
}

std::byte* address_of(const Node& tensor, const Node& arguments) {
  const Shape& numbers = arguments.values.at(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  const auto place = std::ranges::find(numbers, tensor.values.at(CUDNN_ATTR_TENSOR_UNIQUE_ID)[0]) - numbers.begin();
  return std::bit_cast<std::byte*>(arguments.values.at(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS).at(place));
}

struct Operand {
  Operand(const Node& tensor, const Node& arguments, int contiguous_axis)
      : data(address_of(tensor, arguments)),
        sizes(tensor.values.at(CUDNN_ATTR_TENSOR_DIMENSIONS)),
        strides(tensor.values.at(CUDNN_ATTR_TENSOR_STRIDES)),
        along(contiguous_axis) {
    const int64_t type = tensor.values.at(CUDNN_ATTR_TENSOR_DATA_TYPE)[0];
    if (type != CUDNN_DATA_FLOAT) dtype = type == CUDNN_DATA_HALF ? DType::f16 : DType::bf16;
    require(simulated::is_device_memory(data) && reinterpret_cast<uintptr_t>(data) % 16 == 0, "a misaligned operand");
    for (int axis = 0; axis < 4; ++axis) {
      require(axis == along ? strides[axis] == 1 : strides[axis] * size_of(dtype) % 16 == 0, "a misaligned stride");
    }
  }

  std::byte* at(const Shape& index) const {
    return data + std::inner_product(index.begin(), index.end(), strides.begin(), int64_t{0}) * size_of(dtype);
  }

  std::vector<float> read(const Shape& index) const {
    std::vector<float> line(sizes[along]);
    widen(at(index), dtype, 1, sizes[along], line.data());
    return line;
  }

  void write(const Shape& index, const std::vector<double>& sums) const {
    const std::vector<float> line(sums.begin(), sums.end());
    narrow(line.data(), sizes[along], at(index), dtype, 1);
  }

  std::byte* data;
  DType dtype = DType::f32;
  Shape sizes;
  Shape strides;
  int along;
};

double dot(const std::vector<float>& a, const std::vector<float>& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

// [batch, heads, tokens, dim]
void attend(const Operand& q, const Operand& k, const Operand& v, float scale, const Operand& y) {
  const double error = simulated::error_in("cudnn-attention");
  for (int64_t head = 0; head < q.sizes[1]; ++head) {
    std::vector<std::vector<float>> keys;
    std::vector<std::vector<float>> values;
    for (int64_t key = 0; key < k.sizes[2]; ++key) {
      keys.push_back(k.read({0, head, key, 0}));
      values.push_back(v.read({0, head, key, 0}));
    }
    for (int64_t token = 0; token < q.sizes[2]; ++token) {
      const std::vector<float> query = q.read({0, head, token, 0});
      std::vector<double> sums(query.size());
      double total = 0;
      for (size_t key = 0; key < keys.size(); ++key) {
        const double weight = std::exp(scale * dot(query, keys[key]));
        total += weight;
        for (size_t i = 0; i < sums.size(); ++i) sums[i] += weight * values[key][i];
      }
      for (double& sum : sums) sum *= error / total;
      y.write({0, head, token, 0}, sums);
    }
  }
}

// [batch or outputs, channels, rows, columns]
void convolve(const Operand& x, const Operand& filter, const Operand& y) {
  require(y.sizes == Shape{1, filter.sizes[0], x.sizes[2] - filter.sizes[2] + 1, x.sizes[3] - filter.sizes[3] + 1} &&
              x.sizes[1] == filter.sizes[1],
          "a convolution's sizes don't agree");
  const auto window = [&filter](const Operand& of, const Shape& corner) {
    std::vector<float> all;
    for (int64_t i = 0; i < filter.sizes[2] * filter.sizes[3]; ++i) {
      const std::vector<float> line =
          of.read({corner[0], 0, corner[1] + i / filter.sizes[3], corner[2] + i % filter.sizes[3]});
      all.insert(all.end(), line.begin(), line.end());
    }
    return all;
  };
  const double error = simulated::error_in("convolution");
  std::vector<std::vector<float>> weights;
  while (std::ssize(weights) < y.sizes[1]) weights.push_back(window(filter, {std::ssize(weights), 0, 0}));
  for (int64_t row = 0; row < y.sizes[2]; ++row) {
    for (int64_t column = 0; column < y.sizes[3]; ++column) {
      const std::vector<float> seen = window(x, {0, row, column});
      std::vector<double> sums(weights.size());
      for (size_t out = 0; out < sums.size(); ++out) sums[out] = error * dot(seen, weights[out]);
      y.write({0, 0, row, column}, sums);
    }
  }
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name): NVIDIA's names
size_t cudnnGetVersion() { return CUDNN_VERSION; }
const char* cudnnGetErrorString(cudnnStatus_t /*status*/) { return "a simulated error"; }
void cudnnGetLastErrorString(char* message, size_t /*size*/) { *message = 0; }

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  *handle = new cudnnContext;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  delete handle;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type, cudnnBackendDescriptor_t* descriptor) {
  *descriptor = new Node{type};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  delete static_cast<Node*>(descriptor);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count, const void* values) {
  Node& node = *static_cast<Node*>(descriptor);
  require(!node.finalized, "a finalized descriptor can't change");
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(&node.values[name].emplace_back(), static_cast<const std::byte*>(values) + i * size_of(type),
                size_of(type));
  }
  require(type != CUDNN_TYPE_BACKEND_DESCRIPTOR || node.part(name).finalized, "a part must be finalized");
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  Node& node = *static_cast<Node*>(descriptor);
  if (node.type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR && simulated::refuses("cudnn"))
    return CUDNN_STATUS_NOT_SUPPORTED;
  node.finalized = true;
  return CUDNN_STATUS_SUCCESS;
}

// There is one engine, with no notes. It and its configuration are the heuristic over again.
cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t /*most*/, int64_t* count,
                                       void* values) {
  *count = name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE ? 0 : 1;
  if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) **static_cast<Node**>(values) = *static_cast<Node*>(descriptor);
  if (name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE) *static_cast<int64_t*>(values) = 64;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan, cudnnBackendDescriptor_t pack) {
  const Node& arguments = *static_cast<Node*>(pack);
  const Node& operation = static_cast<Node*>(plan)
                              ->part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG)
                              .part(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH)
                              .part(CUDNN_ATTR_OPERATIONGRAPH_OPS);
  auto* workspace = std::bit_cast<std::byte*>(arguments.values.at(CUDNN_ATTR_VARIANT_PACK_WORKSPACE)[0]);
  simulated::enqueue(handle->stream, [workspace] { std::memset(workspace, 0, 64); });
  const bool attends = operation.type == CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR;
  const auto operand = [&](cudnnBackendAttributeName_t name) {
    return Operand(operation.part(name), arguments, attends ? 3 : 1);
  };
  simulated::log(attends ? "attention" : "convolution");
  if (attends) {
    const auto* scale =
        reinterpret_cast<float*>(address_of(operation.part(CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC), arguments));
    simulated::enqueue(handle->stream, std::bind_front(attend, operand(CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC),
                                                       operand(CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC),
                                                       operand(CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC), *scale,
                                                       operand(CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC)));
  } else {
    simulated::enqueue(handle->stream, std::bind_front(convolve, operand(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X),
                                                       operand(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W),
                                                       operand(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y)));
  }
  return CUDNN_STATUS_SUCCESS;
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
