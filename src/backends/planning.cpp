#include "backends/planning.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace mutoscope {
namespace {

Task::Form form_of(const EncodedPart& part, DType result) {
  return {result, part.dtype, part.rotation, part.group_scales ? part.group : 0, part.scale_type};
}

// Sizes within a factor of 2 share a task, so that there are few of them.
int64_t size_class(int64_t size) { return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(size))); }

}  // namespace

PlanningBackend::Loading::Loading(Backend& backend, DType stored_type) : planning_(of(backend)) {
  if (planning_ != nullptr) planning_->stored_type_ = stored_type;
}

PlanningBackend::Loading::~Loading() {
  if (planning_ != nullptr) planning_->stored_type_.reset();
}

DType PlanningBackend::source_type(const Tensor& host) const {
  if (stored_type_ && is_compute_type(*stored_type_)) return *stored_type_;
  return is_compute_type(host.dtype()) ? host.dtype() : DType::f32;
}

void PlanningBackend::count_rows(Task::Kind kind, const Tensor& x, const Tensor& y) {
  const int64_t width = y.rank() > 0 ? y.size(-1) : 1;
  if (y.count() == 0) return;
  tally().add(Task::of(kind, {size_class(y.count() / width), width}, {y.dtype(), x.dtype()}),
              static_cast<double>(y.count()));
}

void PlanningBackend::count_attention(const Tensor& q, const Tensor& k, const Softmax& softmax, double density) {
  const Task task = Task::of(Task::Kind::attention, {q.size(0), k.size(0), q.size(1), q.size(2)},
                             {.type = softmax.may_round ? DType::i8 : q.dtype(),
                              .source = q.dtype(),
                              .has_bias = static_cast<bool>(softmax.bias)});
  tally().add(task, task.units() * density);
}

int64_t PlanningBackend::take_peak_bytes() { return std::exchange(peak_, live_); }

Tensor PlanningBackend::allocate(Shape shape, DType dtype) {
  const int64_t bytes = element_count(shape) * size_of(dtype);
  live_ += bytes;
  peak_ = std::max(peak_, live_);
  return {{nullptr, [this, bytes](std::byte*) { live_ -= bytes; }}, std::move(shape), dtype};
}

Tensor PlanningBackend::upload(const Tensor& host, DType dtype) {
  constexpr int64_t kWidth = 1024;
  tally().add(Task::of(Task::Kind::upload, {size_class(host.count() / kWidth), kWidth},
                       {dtype, dtype == DType::u8 ? dtype : source_type(host)}),
              static_cast<double>(host.count()));
  return Backend::upload(host, dtype);
}

// Only a GPU takes this way in a plan, and it has nothing to do once the parts are summed.
std::unique_ptr<Packed> PlanningBackend::pack_patched(std::span<const PatchedRows> parts, DType dtype) {
  const Tensor sum = sum_patched(parts, dtype);
  return std::make_unique<PackedTensor>(sum.shape(), dtype, allocate(sum.shape(), dtype));
}

std::unique_ptr<Packed> PlanningBackend::pack_matrix(const Tensor& host, DType dtype) {
  tally().add(Task::of(Task::Kind::pack_matrix, {host.size(0), host.size(1)}, {dtype, source_type(host)}));
  return std::make_unique<PackedTensor>(host.shape(), dtype, allocate(host.shape(), dtype));
}

std::unique_ptr<Packed> PlanningBackend::adopt_matrix(const Tensor& matrix) {
  if (target_.place() == Place::host) return pack_matrix(matrix, matrix.dtype());
  return std::make_unique<PackedTensor>(matrix.shape(), matrix.dtype(), matrix);
}

std::unique_ptr<Packed> PlanningBackend::pack_eight_bit(const Tensor& matrix, DType format, DType dtype) {
  tally().add(Task::of(Task::Kind::pack_eight_bit, {matrix.size(0), matrix.size(1)}, {format, source_type(matrix)}));
  return std::make_unique<EightBitMatrix>(matrix.shape(), dtype, format,
                                          allocate({EightBitMatrix::bytes_for(matrix.shape())}, DType::u8));
}

std::unique_ptr<EightBitMatrix> PlanningBackend::pack_integers(std::span<const EncodedPart> parts, DType dtype) {
  const Shape shape = shape_of(parts);
  tally().add(Task::of(Task::Kind::pack_integers, {shape[0], shape[1]}, form_of(parts[0], dtype)));
  return std::make_unique<EightBitMatrix>(shape, dtype, DType::i8,
                                          allocate({EightBitMatrix::bytes_for(shape)}, DType::u8));
}

