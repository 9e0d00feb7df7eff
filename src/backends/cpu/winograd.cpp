#include "backends/cpu/winograd.h"

#include <algorithm>

#include "backends/cpu/simd/winograd.h"

namespace mutoscope::cpu::winograd {
namespace {

using simd::kChannelGroup;
using simd::kPatchPoints;

// Transformed kernels take four times the memory, so they are never kept. If they are small enough, a call transforms
// them once for all of its tasks. Otherwise each task does, and its patches make that cost little. In the same way its
// output channels pay for transforming the patches.
constexpr int64_t kMostSharedBytes = int64_t{16} << 20;
constexpr int64_t kMostPatches = 96;
constexpr int64_t kMostColumns = 192;
// The output channels whose kernels are transformed at once: whole panels on every instruction set.
constexpr int64_t kColumnBlock = 64;
// The matmul is fastest on multiples of this many rows.
constexpr int64_t kPatchMultiple = 6;

// The size of the fewest equal parts that are at most `most`, rounded up to a multiple.
int64_t even_part(int64_t total, int64_t most, int64_t multiple) {
  return round_up(ceil_div(total, ceil_div(total, most)), multiple);
}

// How a convolution is cut into tasks.
struct Blocking {
  // The most that a task takes at once.
  int64_t patches;
  int64_t depth;    // input channels
  int64_t columns;  // output channels

  int64_t patch_blocks;
  int64_t tasks;
  int64_t running;  // tasks at one time

  // A task's scratch has a row for each point: the patches, then a block of kernels, then the sums of each block.
  int64_t kernels_start() const { return patches * depth; }
  int64_t sums_start() const { return kernels_start() + depth * kColumnBlock; }
  // A row is an odd number of lines, so that the points spread over the cache's sets.
  Shape scratch() const { return {running, kPatchPoints, (ceil_div(sums_start() + patches * columns, 16) | 1) * 16}; }
};

// Tasks shrink, first in columns and then in patches, until the workers have equal shares. The depth fixes the order of
// the sums, so it depends on the filter alone.
Blocking blocking_for(const Shape& filter, int64_t patches, int64_t workers) {
  const int64_t out = filter[0];
  const int64_t fewest_blocks = ceil_div(patches, kMostPatches);
  const int64_t columns = std::min(even_part(out, kMostColumns, kColumnBlock),
                                   round_up(ceil_div(out, ceil_div(workers, fewest_blocks)), kColumnBlock));
  const int64_t column_groups = ceil_div(out, columns);
  const int64_t wanted_blocks = round_up(fewest_blocks * column_groups, workers) / column_groups;
  const int64_t block = round_up(ceil_div(patches, wanted_blocks), kPatchMultiple);
  const int64_t tasks = ceil_div(patches, block) * column_groups;
  return {.patches = block,
          .depth = even_part(filter[1], simd::kMostPatchChannels, kChannelGroup),
          .columns = columns,
          .patch_blocks = ceil_div(patches, block),
          .tasks = tasks,
          .running = std::min(tasks, workers)};
}

// The result is [taps, blocks of depth, blocks of columns, 36, floats], or empty if each task transforms its own
// kernels.
Shape shared_kernels_for(const Shape& filter, const Blocking& blocking) {
  constexpr int64_t kLeastUses = 4;
  const Shape shape{filter[2], ceil_div(filter[1], blocking.depth), ceil_div(filter[0], kColumnBlock), kPatchPoints,
                    blocking.depth * kColumnBlock};
  const bool pays =
      blocking.patch_blocks >= kLeastUses && element_count(shape) * size_of(DType::f32) <= kMostSharedBytes;
  return pays ? shape : Shape();
}

// Part number `index` of `total` things, in parts of `size`.
simd::Range part_of(int64_t total, int64_t size, int64_t index) {
  return {index * size, std::min((index + 1) * size, total)};
}

// `kernels` is [groups, depth, area, 16], and the block of them starts at output channel `column`.
void transform_block(const Tensor& kernels, int64_t column, const Tensor& panels) {
  const int64_t first = column / kChannelGroup;
  simd::transform_kernels(kernels.slice(0, first, std::min(first + kColumnBlock / kChannelGroup, kernels.size(0))),
                          panels);
}

// A matrix for each point. A matmul is so short that its views are made beforehand.
struct Points {
  explicit Points(Tensor matrices) : all(std::move(matrices)) {
    for (int64_t point = 0; point < kPatchPoints; ++point) each[point] = all[point];
  }

