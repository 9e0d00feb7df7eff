#include "backends/cuda/kernels.h"

#include <algorithm>
#include <array>
#include <bit>
#include <stdexcept>

#include "core/text.h"

namespace mutoscope::cuda {
namespace {

// The tuner's candidates, the default first. None changes the order of a sum.
constexpr std::array<int64_t, 4> kVectorsPerThread{4, 2, 1, 8};
constexpr int64_t kMostColumnBlocks = 1024;
constexpr int64_t kMostSpilledBlocks = 512;

int64_t vectors_in(int64_t width) { return ceil_div(width, kVector); }

// Axes that follow each other in memory are joined, since each further one costs a thread a division.
Rows rows_of(const Tensor& tensor) {
  if (!tensor) return {};
  if (tensor.place() != Place::device) throw std::logic_error("a GPU can't read the host's tensor. Upload it");
  const int64_t element = size_of(tensor.dtype());
  Rows rows{.first = {tensor.data(), tensor.stride(-1) * element, tensor.dtype()}};
  for (int axis = 0; axis + 1 < tensor.rank(); ++axis) {
    const int64_t size = tensor.size(axis);
    const int64_t stride = tensor.stride(axis) * element;
    if (size == 1) continue;
    if (rows.axes == 0 || rows.strides[rows.axes - 1] != size * stride) {
      if (rows.axes == Rows::kMostAxes) throw std::length_error("a view has too many axes for a GPU");
      rows.sizes[rows.axes++] = 1;
    }
    rows.sizes[rows.axes - 1] *= size;
    rows.strides[rows.axes - 1] = stride;
  }
  return rows;
}

Row row_of(const Tensor& tensor) { return rows_of(tensor).first; }

CombineKernel combine_kernel(const Tensor& x, const Epilogue& epilogue, const Tensor& y) {
  return {.x = rows_of(x),
          .y = rows_of(y),
          .width = narrow_size(y.size(-1)),
          .bias = row_of(epilogue.bias),
          .activation = epilogue.activation,
          .gate = rows_of(epilogue.gate),
          .residual = rows_of(epilogue.residual)};
}

NormKernel norm_kernel(const Norm& norm, int64_t width) {
  return {.width = narrow_size(width),
          .centers = norm.kind != Norm::Kind::rms,
          .eps_after_root = norm.kind == Norm::Kind::deviation,
          .eps = norm.eps,
          .gain = row_of(norm.gain),
          .bias = row_of(norm.bias)};
}

RoundKernel round_kernel(const Tensor& x, eight_bit::Side side, const Tensor& y, const Tensor& scales) {
  const bool weights = side == eight_bit::Side::weights;
  const float limit = eight_bit::largest_of(y.dtype());
  return {.x = rows_of(x),
          .y = rows_of(y),
          .scales = reinterpret_cast<float*>(scales.data()),
          .width = narrow_size(x.size(1)),
          .depth = narrow_size(y.size(1)),
          .covers_pairs = weights && y.dtype() == DType::i8,
          .limit = limit,
          .bound_per_scale = weights ? limit * eight_bit::kBlock : limit};
}

Codes codes_of(const EncodedPart& part) {
  return {.codes = rows_of(part.codes),
          .dtype = part.dtype,
          .length_bits = std::countr_zero(static_cast<uint64_t>(block_length_of(part.dtype))),
          .block_bytes = narrow_size(size_of(part.dtype)),
          .top_bits = rows_of(part.top_bits),
          .levels = row_of(part.levels),
          .group_scales = rows_of(part.group_scales),
          .scale_type = part.scale_type,
          .group = narrow_size(part.group)};
}

}  // namespace

int narrow_size(int64_t size) {
  if (size > int64_t{1} << 30) throw std::length_error(concat("an axis of ", size, " is too long for a GPU"));
  return static_cast<int>(size);
}

Grid Kernels::grid_for(const Work& work, int64_t vectors_per_thread) const {
  const int64_t wanted_threads = ceil_div(work.vectors, vectors_per_thread);
  // Fewer than four would use only part of each line of memory that they load.
  const auto threads = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(
      std::clamp<int64_t>(std::max(wanted_threads, std::min<int64_t>(work.vectors, 4)), 1, kMostThreads))));
  const bool staged = work.stage_floats > 0;
  const int64_t stage_bytes = work.stage_floats * size_of(DType::f32);
  // Only a single row takes more than the plain share, since that leaves room for fewer blocks.
  const int64_t stages_that_fit =
      staged ? std::min<int64_t>(limits_.shared_bytes, kPlainSharedBytes) / stage_bytes : INT64_MAX;
  const int64_t rows_per_block =
      std::clamp<int64_t>(stages_that_fit, 1, std::min(kMostThreads / threads, work.most_rows_per_block));
  const int64_t most_blocks =
      std::min(limits_.blocks, stage_bytes > limits_.shared_bytes ? kMostSpilledBlocks : INT64_MAX);
  return {.rows = work.rows,
          .threads_per_row = static_cast<int>(threads),
          .rows_per_block = static_cast<int>(rows_per_block),
          .blocks = std::min(ceil_div(work.rows, rows_per_block), most_blocks),
          .column_blocks =
              static_cast<int>(staged ? 1 : std::clamp<int64_t>(wanted_threads / threads, 1, kMostColumnBlocks)),
          .stage_floats = work.stage_floats};
}

