#include "backends/ggml/queue.h"

#include <algorithm>
#include <tuple>

#include "core/stop.h"
#include "core/text.h"
#include "mutoscope/error.h"
#include "platform/machine.h"

namespace mutoscope::ggml {
namespace {

constexpr int kMostOperations = 256;  // in a batch
constexpr size_t kMostTensors = size_t{4} * kMostOperations;
// A GPU moves a byte in about the time of this many FLOPs.
constexpr double kFlopsPerByte = 64;

ggml_type type_of(DType dtype) {
  switch (dtype) {
    case DType::f32: return GGML_TYPE_F32;
    case DType::f16: return GGML_TYPE_F16;
    case DType::bf16: return GGML_TYPE_BF16;
    case DType::i32: return GGML_TYPE_I32;
    case DType::u8: return GGML_TYPE_I8;
    case DType::q4_0: return GGML_TYPE_Q4_0;
    case DType::q4_1: return GGML_TYPE_Q4_1;
    case DType::q5_0: return GGML_TYPE_Q5_0;
    case DType::q5_1: return GGML_TYPE_Q5_1;
    case DType::q8_0: return GGML_TYPE_Q8_0;
    case DType::q2_k: return GGML_TYPE_Q2_K;
    case DType::q3_k: return GGML_TYPE_Q3_K;
    case DType::q4_k: return GGML_TYPE_Q4_K;
    case DType::q5_k: return GGML_TYPE_Q5_K;
    case DType::q6_k: return GGML_TYPE_Q6_K;
    case DType::iq4_nl: return GGML_TYPE_IQ4_NL;
    case DType::iq4_xs: return GGML_TYPE_IQ4_XS;
    default: throw std::logic_error(concat("ggml has no type for ", name_of(dtype)));
  }
}

}  // namespace

Queue::Queue(ggml_backend_dev_t device, const Limits& limits, int threads)
    : limits_(limits), device_(device), backend_(ggml_backend_dev_init(device, nullptr)) {
  if (!backend_) throw InputError(concat("ggml can't start the ", ggml_backend_dev_description(device)));
  memory_ = std::make_shared<Memory>(ggml_backend_dev_buffer_type(device), limits_);
  if (void* set = ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(device), "ggml_backend_set_n_threads"))
    reinterpret_cast<ggml_backend_set_n_threads_t>(set)(backend_.get(), threads);
  const size_t room = kMostTensors * ggml_tensor_overhead() + ggml_graph_overhead_custom(kMostTensors, false);
  context_.reset(ggml_init({.mem_size = room, .mem_buffer = nullptr, .no_alloc = true}));
  start_batch();
}

void Queue::start_batch() {
  ggml_reset(context_.get());
  batch_ = ggml_new_graph_custom(context_.get(), kMostTensors, false);
  batch_cost_ = 0;
  shares_.clear();
}

Tensor Queue::allocate(Shape shape, DType dtype, Memory::Use use) {
  const int64_t bytes = element_count(shape) * size_of(dtype);
  std::shared_ptr<std::byte> block = memory_->take(bytes, use);
  if (!block) {
    finish();
    memory_->grow(bytes, use);
    block = memory_->take(bytes, use);
  }
  return {std::move(block), std::move(shape), dtype, Place::device};
}

void Queue::trim() {
  if (fault_.empty()) finish();
  memory_->trim();
}

int64_t Queue::reach_of(const Tensor& x) const {
  return std::min(limits_.binding_bytes, memory_->locate(x.data()).room) / size_of(x.dtype());
}

bool Queue::can_bind(const Tensor& x) const {
  int64_t last = 0;
  for (int axis = 0; axis < x.rank(); ++axis) last += (x.size(axis) - 1) * x.stride(axis);
  return last < reach_of(x);
}

// ggml lists axes from the innermost, and takes an axis of size 1 for contiguous only if its stride is.
void Queue::bind(ggml_tensor* tensor, const Tensor& x) const {
  if (x.rank() > GGML_MAX_DIMS || !can_bind(x))
    throw RunError(concat("a tensor of ", to_string(x.shape()), " is too large for one operation of this GPU"));
  const Memory::Location location = memory_->locate(x.data());
  tensor->buffer = location.buffer;
  tensor->data = location.data;
  tensor->view_src = nullptr;
  tensor->view_offs = 0;
  if (ggml_is_quantized(tensor->type)) return;
  for (int i = 0; i < GGML_MAX_DIMS; ++i) {
    const size_t next = i == 0 ? size_of(x.dtype()) : tensor->nb[i - 1] * tensor->ne[i - 1];
    tensor->nb[i] = i < x.rank() && x.size(-1 - i) > 1 ? x.stride(-1 - i) * size_of(x.dtype()) : next;
  }
}