std::unique_ptr<Packed> PlanningBackend::pack_filter(const Tensor& host, DType dtype) {
  tally().add(Task::of(Task::Kind::pack_filter, {host.size(0), host.size(1), host.size(2), host.size(3), host.size(4)},
                       {dtype, source_type(host)}));
  return std::make_unique<PackedTensor>(host.shape(), dtype, allocate(host.shape(), target_.held_filter_type(dtype)));
}

void PlanningBackend::copy(const Tensor& x, const Tensor& y) {
  const bool gathers = y.rank() > 0 && (x.stride(-1) > 1 || y.stride(-1) > 1);
  count_rows(gathers ? Task::Kind::gather : Task::Kind::copy, x, y);
}

void PlanningBackend::dequantize(const EncodedPart& part, const Tensor& y) {
  tally().add(Task::of(Task::Kind::dequantize, {part.rows(), part.codes_in_a_row()}, form_of(part, y.dtype())));
}

void PlanningBackend::add(const Tensor& a, const Tensor& /*b*/, const Tensor& y) { count_rows(Task::Kind::copy, a, y); }

void PlanningBackend::resample(const Tensor& x, const Resampling& options, const Tensor& y) {
  tally().add(Task::of(Task::Kind::resample, {y.size(0), y.size(1), options.taps.size(1)}, {y.dtype(), x.dtype()}));
}

// A trial's weight stays in the cache, so reading the real one counts apart. A pass over memory also writes it.
void PlanningBackend::linear(const Tensor& x, const Packed& matrix, const Epilogue& /*epilogue*/, const Tensor& y) {
  Task::Form form{matrix.dtype, matrix.dtype};
  if (const auto* rounded = dynamic_cast<const EightBitMatrix*>(&matrix)) {
    form.type = rounded->format;
    form.rotation = rounded->stored ? rounded->stored->rotation : 0;
  }
  tally().add(Task::of(Task::Kind::matmul, {x.size(0), x.size(1), y.size(1)}, form));
  count_bytes(Task::Kind::read_memory, static_cast<double>(element_count(matrix.shape) * size_of(form.type)) / 2);
  peak_ = std::max(peak_, live_ + target_.scratch_bytes(x.size(0), x.size(1)));
}

// The planner's own allowance covers the host's attention.
void PlanningBackend::attention(const Tensor& q, const Tensor& k, const Tensor& /*v*/, const Softmax& softmax,
                                const Tensor& /*y*/) {
  count_attention(q, k, softmax, 1);
  if (place() == Place::device) peak_ = std::max(peak_, live_ + target_.scratch_bytes(q.size(0), k.size(0)));
}

// The density that an error allows is not known beforehand, so it counts as 1.
SparseTally PlanningBackend::sparse_attention(const Tensor& q, const Tensor& k, const Tensor& /*v*/,
                                              const Softmax& softmax, const Sparsity& sparsity, const Tensor& /*y*/) {
  count_attention(q, k, softmax, sparsity.density);
  peak_ = std::max(peak_, live_ + target_.sparse_scratch_bytes(q, k));
  return SparseTally::of_heads(q.size(1), sparsity.density);
}

// A back end holds some queries' scores for every key, as a linear layer holds some of its rows.
void PlanningBackend::attention_received(const Tensor& q, int64_t /*group*/, const Tensor& k, float scale,
                                         const Tensor& /*y*/) {
  count_attention(q, k, {.scale = scale}, 0.5);
  peak_ = std::max(peak_, live_ + k.bytes() + target_.scratch_bytes(q.size(0), k.size(0)));
}

void PlanningBackend::convolve(std::span<const Tensor> frames, const Packed& filter, const Convolution& /*options*/,
                               const Tensor& y) {
  const Shape& shape = filter.shape;
  tally().add(Task::of(Task::Kind::convolution,
                       {y.size(0), y.size(1), shape[1], shape[0], std::ssize(frames), shape[3], shape[4]},
                       {filter.dtype, filter.dtype}));
  count_bytes(Task::Kind::read_memory, static_cast<double>(element_count(shape) * size_of(filter.dtype)) / 2);
  peak_ = std::max(peak_, live_ + target_.convolution_scratch_bytes(frames[0], filter));
}

}  // namespace mutoscope