void Kernels::run(const Kernel& kernel, Grid grid) const {
  if (grid.rows == 0) return;
  Tensor stages;
  if (grid.shared_bytes() > limits_.shared_bytes) {
    stages = device_.allocate({grid.blocks, grid.rows_per_block, grid.stage_floats}, DType::f32);
    grid.spilled = reinterpret_cast<float*>(stages.data());
  }
  grid.may_specialise = paths_.has(Path::specialised_kernels);
  check(launch(kernel, grid, device_.compute().get()), "launching a kernel");
}

void Kernels::run(const Kernel& kernel, int64_t rows, int64_t threads, int64_t stage_floats) const {
  run(kernel, grid_for({rows, threads, stage_floats}, 1));
}

void Kernels::run_alone(const Kernel& kernel, int64_t rows, int64_t threads, int64_t stage_floats) const {
  run(kernel, grid_for({rows, threads, stage_floats, 1}, 1));
}

template <typename Body>
void Kernels::run_tuned(const char* name, Body kernel, const Work& work, const Tensor& x, const Tensor& y) {
  if (work.rows == 0) return;
  const auto aim = [&kernel](const Tensor& from, const Tensor& to) {
    kernel.x = rows_of(from);
    kernel.y = rows_of(to);
    if constexpr (requires { kernel.head_stride; }) kernel.head_stride = from.stride(-2) * size_of(from.dtype());
  };
  Tuner::Call call{.kernel = name,
                   .shape_class = concat(work.vectors, " vectors from ", name_of(x.dtype())),
                   .dtype = y.dtype(),
                   .large_enough_to_time = x.bytes() >= limits_.bytes_to_tune};
  for (const int64_t vectors : kVectorsPerThread) call.candidates.push_back(concat(vectors, " a thread"));
  call.prepare = [&]() -> Tuner::Trial {
    Work part = work;
    part.rows = std::min(work.rows, ceil_div(limits_.slice_bytes / 2, x.bytes() / work.rows));
    const Shape shape{part.rows, x.row_count() / work.rows, x.size(-1)};
    const Tensor from = device_.allocate(shape, x.dtype());
    const Tensor to = x.data() == y.data() ? from : device_.allocate(shape, y.dtype());
    clear(from);
    aim(from, to);
    device_.compute().finish();
    return [this, kernel, part, from, to](size_t candidate) {
      for (int i = 0; i < 4; ++i) run(kernel, grid_for(part, kVectorsPerThread[candidate]));
      device_.compute().finish();
      return true;
    };
  };
  const int64_t vectors_per_thread = kVectorsPerThread[tuner_.choose(call)];
  aim(x, y);
  run(kernel, grid_for(work, vectors_per_thread));
}

void Kernels::combine(const Tensor& x, const Epilogue& epilogue, const Tensor& y) const {
  run(combine_kernel(x, epilogue, y), grid_for({y.row_count(), vectors_in(y.size(-1))}, kVectorsPerThread[0]));
}

void Kernels::combine(const Tensor& sums, const Scales& scales, const Tensor& x, const Epilogue& epilogue,
                      const Tensor& y) const {
  const ScaledCombineKernel kernel{.sums = rows_of(sums),
                                   .column_scales = row_of(scales.columns),
                                   .row_scales = reinterpret_cast<const float*>(scales.rows.data()),
                                   .rest = combine_kernel(x, epilogue, y)};
  run(kernel, grid_for({y.row_count(), vectors_in(y.size(-1))}, kVectorsPerThread[0]));
}

