#include "backends/cuda/products.h"

#include <algorithm>

#include "core/text.h"
#include "mutoscope/error.h"

namespace mutoscope::cuda {
namespace {

// Elements in 16 bytes of the narrowest type.
constexpr int64_t kGroup = 8;
// An 8-bit matrix has rows in multiples of this, so that tensor cores take any count of outputs.
constexpr int64_t kEightBitRows = 16;
// A multiple of the library's tiles.
constexpr int64_t kTileRows = 256;

const Tensor& values_of(const Packed& packed) { return dynamic_cast<const PackedTensor&>(packed).values; }

// Of an operand that may be absent, as a batch of one.
Tensor rows_between(const Tensor& x, int64_t first, int64_t last) {
  return x ? x.slice(0, first, last).unsqueeze(0) : x;
}

std::vector<Product> terms_between(const Epilogue& epilogue, int64_t first, int64_t last) {
  std::vector<Product> parts;
  parts.reserve(epilogue.terms.size() + 1);
  for (const Term& term : epilogue.terms) {
    parts.push_back({rows_between(term.x, first, last), values_of(*term.matrix).unsqueeze(0)});
  }
  return parts;
}

// All but the terms.
Epilogue rest_between(const Epilogue& epilogue, int64_t first, int64_t last) {
  return {epilogue.bias, epilogue.activation, rows_between(epilogue.gate, first, last),
          rows_between(epilogue.residual, first, last)};
}

// cuBLASLt adds before it activates. It has no gate, but one that all tokens share can join the columns' scales. Side
// branches are summed into y first, and so are rounded to its type, as PEFT's are. That rules them out with a residual,
// which may be y and must survive a refusal.
bool can_fuse(const Epilogue& epilogue, bool has_scales) {
  const bool is_only_affine = epilogue.terms.empty() && epilogue.activation == Activation::none;
  if (epilogue.gate && (!has_scales || epilogue.gate.stride(0) != 0)) return false;
  return is_only_affine || !(epilogue.gate || epilogue.residual);
}

}  // namespace

void Products::multiply(const Product& product) const {
  // Our own kernel takes some tenths of a second for this many products, and would take days for a video.
  constexpr int64_t kMostOwnProducts = int64_t{1} << 36;
  if (blas_.multiply(product)) return;
  if (product.x.dtype() != DType::f32) {
    const Tensor sums = aligned_rows(product.y.shape(), DType::f32);
    multiply({kernels_.contiguous(product.x, DType::f32), kernels_.contiguous(product.matrix, DType::f32), sums});
    return kernels_.combine(sums, {.residual = product.addend}, product.y);
  }
  if (product.y.count() * product.x.size(2) > kMostOwnProducts) {
    throw RunError(concat("cuBLASLt can't multiply ", to_string(product.x.shape()), " by ",
                          to_string(product.matrix.shape()),
                          " on this GPU. Update the driver and cuBLAS, or use --backend cpu"));
  }
  kernels_.product(product.x, product.matrix, product.addend, product.y);
}

// bf16 holds every value of 8 bits exactly.
Tensor Products::eight_bit_sums(const Tensor& x, const Tensor& matrix) const {
  const Shape shape{1, x.size(1), matrix.size(1)};
  if (Tensor sums = device_.allocate(shape, sum_type_of(x.dtype())); blas_.multiply({x, matrix, sums})) return sums;
  const auto widened = [this](const Tensor& codes) {
    Tensor values = device_.allocate(codes.shape(), DType::bf16);
    kernels_.dequantize({.codes = codes[0], .dtype = codes.dtype()}, values[0]);
    return values;
  };
  Tensor sums = device_.allocate(shape, DType::f32);
  multiply({widened(x), widened(matrix), sums});
  return sums;
}

Tensor Products::aligned_rows(Shape shape, DType dtype) const {
  const int64_t width = std::exchange(shape.back(), round_up(shape.back(), kGroup));
  return device_.allocate(std::move(shape), dtype).slice(-1, 0, width);
}

Tensor Products::sum_of(std::span<const Product> parts) const {
  if (parts.empty()) return {};
  Tensor sums = aligned_rows({1, parts[0].x.size(1), parts[0].matrix.size(1)}, DType::f32);
  for (const Product& part : parts) multiply({part.x, part.matrix, sums, &part == parts.data() ? Tensor() : sums});
  return sums;
}

void Products::linear(const Tensor& x, const Packed& matrix, const Epilogue& epilogue, const Tensor& y) const {
  if (const auto* rounded = dynamic_cast<const EightBitMatrix*>(&matrix))
    return eight_bit_linear(x, *rounded, epilogue, y);
  const int64_t widest = std::max({x.stride(0), y.stride(0), y.size(1), int64_t{1}});
  const int64_t most_fused = std::max<int64_t>(limits_.elements / widest, 1);
  const int64_t most_summed = std::clamp<int64_t>(limits_.slice_bytes / size_of(DType::f32) / y.size(1), 1, most_fused);
  bool fuses = can_fuse(epilogue, false);
  for (int64_t first = 0; first < x.size(0);) {
    const int64_t last = std::min(first + (fuses ? most_fused : most_summed), x.size(0));
    std::vector<Product> parts = terms_between(epilogue, first, last);
    parts.push_back({rows_between(x, first, last), values_of(matrix).unsqueeze(0)});
    const Epilogue rest = rest_between(epilogue, first, last);
    const Tensor rows = rows_between(y, first, last);
    if (fuses) {
      fuses = try_fused_linear(parts, rest, rows);
      if (!fuses) continue;
    } else {
      kernels_.combine(sum_of(parts), rest, rows);
    }
    first = last;
  }
}

// The rows past the matrix's own are never written, and their sums never used.
std::unique_ptr<EightBitMatrix> Products::empty_eight_bit(const Shape& shape, DType format, DType dtype) const {
  const int64_t rows = round_up(shape[0], kEightBitRows);
  return std::make_unique<EightBitMatrix>(shape, dtype, format,
                                          device_.allocate({rows, round_up(shape[1], eight_bit::kBlock)}, format),
                                          device_.allocate({rows}, DType::f32));
}

// A slice holds its rounded tokens and their scales. Unless cuBLASLt takes the epilogue, it also holds their sums, and
// those of the side branches.
void Products::eight_bit_linear(const Tensor& x, const EightBitMatrix& matrix, const Epilogue& epilogue,
                                const Tensor& y) const {
  const int64_t columns = matrix.values.size(0);
  const int64_t depth = matrix.values.size(1);
  const auto most_rows = [&](int64_t floats) {
    const int64_t most = std::min(limits_.slice_bytes / (depth + floats * size_of(DType::f32)),
                                  limits_.elements / std::max({y.stride(0), columns, depth}));
    return most > kTileRows ? most - most % kTileRows : std::max<int64_t>(most, 1);
  };
  bool fuses = blas_.applies_scales(matrix.format) && columns == y.size(1) && can_fuse(epilogue, true);
  for (int64_t first = 0; first < x.size(0);) {
    const int64_t last =
        std::min(first + most_rows(fuses ? 1 : 1 + (epilogue.terms.empty() ? 1 : 2) * columns), x.size(0));
    const Tensor tokens = device_.allocate({1, last - first, depth}, matrix.format);
    const Tensor scales = device_.allocate({last - first}, DType::f32);
    if (matrix.stored) {
      kernels_.round_for_stored(x.slice(0, first, last), matrix.stored->rotation, tokens[0], scales);
    } else {
      kernels_.round(x.slice(0, first, last), eight_bit::Side::activations, tokens[0], scales);
    }
    std::vector<Product> parts = terms_between(epilogue, first, last);
    const Epilogue rest = rest_between(epilogue, first, last);
    const Tensor rows = rows_between(y, first, last);
    if (fuses) {
      parts.push_back(
          {.x = tokens, .matrix = matrix.values.unsqueeze(0), .column_scales = matrix.scales, .row_scales = scales});
      fuses = try_fused_linear(parts, rest, rows);
      if (!fuses) continue;
    } else {
      kernels_.combine(eight_bit_sums(tokens, matrix.values.unsqueeze(0)), {matrix.scales, scales}, sum_of(parts), rest,
                       rows);
    }
    first = last;
  }
}

bool Products::try_fused_linear(const std::vector<Product>& parts, const Epilogue& epilogue, const Tensor& y) const {
  Product product = parts.back();
  product.y = y;
  product.addend = parts.size() > 1 ? y : epilogue.residual;
  product.bias = epilogue.bias;
  product.activation = epilogue.activation;
  if (!blas_.may_take(product)) return false;
  const auto gated = [&](const Tensor& row, DType dtype) {
    Tensor result = device_.allocate(row.shape(), dtype);
    kernels_.combine(row, {.gate = epilogue.gate ? epilogue.gate[0][0] : Tensor()}, result);
    return result;
  };
  if (epilogue.bias) product.bias = gated(epilogue.bias, bias_type_of(product));
  if (epilogue.gate) product.column_scales = gated(product.column_scales, DType::f32);
  for (size_t i = 0; i + 1 < parts.size(); ++i) multiply({parts[i].x, parts[i].matrix, y, i == 0 ? Tensor() : y});
  return blas_.multiply(product);
}

// [out, rows, columns, taps * in], with zeros after the outputs and after each tap's inputs, up to a whole group.
Tensor Products::pack_filter(const Tensor& filter) const {
  const int64_t out = round_up(filter.size(0), kGroup);
  const int64_t in = round_up(filter.size(1), kGroup);
  const Tensor packed = device_.allocate({out, filter.size(3), filter.size(4), filter.size(2), in}, filter.dtype());
  kernels_.clear(packed);
  kernels_.copy(filter.permute({0, 3, 4, 2, 1}), packed.slice(0, 0, filter.size(0)).slice(4, 0, filter.size(1)));
  return packed.reshape({out, filter.size(3), filter.size(4), filter.size(2) * in});
}

// The frames are laid side by side in the channels, inside their padding, which makes it one 2-D convolution.
void Products::convolve(std::span<const Tensor> frames, const Packed& filter, const Convolution& options,
                        const Tensor& y) {
  const Tensor& weights = values_of(filter);
  const int64_t height = frames[0].size(0);
  const int64_t width = frames[0].size(1);
  const int64_t in = frames[0].size(2);
  const int64_t taps = filter.shape[2];
  const int64_t pad = options.padding;
  const Tensor x = device_.allocate({height + 2 * pad, width + 2 * pad, weights.size(3)}, filter.dtype);
  if (std::ssize(frames) < taps || in % kGroup != 0) {
    kernels_.clear(x);
  } else {
    for (const int axis : {0, 1}) {
      kernels_.clear(x.slice(axis, 0, pad));
      kernels_.clear(x.slice(axis, x.size(axis) - pad, x.size(axis)));
    }
  }
  const Tensor inside = x.slice(0, pad, pad + height).slice(1, pad, pad + width).unflatten(2, {taps, x.size(2) / taps});
  for (int64_t tap = taps - std::ssize(frames); const Tensor& frame : frames) {
    kernels_.copy(frame, inside.select(2, tap++).slice(2, 0, in));
  }
  // cuDNN's tuned engines write the type that they read.
  Tensor sums = device_.allocate({y.size(0), y.size(1), weights.size(0)}, filter.dtype);
  if (!paths_.has(Path::convolution) || !dnn_.convolve(x, weights, sums)) {
    sums = {};
    sums = convolve_by_products(x, weights);
  }
  kernels_.combine(sums.slice(2, 0, y.size(2)), {.bias = options.bias, .residual = options.residual}, y);
}

// With the pixels in one list, each place in the filter sees that list shifted. Sums that wrap round an edge are
// dropped.
Tensor Products::convolve_by_products(const Tensor& x, const Tensor& filter) const {
  const int64_t width = x.size(1);
  const Tensor sums = device_.allocate({x.size(0) - filter.size(1) + 1, width, filter.size(0)}, DType::f32);
  const Tensor pixels = x.reshape({x.size(0) * width, x.size(2)});
  const Tensor outputs = sums.reshape({sums.size(0) * width, sums.size(2)});
  const int64_t count = outputs.size(0) - filter.size(2) + 1;
  const int64_t most = std::max<int64_t>(limits_.elements / std::max(x.size(2), sums.size(2)), 1);
  for (int64_t first = 0; first < count; first += most) {
    const int64_t last = std::min(first + most, count);
    const Tensor part = rows_between(outputs, first, last);
    for (int64_t row = 0; row < filter.size(1); ++row) {
      for (int64_t column = 0; column < filter.size(2); ++column) {
        const int64_t shift = row * width + column;
        multiply({rows_between(pixels, first + shift, last + shift),
                  filter.select(2, column).select(1, row).unsqueeze(0), part, row + column == 0 ? Tensor() : part});
      }
    }
  }
  return sums.slice(1, 0, width - filter.size(2) + 1);
}

}  // namespace mutoscope::cuda
