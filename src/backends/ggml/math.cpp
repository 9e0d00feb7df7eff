#include "backends/ggml/math.h"

#include <algorithm>
#include <bit>

namespace mutoscope::ggml {
namespace {

// The tensors have one shape. Afterwards they have as few axes as their strides allow, and at least one.
void join_axes(Tensors& tensors) {
  for (int axis = tensors[0].rank(); axis-- > 0;) {
    const auto runs_on = [axis](const Tensor& x) { return x.stride(axis) == x.size(axis + 1) * x.stride(axis + 1); };
    if (tensors[0].size(axis) == 1) {
      for (Tensor& x : tensors) x = x.select(axis, 0);
    } else if (axis + 1 < tensors[0].rank() && std::ranges::all_of(tensors, runs_on)) {
      for (Tensor& x : tensors) x = x.flatten(axis);
    }
  }
  for (Tensor& x : tensors) x = x.rank() == 0 ? x.unsqueeze(0) : x;
}

int axis_with_most(const Tensor& x, const std::function<int64_t(int)>& measure) {
  int best = 0;
  for (int axis = 1; axis < x.rank(); ++axis) best = measure(axis) > measure(best) ? axis : best;
  return best;
}

bool is_aligned(const Tensor& x) { return std::bit_cast<int64_t>(x.data()) % Memory::kAlignment == 0; }

}  // namespace

// It cuts tensors of one shape until ggml can take them. With `needs_rows`, the first two have contiguous channels.
void Math::for_each_binding(Tensors tensors, bool needs_rows, const std::function<void(const Tensors&)>& visit) const {
  if (tensors[0].count() == 0) return;
  join_axes(tensors);
  Tensors shaped = tensors;
  if (needs_rows && (tensors[0].stride(-1) != 1 || tensors[1].stride(-1) != 1)) {
    for (Tensor& x : shaped) x = x.unsqueeze(x.rank());
  }
  const auto wide = std::ranges::find_if_not(tensors, [this](const Tensor& x) { return queue_.can_bind(x); });
  if (wide == tensors.end() && shaped[0].rank() <= GGML_MAX_DIMS) return visit(shaped);

  const int axis = wide != tensors.end() ? axis_with_most(*wide, [&](int i) { return wide->stride(i); })
                                         : axis_with_most(tensors[0], [&](int i) { return -tensors[0].size(i); });
  // The cut comes where the reach ends, which keeps the rest of a contiguous tensor aligned.
  const int64_t size = tensors[0].size(axis);
  const int64_t cut =
      wide != tensors.end() ? std::clamp<int64_t>(queue_.reach_of(*wide) / wide->stride(axis), 1, size - 1) : 1;
  for (const Span span : {Span{0, cut}, Span{cut, size - cut}}) {
    Tensors parts;
    for (const Tensor& x : tensors) parts.push_back(slice(x, axis, span));
    for_each_binding(parts, needs_rows, visit);
  }
}

Tensor Math::empty(Shape shape, DType dtype) const {
  return queue_.allocate(std::move(shape), dtype, Memory::Use::scratch);
}

void Math::fill(const Tensor& y, float value) const {
  if (y.count() == 0) return;
  const Tensor one = empty({1});
  queue_.run(one, [&](ggml_context* context) { return ggml_fill(context, queue_.view(one), value); });
  convert(one.broadcast(y.shape()), y);
}

Tensor Math::range(int64_t first, int64_t count) const {
  Tensor y = empty({count});
  queue_.run(y, [&](ggml_context* context) {
    return ggml_arange(context, static_cast<float>(first), static_cast<float>(first + count), 1);
  });
  return y;
}

// One of the types is f32, or both are the same.
void Math::convert(const Tensor& x, const Tensor& y) const {
  for_each_binding({x, y}, false, [this](const Tensors& own) {
    queue_.run(own[1],
               [&](ggml_context* context) { return ggml_cpy(context, queue_.view(own[0]), queue_.view(own[1])); });
  });
}

void Math::copy(const Tensor& x, const Tensor& y) const {
  if (x.dtype() == y.dtype() || y.dtype() == DType::f32) return convert(x, y);
  if (keeps_nans_ && y.dtype() == DType::bf16) return copy_with_nans(x, y);
  for_each_slice({x, y}, 0, limits().slice, [this](const Tensors& own) { convert(widened(own[0]), own[1]); });
}

// Zero times a sigmoid is 0 for any number or infinity, and NaN for NaN, so it brings a lost NaN back. The upper half
// of a rounded f32 is its bf16.
void Math::copy_with_nans(const Tensor& x, const Tensor& y) const {
  if (x.dtype() == y.dtype() || y.dtype() != DType::bf16) return copy(x, y);
  for_each_slice({x, y}, 0, limits().slice / 4, [this](const Tensors& own) {
    const Tensor values = packed(own[0]);
    convert(values, own[1]);
    const Tensor rounded = subtract(own[1], affine(map(ggml_sigmoid, values), 0));
    convert(reinterpreted(rounded, {rounded.count(), 2}, DType::bf16).select(1, 1).unflatten(0, rounded.shape()),
            own[1]);
  });
}

Tensor Math::packed(const Tensor& x, DType dtype) const {
  if (x.dtype() == dtype && x.is_contiguous() && is_aligned(x) && queue_.can_bind(x)) return x;
  Tensor y = empty(x.shape(), dtype);
  copy(x, y);
  return y;
}

// ggml can't copy single bytes, but every block is a whole number of 16-bit words.
Tensor Math::packed_blocks(const Tensor& bytes) const {
  return reinterpreted(packed(reinterpreted(bytes, {bytes.count() / 2}, DType::f16), DType::f16), bytes.shape(),
                       DType::u8);
}

Tensor Math::widened(const Tensor& x) const {
  return x.dtype() == DType::f32 ? x : packed(without_repeats(x)).broadcast(x.shape());
}

Tensor Math::pair_up(Binary function, const Tensor& a, const Tensor& b, const Tensor& y) const {
  const Tensor first = widened(a);
  const Tensor second = widened(b).broadcast(a.shape());
  // A widened copy is ours to overwrite, which saves scratch memory.
  Tensor result = a.dtype() != DType::f32 && first.is_contiguous() ? first : Tensor();
  if (y && y.dtype() == DType::f32) result = y;
  if (!result) result = empty(a.shape());
  for_each_binding({result, first, second}, true, [&](const Tensors& own) {
    queue_.run(own[0], [&](ggml_context* context) {
      return function(context, queue_.view(own[1]), queue_.view(without_repeats(own[2])));
    });
  });
  if (y && y.dtype() != DType::f32) copy(result, y);
  return y ? y : result;
}

Tensor Math::each(const Unary& function, const Tensor& x) const {
  const Tensor input = packed(x);
  Tensor y = input.memory() == x.memory() ? empty(x.shape()) : input;
  for_each_binding({y, input}, false, [&](const Tensors& own) {
    queue_.run(own[0], [&](ggml_context* context) { return function(context, queue_.view(own[1])); });
  });
  return y;
}

Tensor Math::map(Function function, const Tensor& x) const { return each(function, x); }

Tensor Math::affine(const Tensor& x, float factor, float offset) const {
  return each([=](ggml_context* context, ggml_tensor* own) { return ggml_scale_bias(context, own, factor, offset); },
              x);
}

Tensor Math::clamp(const Tensor& x, float least, float most) const {
  return each([=](ggml_context* context, ggml_tensor* own) { return ggml_clamp(context, own, least, most); }, x);
}

// The half keeps the result clear of a whole number, to either side of which it might be rounded.
Tensor Math::quotient(const Tensor& x, int64_t divisor) const {
  const float inverse = 1 / static_cast<float>(divisor);
  return map(ggml_floor, affine(x, inverse, inverse / 2));
}

Tensor Math::remainder(const Tensor& x, int64_t divisor) const {
  return subtract(x, affine(quotient(x, divisor), static_cast<float>(divisor)));
}

// ggml runs rows in a grid that is 512 wide and high, and its sums don't check for the last row. So a call gets whole
// lines of the grid, or less than one.
Tensor Math::by_rows(Function function, const Tensor& x, int64_t width) const {
  constexpr int64_t kLine = 512;
  Shape shape = x.shape();
  shape.back() = width;
  Tensor y = empty(shape);
  const int64_t count = y.row_count();
  const Tensor rows = (x.dtype() == DType::f32 && x.is_contiguous() ? x : packed(x)).reshape({count, x.size(-1)});
  const int64_t most = std::clamp<int64_t>(limits().binding_bytes / size_of(DType::f32) / x.size(-1), 1, kLine * kLine);
  for (Span span{0, 0}; span.stop() < count;) {
    span = {span.stop(), std::min(most, count - span.stop())};
    if (span.count > kLine) span.count -= span.count % kLine;
    const Tensor input = packed(slice(rows, 0, span));
    const Tensor place = slice(y.reshape({count, width}), 0, span);
    const Tensor result = is_aligned(place) && queue_.can_bind(place) ? place : empty(place.shape());
    queue_.run(result, [&](ggml_context* context) { return function(context, queue_.view(input)); });
    if (result.data() != place.data()) convert(result, place);
  }
  return y;
}

Tensor Math::largest_of_rows(const Tensor& x) const {
  const Tensor input = packed(x);
  Tensor y = empty({x.size(0), 1, x.size(2)});
  const auto rows = static_cast<int>(x.size(1));
  queue_.run(y, [&](ggml_context* context) {
    return ggml_pool_2d(context, queue_.view(input), GGML_OP_POOL_MAX, 1, rows, 1, rows, 0, 0);
  });
  return y;
}

// Sorting an order gives its inverse.
Tensor Math::ranks(const Tensor& x) const {
  Tensor values = packed(x);
  for (const ggml_sort_order direction : {GGML_SORT_ORDER_DESC, GGML_SORT_ORDER_ASC}) {
    const Tensor order = empty(x.shape(), DType::i32);
    queue_.run(order, [&](ggml_context* context) { return ggml_argsort(context, queue_.view(values), direction); });
    values = packed(order);
  }
  return values;
}

Tensor Math::gather(const Tensor& matrix, const Tensor& indexes, std::optional<DType> blocks) const {
  const Tensor table = blocks ? packed_blocks(matrix) : packed(matrix);
  const Tensor rows = packed(indexes, DType::i32);
  Tensor y =
      empty({rows.size(0), blocks ? matrix.size(1) / size_of(*blocks) * block_length_of(*blocks) : matrix.size(1)});
  const auto look_up = [&](ggml_context* context) {
    return ggml_get_rows(context, blocks ? queue_.view(table, *blocks) : queue_.view(table), queue_.view(rows));
  };
  // However short a row is, it keeps a whole group of threads for about as long as this many FLOPs.
  constexpr double kFlopsPerRow = 5e4;
  queue_.run(y, look_up, kFlopsPerRow * static_cast<double>(rows.size(0)));
  return y;
}

Tensor Math::matmul(const Tensor& x, const Tensor& matrix, std::optional<DType> blocks) const {
  const Tensor input = packed(x, x.dtype());
  const Tensor weights = blocks ? packed_blocks(matrix) : packed(matrix, matrix.dtype());
  Shape shape = x.shape();
  shape.back() = matrix.size(-2);
  Tensor y = empty(shape);
  const auto product = [&](ggml_context* context) {
    ggml_tensor* node =
        ggml_mul_mat(context, blocks ? queue_.view(weights, *blocks) : queue_.view(weights), queue_.view(input));
    ggml_mul_mat_set_prec(node, GGML_PREC_F32);
    return node;
  };
  queue_.run(y, product, 2 * static_cast<double>(y.count() * x.size(-1)));
  return y;
}

Tensor Math::flash_attention(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& mask) const {
  const Tensors inputs{packed(q), packed(k, DType::f16), packed(v, DType::f16), mask ? packed(mask, DType::f16) : mask};
  Tensor y = empty({q.size(1), q.size(0), v.size(2)});
  const auto attend = [&](ggml_context* context) {
    ggml_tensor* node = ggml_flash_attn_ext(context, queue_.view(inputs[0]), queue_.view(inputs[1]),
                                            queue_.view(inputs[2]), mask ? queue_.view(inputs[3]) : nullptr, 1, 0, 0);
    ggml_flash_attn_ext_set_prec(node, GGML_PREC_F32);
    return node;
  };
  queue_.run(y, attend, 2 * static_cast<double>((q.count() + y.count()) * k.size(1)));
  return y;
}

}  // namespace mutoscope::ggml
