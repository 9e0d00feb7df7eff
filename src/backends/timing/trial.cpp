#include "backends/timing/trial.h"

#include <algorithm>
#include <cstring>

#include "core/noise.h"

namespace mutoscope {
namespace {

using Trial = std::function<void()>;

// Zeros would draw less power than real data does, and so run faster. Drawing every value would take too long.
Tensor noise_on_host(const Shape& shape, DType dtype) {
  constexpr int64_t kPeriod = 4112;
  const Tensor period = convert(Noise(0).normal({kPeriod}), dtype);
  Tensor values = Tensor::empty(shape, dtype);
  for (int64_t done = 0; done < values.bytes(); done += period.bytes())
    std::memcpy(values.data() + done, period.data(), std::min(period.bytes(), values.bytes() - done));
  return values;
}

Tensor noise_on(Backend& backend, const Shape& shape, DType dtype) {
  return backend.upload(noise_on_host(shape, dtype), dtype);
}

// Bytes from 0x20 to 0x3f are ordinary numbers in every format of codes and scales.
Tensor codes_on(Backend& backend, int64_t rows, int64_t bytes) {
  const Tensor codes = Tensor::empty({rows, bytes}, DType::u8);
  for (int64_t i = 0; i < bytes; ++i) codes.data()[i] = static_cast<std::byte>(0x20 + i * i / 7 % 32);
  for (int64_t row = 1; row < rows; ++row) std::memcpy(codes.row(row), codes.data(), bytes);
  return backend.to_device(codes);
}

// `form.source` is the type of the codes.
EncodedPart part_on(Backend& backend, int64_t rows, int64_t columns, const Task::Form& form) {
  EncodedPart part{.codes = codes_on(backend, rows, columns / block_length_of(form.source) * size_of(form.source)),
                   .dtype = form.source,
                   .row_factors = noise_on(backend, {rows}, DType::f32),
                   .rotation = form.rotation};
  if (form.source == DType::u4) part.levels = noise_on(backend, {16}, DType::f32);
  if (form.group == 0) return part;
  part.group_scales = codes_on(backend, rows, columns / form.group * size_of(form.scale_type));
  part.scale_type = form.scale_type;
  part.group = form.group;
  return part;
}

std::shared_ptr<Packed> matrix_on(Backend& backend, int64_t out, int64_t in, const Task::Form& form) {
  if (form.rotation > 0) {
    const std::array parts{part_on(backend, out, in, {.source = DType::i8, .rotation = form.rotation})};
    std::unique_ptr<EightBitMatrix> matrix = backend.pack_integers(parts, form.source);
    matrix->stored = {form.rotation, 0, in};
    return matrix;
  }
  const Tensor values = noise_on_host({out, in}, DType::bf16);
  return is_compute_type(form.type) ? backend.pack_matrix(values, form.type)
                                    : backend.pack_eight_bit(values, form.type, form.source);
}

Trial matmul_trial(const Task& task, Backend& backend) {
  const int64_t rows = task.shape[0];
  const int64_t in = task.shape[1];
  const int64_t out = task.shape[2];
  return
      [&backend, matrix = matrix_on(backend, out, in, task.form), x = noise_on(backend, {rows, in}, task.form.source),
       epilogue = Epilogue{.bias = noise_on(backend, {out}, DType::f32)},
       y = backend.allocate({rows, out}, task.form.source)] { backend.linear(x, *matrix, epilogue, y); };
}

Trial attention_trial(const Task& task, Backend& backend) {
  const int64_t queries = task.shape[0];
  const int64_t keys = task.shape[1];
  const int64_t heads = task.shape[2];
  const int64_t dim = task.shape[3];
  Softmax softmax{.scale = 1 / static_cast<float>(dim), .may_round = task.form.type == DType::i8};
  if (task.form.has_bias) softmax.bias = noise_on(backend, {keys}, DType::f32).broadcast({heads, queries, keys});
  const Tensor q = noise_on(backend, {queries, heads, dim}, task.form.source);
  return [&backend, softmax, q, k = noise_on(backend, {keys, heads, dim}, q.dtype()),
          y = backend.allocate(q.shape(), q.dtype())] { backend.attention(q, k, k, softmax, y); };
}

Trial convolution_trial(const Task& task, Backend& backend) {
  const auto [height, width, in, out, count, rows, columns] = task.shape;
  const DType type = task.form.type;
  const std::shared_ptr<Packed> filter =
      backend.pack_filter(noise_on_host({out, in, count, rows, columns}, DType::bf16), type);
  const std::vector frames(count, noise_on(backend, {height + rows - 1, width + columns - 1, in}, type));
  return [&backend, filter, frames, options = Convolution{.bias = noise_on(backend, {out}, DType::f32)},
          y = backend.allocate({height, width, out}, DType::f32)] { backend.convolve(frames, *filter, options, y); };
}

// The task goes from x to y, which are [rows, width].
Trial rows_trial(const Task& task, Backend& backend) {
  const Shape shape{task.shape[0], task.shape[1]};
  const Tensor y = backend.allocate(shape, task.form.type);
  if (task.kind == Task::Kind::dequantize)
    return [&backend, part = part_on(backend, shape[0], shape[1], task.form), y] { backend.dequantize(part, y); };
  const Tensor x = task.kind == Task::Kind::gather
                       ? noise_on(backend, {shape[1], shape[0]}, task.form.source).permute({1, 0})
                       : noise_on(backend, shape, task.form.source);
  if (task.kind == Task::Kind::activate) return [&backend, x, y] { backend.activate(x, Activation::silu, y); };
  if (task.kind == Task::Kind::normalize) {
    const Norm norm{Norm::Kind::layer, 1e-6F, noise_on(backend, {shape[1]}, DType::f32)};
    return [&backend, x, norm, y] { backend.normalize(x, norm, Activation::silu, y); };
  }
  if (task.kind == Task::Kind::resample) {
    const Resampling options{noise_on(backend, {1, task.shape[2]}, DType::f32), 0};
    return [&backend, x, options, y] { backend.resample(x, options, y); };
  }
  return [&backend, x, y] { backend.copy(x, y); };
}

Trial loading_trial(const Task& task, Backend& backend) {
  const DType type = task.form.type;
  if (task.kind == Task::Kind::pack_integers) {
    const std::array parts{part_on(backend, task.shape[0], task.shape[1], task.form)};
    return [&backend, parts, type] { backend.pack_integers(parts, type); };
  }
  const Shape shape(task.shape.begin(), task.shape.begin() + (task.kind == Task::Kind::pack_filter ? 5 : 2));
  const Tensor host = type == DType::u8 ? Tensor::zeros(shape, type) : noise_on_host(shape, task.form.source);
  switch (task.kind) {
    case Task::Kind::pack_matrix: return [&backend, host, type] { backend.pack_matrix(host, type); };
    case Task::Kind::pack_filter: return [&backend, host, type] { backend.pack_filter(host, type); };
    case Task::Kind::pack_eight_bit:
      return [&backend, x = backend.to_device(host), type] { backend.pack_eight_bit(x, type, backend.fastest_type()); };
    default: return [&backend, host, type] { backend.upload(host, type); };
  }
}

Trial memory_trial(const Task& task, Backend& backend) {
  const Shape shape{task.shape[0], task.shape[1] / size_of(DType::f32)};
  if (task.kind == Task::Kind::join) return [host = noise_on_host(shape, DType::f32)] { convert(host, DType::f32); };
  auto fresh = [&backend, row = noise_on(backend, {shape[1]}, DType::f32).broadcast(shape)] {
    backend.trim();
    Tensor x = backend.allocate(row.shape(), DType::f32);
    backend.copy(row, x);
    return x;
  };
  if (task.kind == Task::Kind::touch_memory) return fresh;
  if (task.kind == Task::Kind::read_memory) return [&backend, x = fresh()] { backend.pass_over(x); };
  const std::shared_ptr<Parked> parked = backend.park(std::array{fresh()});
  return parked ? Trial([parked] { parked->fetch(); }) : Trial();
}

}  // namespace

std::function<void()> trial_of(const Task& task, Backend& backend) {
  using enum Task::Kind;
  switch (task.kind) {
    case matmul: return matmul_trial(task, backend);
    case attention: return attention_trial(task, backend);
    case convolution: return convolution_trial(task, backend);
    case copy:
    case gather:
    case normalize:
    case activate:
    case resample:
    case dequantize: return rows_trial(task, backend);
    case pack_matrix:
    case pack_eight_bit:
    case pack_integers:
    case pack_filter:
    case upload: return loading_trial(task, backend);
    case join:
    case fetch:
    case read_memory:
    case touch_memory: return memory_trial(task, backend);
    case read_file:
    case write_frames: break;
  }
  return {};
}

double trial_bytes(const Task& task) {
  const auto size = [&task](size_t axis) { return static_cast<double>(task.shape[axis]); };
  const auto source = static_cast<double>(is_compute_type(task.form.source) ? size_of(task.form.source) : 1);
  const auto result = static_cast<double>(size_of(task.form.type));
  using enum Task::Kind;
  switch (task.kind) {
    case matmul: return size(1) * size(2) * (2 + result) + size(0) * (2 * size(1) + size(2)) * source;
    case attention: return (2 * size(0) + 4 * size(1)) * size(2) * size(3) * source;
    case convolution:
      return (size(0) + size(5)) * (size(1) + size(6)) * (2 * size(2) * result + 4 * size(3)) +
             task.units() / size(0) / size(1) * 8;
    case resample: return size(0) * size(1) * (2 * source + result);
    case join: return 2 * task.units();
    case fetch:
    case read_memory:
    case touch_memory: return task.units();
    default: return task.units() * (2 * source + result);
  }
}

}  // namespace mutoscope
