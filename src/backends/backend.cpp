#include "backends/backend.h"

#include <algorithm>
#include <stdexcept>

#include "backends/eight_bit.h"
#include "platform/machine.h"

namespace mutoscope {

int64_t EightBitMatrix::bytes_for(const Shape& shape) {
  return shape[0] * (round_up(shape[1], eight_bit::kBlock) + 2 * size_of(DType::f32));
}

BlockMatrix::BlockMatrix(std::vector<EncodedPart> parts, DType dtype)
    : Packed(shape_of(parts), dtype), parts(std::move(parts)) {}

int64_t row_of(std::span<const Segment> segments, int64_t token) {
  const auto segment = std::ranges::upper_bound(segments, token, {}, &Segment::stop);
  return segment != segments.end() && segment->start <= token ? segment->row : -1;
}

int64_t SplitRope::position(int64_t token, int axis) const {
  token += first_token;
  for (size_t inner = axis + 1; inner < grid.size(); ++inner) token /= grid[inner];
  return token % grid[axis];
}

int64_t SplitRope::unrotated_pairs(int64_t head, int64_t pairs_per_head) const {
  const int64_t index = head_start + head;
  const bool padded_again = pad_every_third_head && index % 3 == 0;
  return std::clamp<int64_t>(padded_again ? pad : pad - index * pairs_per_head, 0, pairs_per_head);
}

Shape shape_of(std::span<const EncodedPart> parts) {
  int64_t rows = 0;
  for (const EncodedPart& part : parts) rows += part.rows();
  return {rows, parts[0].codes_in_a_row()};
}

int64_t Backend::available_bytes() const { return available_memory(); }

// A frame is widened while it is used.
int64_t Backend::convolution_scratch_bytes(const Tensor& frame, const Packed& filter) const {
  const DType held = held_filter_type(filter.dtype);
  return held == filter.dtype ? 0 : frame.count() * size_of(held);
}

void Backend::time(const std::function<void()>& operation, double& seconds) {
  const Stopwatch stopwatch;
  operation();
  seconds += stopwatch.seconds();
}

Tensor Backend::upload(const Tensor& host, DType dtype) {
  Tensor y = allocate(host.shape(), dtype);
  if (y.count() > 0 && computes()) dtype == DType::u8 ? copy_elements(host, y) : copy(host, y);
  return y;
}

Tensor Backend::download(const Tensor& x, DType dtype) {
  Tensor host = Tensor::empty(x.shape(), dtype);
  if (host.count() > 0) copy(x, host);
  return host;
}

std::unique_ptr<Packed> Backend::pack_eight_bit(const Tensor& /*matrix*/, DType /*format*/, DType /*dtype*/) {
  throw std::logic_error(name() + " has no 8-bit matmuls");
}

std::unique_ptr<EightBitMatrix> Backend::pack_integers(std::span<const EncodedPart> /*parts*/, DType /*dtype*/) {
  throw std::logic_error(name() + " has no 8-bit matmuls");
}

std::unique_ptr<Packed> Backend::pack_stack(std::span<const Tensor> hosts, DType dtype) {
  const Tensor values = allocate({std::ssize(hosts), hosts[0].size(0), hosts[0].size(1)}, dtype);
  for (int64_t i = 0; i < values.size(0); ++i) copy(to_device(hosts[i]), values[i]);
  return std::make_unique<PackedTensor>(values.shape(), dtype, values);
}

void Backend::grouped_linear(const Tensor& x, const Packed& stack, Groups groups, const Epilogue& epilogue,
                             const Tensor& y) {
  for (const Segment& group : groups) {
    const Tensor matrix = dynamic_cast<const PackedTensor&>(stack).values[group.row];
    const auto rows_of = [&group](const Tensor& all) { return all ? all.slice(0, group.start, group.stop) : all; };
    linear(rows_of(x), PackedTensor(matrix.shape(), stack.dtype, matrix),
           {.activation = epilogue.activation, .gate = rows_of(epilogue.gate)}, rows_of(y));
  }
}

std::unique_ptr<Packed> Backend::pack_patched(std::span<const PatchedRows> parts, DType dtype) {
  return pack_matrix(sum_patched(parts, dtype), dtype);
}

Tensor Backend::sum_patched(std::span<const PatchedRows> parts, DType dtype) {
  int64_t rows = 0;
  for (const PatchedRows& part : parts) rows += part.base.size(0);
  Tensor sum = allocate({rows, parts[0].base.size(1)}, dtype);
  for (int64_t row = 0; const auto& [base, up, down] : parts) {
    const Tensor y = sum.slice(0, row, row + base.size(0));
    if (up) {
      linear(to_device(up), *pack_matrix(down.permute({1, 0}), DType::f32), {.residual = to_device(base)}, y);
    } else {
      copy(to_device(base), y);
    }
    row += base.size(0);
  }
  return sum;
}

}  // namespace mutoscope