void Kernels::copy(const Tensor& x, const Tensor& y) const {
  if (y.rank() == 0) return copy(x.unsqueeze(0), y.unsqueeze(0));
  combine(x, {}, y);
}

Tensor Kernels::contiguous(const Tensor& x, DType dtype) const {
  Tensor y = device_.allocate(x.shape(), dtype);
  copy(x, y);
  return y;
}

void Kernels::product(const Tensor& x, const Tensor& matrix, const Tensor& addend, const Tensor& y) const {
  const ProductKernel kernel{.x = rows_of(x),
                             .y = rows_of(y),
                             .width = narrow_size(y.size(2)),
                             .depth = narrow_size(x.size(2)),
                             .rows_per_matrix = y.size(1),
                             .matrix = rows_of(matrix),
                             .addend = rows_of(addend)};
  run(kernel, y.row_count(), y.size(2));
}

Grid Kernels::rounding_grid(const Tensor& y) const {
  return grid_for({y.size(0), vectors_in(y.size(1)), RoundKernel::stage_floats(y.size(1))}, kVectorsPerThread[0]);
}

void Kernels::round(const Tensor& x, eight_bit::Side side, const Tensor& y, const Tensor& scales) const {
  run(round_kernel(x, side, y, scales), rounding_grid(y));
}

void Kernels::round_for_stored(const Tensor& x, int64_t rotation, const Tensor& y, const Tensor& scales) const {
  run(RoundForStoredKernel{round_kernel(x, eight_bit::Side::activations, y, scales), narrow_size(rotation)},
      rounding_grid(y));
}

void Kernels::write_integers(const EncodedPart& part, const Tensor& y) const {
  run(IntegersKernel{codes_of(part), rows_of(y), narrow_size(part.codes_in_a_row()), narrow_size(y.size(1))},
      grid_for({y.size(0), vectors_in(y.size(1))}, kVectorsPerThread[0]));
}

void Kernels::dequantize(const EncodedPart& part, const Tensor& y) const {
  const DequantizeKernel kernel{.codes = codes_of(part),
                                .y = rows_of(y),
                                .width = narrow_size(y.size(1)),
                                .covered = narrow_size(part.codes_in_a_row()),
                                .rotation = narrow_size(part.rotation),
                                .skipped = narrow_size(part.skipped),
                                .row_factors = part.row_factors ? rows_of(part.row_factors.unsqueeze(1)) : Rows(),
                                .column_factors = row_of(part.column_factors)};
  const int64_t stage_floats = part.rotation > 1 ? Stage::floats_for(kernel.covered) : 0;
  run(kernel, grid_for({y.size(0), vectors_in(y.size(1)), stage_floats}, kVectorsPerThread[0]));
}

void Kernels::resample(const Tensor& x, const Resampling& options, const Tensor& y) const {
  const ResampleKernel kernel{.x = rows_of(x),
                              .y = rows_of(y),
                              .width = narrow_size(y.size(1)),
                              .samples = x.size(0),
                              .taps = rows_of(options.taps),
                              .phases = options.taps.size(0),
                              .count = narrow_size(options.taps.size(1)),
                              .first = options.first,
                              .step = options.step};
  run(kernel, grid_for({y.size(0), vectors_in(y.size(1))}, 1));
}

void Kernels::softmax(const Tensor& scores, const Softmax& softmax, const Tensor& y) const {
  const SoftmaxKernel kernel{rows_of(scores),         rows_of(y),
                             narrow_size(y.size(-1)), softmax.scale,
                             rows_of(softmax.bias),   narrow_size(scores.row_count() / y.row_count())};
  const int64_t threads = std::min<int64_t>(vectors_in(y.size(-1)), kLanes);
  run(kernel, grid_for({y.row_count(), threads, Stage::floats_for(0)}, 1));
}

void Kernels::sum_squares(const Tensor& x, const Tensor& y) const {
  run(SquaresKernel{rows_of(x), rows_of(y.unsqueeze(2)), narrow_size(x.size(2))},
      grid_for({x.row_count(), kLanes, Stage::floats_for(0)}, 1));
}

void Kernels::normalize(const Tensor& x, const Norm& norm, Activation activation, const Tensor& y) {
  const int64_t width = x.size(-1);
  NormKernel kernel = norm_kernel(norm, width);
  kernel.activation = activation;
  run_tuned("normalize", kernel, {x.row_count(), vectors_in(width), Stage::floats_for(width)}, x, y);
}