  Tensor all;  // [36, patches, channels]
  std::array<Tensor, kPatchPoints> each;
};

// Some patches and some output channels of the result, summed by one worker in its `scratch` [36, floats].
class Task {
 public:
  Task(const simd::PatchGrid& grid, const Blocking& blocking, Tensor scratch, simd::Range patches, simd::Range columns)
      : grid_(grid),
        patches_(patches),
        scratch_(std::move(scratch)),
        panels_(scratch_.slice(1, blocking.kernels_start(), blocking.sums_start())) {
    for (int64_t column = columns.begin; column < columns.end; column += kColumnBlock) {
      const int64_t width = std::min(kColumnBlock, columns.end - column);
      const int64_t start = blocking.sums_start() + (column - columns.begin) * blocking.patches;
      const Tensor sums = matrices_at(start, round_up(width, simd::panel_columns())).slice(2, 0, width);
      blocks_.push_back({column, column + width, Points(sums)});
    }
  }

  // Adds some channels of a frame, [height, width, depth], with their `kernels` [groups, depth, area, 16]. These may
  // come `transformed` too, as [blocks of columns, 36, floats].
  void add(const Tensor& frame, const Tensor& kernels, const Tensor& transformed) {
    const Points patches(matrices_at(0, frame.size(2)));
    simd::transform_patches(frame, grid_, patches_, patches.all);
    for (const auto& [begin, end, sums] : blocks_) {
      const Tensor panels = transformed ? transformed[begin / kColumnBlock] : panels_;
      if (!transformed) transform_block(kernels, begin, panels);
      for (int64_t point = 0; point < kPatchPoints; ++point)
        simd::multiply_panels(patches.each[point], panels.row(point), DType::f32, sums.each[point], started_);
    }
    started_ = true;
  }

  void finish(const Tensor& bias, const Tensor& residual, const Tensor& y) const {
    for (const Block& block : blocks_) {
      const auto own = [&block](const Tensor& x) { return x ? x.slice(-1, block.begin, block.end) : x; };
      simd::finish_patches(block.sums.all, grid_, patches_, own(bias), own(residual), own(y));
    }
  }

 private:
  struct Block {
    int64_t begin;
    int64_t end;
    Points sums;
  };

  Tensor matrices_at(int64_t start, int64_t columns) const {
    const int64_t rows = patches_.end - patches_.begin;
    return scratch_.slice(1, start, start + rows * columns).unflatten(1, {rows, columns});
  }

