#include "backends/cuda/dnn.h"

#include <algorithm>
#include <numeric>

#include "core/text.h"
#include "mutoscope/error.h"

namespace mutoscope::cuda {
namespace {

constexpr size_t kMostPlans = 512;

void check(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS) throw RunError(concat("cuDNN failed: ", cudnnGetErrorString(status)));
}

std::string key_of(const char* name, const std::vector<Tensor>& operands) {
  std::string key = concat(name, " ", name_of(operands[0].dtype()));
  for (const Tensor& operand : operands) {
    for (int axis = 0; axis < operand.rank(); ++axis) key += concat(" ", operand.size(axis), ":", operand.stride(axis));
  }
  return key;
}

}  // namespace

// A plan owns its compiled kernel, which queued work may still need.
Dnn::~Dnn() {
  cudaStreamSynchronize(device_.compute().get());
  plans_.clear();
  if (handle_ != nullptr) cudnnDestroy(handle_);
}

bool Dnn::can_take(const Tensor& x) const {
  const int64_t unit = kDnnAlignment / size_of(x.dtype());
  bool aligned = reinterpret_cast<uintptr_t>(x.data()) % kDnnAlignment == 0 && x.size(-1) % unit == 0;
  int64_t span = x.size(-1);
  for (int axis = 0; axis + 1 < x.rank(); ++axis) {
    aligned = aligned && (x.size(axis) == 1 || (x.stride(axis) > 0 && x.stride(axis) % unit == 0));
    span += (x.size(axis) - 1) * x.stride(axis);
  }
  return x.place() == Place::device && aligned && span <= limits_.elements;
}

bool Dnn::attention(const Tensor& q, const Tensor& k, const Tensor& v, float scale, const Tensor& y) {
  return run("attention", {q, k, v, y}, &scale, [&] { return attention_operation(q, k, v, y); });
}

bool Dnn::convolve(const Tensor& x, const Tensor& filter, const Tensor& y) {
  return run("convolution", {x, filter, y}, nullptr, [&] { return convolution_operation(x, filter, y); });
}

bool Dnn::run(const char* name, const std::vector<Tensor>& operands, float* scalar,
              const std::function<Descriptor()>& describe) {
  if (!std::ranges::all_of(operands, [this](const Tensor& operand) { return can_take(operand); })) return false;
  cudaStream_t stream = device_.compute().get();
  if (handle_ == nullptr) check(cudnnCreate(&handle_));
  check(cudnnSetStream(handle_, stream));
  if (plans_.size() >= kMostPlans) {
    device_.compute().finish();
    plans_.clear();
  }
  const auto [entry, is_new] = plans_.try_emplace(key_of(name, operands));
  std::optional<Plan>& plan = entry->second;
  try {
    if (is_new) plan = plan_for(describe(), operands[0].dtype());
    if (!plan) return false;

    std::vector<void*> addresses(operands.size());
    std::ranges::transform(operands, addresses.begin(), &Tensor::data);
    if (scalar != nullptr) addresses.push_back(scalar);
    std::vector<int64_t> numbers(addresses.size());
    std::iota(numbers.begin(), numbers.end(), 0);
    const Tensor workspace = device_.allocate({plan->workspace_bytes}, DType::u8);
    const Descriptor arguments =
        Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
            .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, numbers)
            .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, addresses)
            .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, static_cast<void*>(workspace.data()))
            .finalize();
    check(cudnnBackendExecute(handle_, plan->descriptor.get(), arguments.get()));
    return true;
  } catch (const Refusal& refusal) {
    paths_.report_refusal(concat("cuDNN ", cudnnGetVersion()), name, operands[0], refusal.what());
    return false;
  }
}

Dnn::Plan Dnn::plan_for(const Descriptor& operation, DType dtype) const {
  const Descriptor device = Descriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR)
                                .set(CUDNN_ATTR_DEVICEPROP_HANDLE, CUDNN_TYPE_HANDLE, handle_)
                                .finalize();
  std::string reason = "it has no engine for that";
  for (const Descriptor& engine : engines_for(operation, dtype, device)) {
    try {
      Plan plan{Descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
                    .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, engine)
                    .finalize()};
      plan.descriptor.read(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &plan.workspace_bytes);
      if (plan.workspace_bytes <= limits_.slice_bytes) return plan;
      reason = "it would need too much memory";
    } catch (const Refusal& refusal) {
      reason = refusal.what();
    }
  }
  throw Refusal(reason);
}

}  // namespace mutoscope::cuda