// A launch for each segment, and for each gap between them.
void Kernels::norm_modulate(const Tensor& x, const Norm& norm, const Tensor& shift, const Tensor& scale,
                            std::span<const Segment> segments, const Tensor& y) {
  const int64_t width = x.size(1);
  int64_t done = 0;
  for (const auto& [start, stop, row] : segments) {
    normalize(x.slice(0, done, start), norm, Activation::none, y.slice(0, done, start));
    NormKernel kernel = norm_kernel(norm, width);
    kernel.scale = row_of(scale[row]);
    kernel.shift = row_of(shift[row]);
    run_tuned("norm_modulate", kernel, {stop - start, vectors_in(width), Stage::floats_for(width)},
              x.slice(0, start, stop), y.slice(0, start, stop));
    done = stop;
  }
  normalize(x.slice(0, done, x.size(0)), norm, Activation::none, y.slice(0, done, x.size(0)));
}

void Kernels::scale_shift(const Tensor& x, const Tensor& scale, const Tensor& shift, const Tensor& y) {
  const Shape by_row{x.size(0), scale.size(1), x.size(1) / scale.size(1), x.size(2)};
  const ScaleShiftKernel kernel{.width = narrow_size(x.size(2)),
                                .scale = rows_of(scale.unsqueeze(2).broadcast(by_row)),
                                .shift = rows_of(shift.unsqueeze(2).broadcast(by_row))};
  run_tuned("scale_shift", kernel, {x.row_count(), vectors_in(x.size(2))}, x, y);
}

void Kernels::rms_rope(const Tensor& x, const RmsRope& options) {
  const int64_t dim = x.size(3);
  const int64_t heads = options.across_heads ? x.size(2) : 1;
  const int64_t pairs = options.rope ? options.rope.size(3) : 0;
  RmsRopeKernel kernel{.heads = narrow_size(heads),
                       .dim = narrow_size(dim),
                       .pairs = narrow_size(pairs),
                       .interleaved = options.interleaved,
                       .eps = options.eps,
                       .gain = row_of(options.gain),
                       .summed_width = options.sum_of_squares ? options.full_width : heads * dim};
  if (options.sum_of_squares) kernel.sum_of_squares = rows_of(options.sum_of_squares.unsqueeze(2));
  if (pairs > 0) {
    // A token's pairs are contiguous, so its row starts at the first.
    kernel.rope = rows_of(options.rope.select(3, 0).broadcast({x.size(0), x.size(1), x.size(2) / heads, 2}));
  }
  run_tuned("rms_rope", kernel,
            {x.row_count() / heads, heads * vectors_in(dim), Stage::floats_for(narrow_size(heads * dim))}, x, x);
}

void Kernels::split_rope(const Tensor& x, const SplitRope& options) {
  const int64_t heads = x.size(2);
  const int64_t half = x.size(3) / 2;
  const int64_t all_pairs = narrow_size((options.head_start + heads) * half);
  SplitRopeKernel kernel{.heads = narrow_size(heads),
                         .half = narrow_size(half),
                         .pad = narrow_size(std::min(options.pad, all_pairs)),
                         .head_start = narrow_size(options.head_start),
                         .tokens = static_cast<uint32_t>(narrow_size(x.size(1))),
                         .first_token = static_cast<uint32_t>(narrow_size(options.first_token)),
                         .pad_every_third_head = options.pad_every_third_head};
  for (const auto& [cos, sin, axis] : options.tables) {
    const int64_t first_slot = options.head_start * half - kernel.pad;
    kernel.tables[kernel.axes] = {
        .cos = row_of(cos),
        .sin = row_of(sin),
        .cos_stride = cos.stride(0) * size_of(cos.dtype()),
        .sin_stride = sin.stride(0) * size_of(sin.dtype()),
        .tokens_per_position =
            static_cast<uint32_t>(element_count({options.grid.begin() + axis + 1, options.grid.end()})),
        .positions = static_cast<uint32_t>(options.grid[axis]),
        .first_column =
            narrow_size(ceil_div(std::max<int64_t>(first_slot - kernel.axes, 0), std::ssize(options.tables)))};
    ++kernel.axes;
  }
  run_tuned(
      "split_rope", kernel,
      {narrow_size(x.size(0) * x.size(1)), 2 * heads * vectors_in(half), SplitRopeKernel::stage_floats(heads, half)}, x,
      x);
}

}  // namespace mutoscope::cuda