  simd::PatchGrid grid_;
  simd::Range patches_;
  Tensor scratch_;
  Tensor panels_;
  std::vector<Block> blocks_;
  bool started_ = false;
};

// From f32 [up to 16, in, taps, area] to `group` [taps, in, area, 16], with zeros for the kernels that are missing.
void interleave(const Tensor& kernels, const Tensor& group) {
  const float* values = kernels.floats().data();
  const int64_t count = kernels.size(0);
  const int64_t stride = kernels.stride(0);
  const int64_t area = kernels.size(3);
  for (int64_t tap = 0; tap < group.size(0); ++tap) {
    float* target = group[tap].floats().data();
    for (int64_t start = tap * area; start < stride; start += kernels.stride(1)) {
      for (int64_t i = start; i < start + area; ++i) {
        for (int64_t lane = 0; lane < kChannelGroup; ++lane) *target++ = lane < count ? values[lane * stride + i] : 0;
      }
    }
  }
}

}  // namespace

bool suits(const Shape& filter) {
  // With fewer input channels, the transforms cost most of what is saved.
  constexpr int64_t kLeastChannels = 32;
  const bool known_kernel = filter[3] == filter[4] && (filter[3] == 2 || filter[3] == 3);
  return known_kernel && filter[1] >= kLeastChannels && filter[1] % kChannelGroup == 0;
}

int64_t scratch_bytes(const Workers& workers, const Tensor& frame, const Shape& filter) {
  const int64_t side = filter[3];
  int64_t most = 0;
  for (int64_t padding = 0; padding < side; ++padding) {
    const int64_t growth = 2 * padding + 1 - side;
    const simd::PatchGrid grid{side, padding, frame.size(0) + growth, frame.size(1) + growth};
    if (grid.height <= 0 || grid.width <= 0) continue;
    const Blocking blocking = blocking_for(filter, grid.count(), workers.count());
    most = std::max(most, element_count(blocking.scratch()) + element_count(shared_kernels_for(filter, blocking)));
  }
  return most * size_of(DType::f32);
}

// As [taps, groups of output channels, in, rows * columns, 16].
std::unique_ptr<Packed> pack(const Workers& workers, const Tensor& host, DType dtype, DType held_type) {
  const int64_t out = host.size(0);
  const int64_t in = host.size(1);
  const int64_t taps = host.size(2);
  const int64_t area = host.size(3) * host.size(4);
  const Tensor rows = host.reshape({out, in * taps * area});
  const Tensor packed = workers.allocate({taps, ceil_div(out, kChannelGroup), in, area, kChannelGroup}, held_type);
  workers.run(packed.size(1), [&](int64_t group, int) {
    const auto [begin, end] = part_of(out, kChannelGroup, group);
    Tensor kernels = rows.slice(0, begin, end);
    for (const DType type : {dtype, DType::f32}) {
      const Tensor converted = workers.allocate(kernels.shape(), type);
      simd::copy(kernels, converted, {0, end - begin});
      kernels = converted;
    }
    const Tensor interleaved = workers.allocate({taps, in, area, kChannelGroup}, DType::f32);
    interleave(kernels.unflatten(1, {in, taps, area}), interleaved);
    for (int64_t tap = 0; tap < taps; ++tap)
      simd::convert(interleaved[tap].data(), DType::f32, packed[tap][group].data(), held_type, interleaved.stride(0));
  });
  return std::make_unique<PackedTensor>(host.shape(), dtype, packed);
}

void convolve(const Workers& workers, std::span<const Tensor> frames, const Packed& filter, const Convolution& options,
              const Tensor& y) {
  const Tensor& taps = dynamic_cast<const PackedTensor&>(filter).values;
  const int64_t out = filter.shape[0];
  const int64_t in = filter.shape[1];
  const bool widens_residual = options.residual && options.residual.dtype() != DType::f32;
  if (widens_residual) workers.copy(options.residual, y);

  const simd::PatchGrid grid{filter.shape[3], options.padding, y.size(0), y.size(1)};
  const Blocking blocking = blocking_for(filter.shape, grid.count(), workers.count());
  const Tensor scratch = workers.allocate(blocking.scratch(), DType::f32);
  const int64_t first_tap = taps.size(0) - std::ssize(frames);
  const auto channels_of = [&](const Tensor& x, int axis, int64_t block) {
    const auto [begin, end] = part_of(in, blocking.depth, block);
    return x.slice(axis, begin, end);
  };
  const int64_t depths = ceil_div(in, blocking.depth);
  Tensor shared;
  if (const Shape shape = shared_kernels_for(filter.shape, blocking); !shape.empty()) {
    shared = workers.allocate(shape, DType::f32);
    workers.run(std::ssize(frames) * depths * shape[2], [&](int64_t index, int) {
      const int64_t tap = first_tap + index / shape[2] / depths;
      const int64_t depth = index / shape[2] % depths;
      const int64_t block = index % shape[2];
      transform_block(channels_of(taps[tap], 1, depth), block * kColumnBlock, shared[tap][depth][block]);
    });
  }
  // Neighbouring tasks share their columns, so that the workers share one stream of kernels from memory.
  workers.run(blocking.tasks, [&](int64_t index, int worker) {
    Task task(grid, blocking, scratch[blocking.running == blocking.tasks ? index : worker],
              part_of(grid.count(), blocking.patches, index % blocking.patch_blocks),
              part_of(out, blocking.columns, index / blocking.patch_blocks));
    for (int64_t tap = first_tap; tap < taps.size(0); ++tap) {
      for (int64_t depth = 0; depth < depths; ++depth) {
        task.add(channels_of(frames[tap - first_tap], 2, depth), channels_of(taps[tap], 1, depth),
                 shared ? shared[tap][depth] : Tensor());
      }
    }
    task.finish(options.bias, widens_residual ? y : options.residual, y);
  });
}

}  // namespace mutoscope::cpu::winograd