ggml_tensor* Queue::view(const Tensor& x) {
  Shape sizes(x.shape().rbegin(), x.shape().rend());
  sizes.resize(GGML_MAX_DIMS, 1);
  ggml_tensor* tensor = ggml_new_tensor(context_.get(), type_of(x.dtype()), GGML_MAX_DIMS, sizes.data());
  bind(tensor, x);
  return tensor;
}

ggml_tensor* Queue::view(const Tensor& bytes, DType blocks) {
  const int64_t width = bytes.size(1) / size_of(blocks) * block_length_of(blocks);
  ggml_tensor* tensor = ggml_new_tensor_2d(context_.get(), type_of(blocks), width, bytes.size(0));
  bind(tensor, bytes);
  return tensor;
}

void Queue::run(const Tensor& y, const Operation& operation, double flops) {
  if (y.count() == 0) return;
  ggml_tensor* node = nullptr;
  try {
    node = operation(context_.get());
    bind(node, y);
    // ggml would abort on an operation that the device lacks.
    if (!ggml_backend_dev_supports_op(device_, node))
      throw RunError(concat("the ", ggml_backend_dev_description(device_), " can't run ggml's ", ggml_op_desc(node)));
  } catch (...) {
    finish();  // This frees the room that the operation's tensors took.
    throw;
  }
  ggml_build_forward_expand(batch_, node);
  const double cost = flops + 2 * kFlopsPerByte * static_cast<double>(y.bytes());
  batch_cost_ += cost;
  for (double* clock : clocks_) shares_[clock] += cost;
  if (ggml_graph_n_nodes(batch_) == kMostOperations || batch_cost_ >= static_cast<double>(limits_.batch_flops))
    finish();
}

// A batch that fails may have been making a weight, and leaves ggml half way through it. So nothing runs after one,
// and ggml's state is never touched again, not even to free it.
void Queue::call_device(const std::function<void()>& call) {
  try {
    if (fault_.empty()) return call();
  } catch (const std::exception& error) {
    fault_ = error.what();
    std::ignore = backend_.release();
  }
  start_batch();
  throw RunError(concat("the GPU failed (", fault_, "), and can't be used until the program starts again. If it ran ",
                        "out of memory, give a lower --max-memory"));
}

void Queue::finish() {
  const Stopwatch stopwatch;
  call_device([this] {
    if (ggml_graph_n_nodes(batch_) == 0) return;
    const ggml_status status = ggml_backend_graph_compute(backend_.get(), batch_);
    if (status != GGML_STATUS_SUCCESS) throw RunError(ggml_status_to_string(status));
  });
  const double seconds = stopwatch.seconds();
  seconds_in_batches_ += seconds;
  for (const auto& [clock, cost] : shares_) *clock += seconds * cost / batch_cost_;
  start_batch();
}

void Queue::transfer(const Tensor& x, const Transfer& move) {
  // ggml stages a transfer in a buffer of the same size, which it keeps.
  constexpr int64_t kMostBytes = int64_t{16} << 20;
  for (int64_t offset = 0; offset < x.bytes();) {
    finish();
    const Tensor rest({x.memory(), x.data() + offset}, {x.bytes() - offset}, DType::u8, Place::device);
    const int64_t bytes = std::min({rest.count(), reach_of(rest), kMostBytes});
    ggml_tensor* piece = view(rest.slice(0, 0, bytes));
    call_device([&] { move(piece, offset, bytes); });
    offset += bytes;
  }
  finish();
}

void Queue::write(const Tensor& host, const Tensor& y) {
  transfer(y, [&host](ggml_tensor* piece, int64_t offset, int64_t bytes) {
    ggml_backend_tensor_set(piece, host.data() + offset, 0, bytes);
  });
}

void Queue::read(const Tensor& x, const Tensor& host) {
  transfer(x, [&host](ggml_tensor* piece, int64_t offset, int64_t bytes) {
    ggml_backend_tensor_get(piece, host.data() + offset, 0, bytes);
  });
}

void Queue::time(const std::function<void()>& operation, double& seconds) {
  const Stopwatch stopwatch;
  const double before = seconds_in_batches_;
  clocks_.push_back(&seconds);
  try {
    operation();
  } catch (...) {
    clocks_.pop_back();
    shares_.erase(&seconds);
    throw;
  }
  clocks_.pop_back();
  if (batch_cost_ >= static_cast<double>(limits_.batch_flops) / 64) finish();
  seconds += stopwatch.seconds() - (seconds_in_batches_ - before);
}

void Queue::check_for_stop() const { throw_if_stopped(stop_); }

}  // namespace mutoscope::ggml
