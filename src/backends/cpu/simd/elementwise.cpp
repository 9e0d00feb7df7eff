// Conversions, elementwise work and the epilogue of a matmul.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/elementwise.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mutoscope::simd::HWY_NAMESPACE {
namespace {

const char* target_name() { return hwy::TargetName(HWY_TARGET); }

void convert(const std::byte* from, DType from_type, std::byte* to, DType to_type, int64_t count) {
  if (from_type == to_type) {
    std::memcpy(to, from, count * size_of(to_type));
    return;
  }
  with_type(from_type, [=]<typename From>(From*) HWY_ATTR {
    with_type(to_type, [=]<typename To>(To*) HWY_ATTR {
      const auto* source = reinterpret_cast<const From*>(from);
      auto* target = reinterpret_cast<To*>(to);
      for_vectors(0, count, [=](auto at) HWY_ATTR { at.store(at.load(source), target); });
    });
  });
}

void negate(std::byte* memory, int64_t bytes) {
  auto* words = reinterpret_cast<float*>(memory);
  for_vectors(0, bytes / 4, [=](auto at) HWY_ATTR { at.store(hn::Neg(at.load(words)), words); });
}

// A row of any stride.
void read(const Tensor& tensor, int64_t index, float* values) {
  if (tensor.stride(-1) != 1)
    return widen(tensor.row(index), tensor.dtype(), tensor.stride(-1), tensor.size(-1), values);
  convert(tensor.row(index), tensor.dtype(), reinterpret_cast<std::byte*>(values), DType::f32, tensor.size(-1));
}

void write(const float* values, const Tensor& tensor, int64_t index) {
  if (tensor.stride(-1) != 1)
    return narrow(values, tensor.size(-1), tensor.row(index), tensor.dtype(), tensor.stride(-1));
  convert(reinterpret_cast<const std::byte*>(values), DType::f32, tensor.row(index), tensor.dtype(), tensor.size(-1));
}

void copy(const Tensor& x, const Tensor& y, Range rows) {
  const bool contiguous_rows = x.stride(-1) == 1 && y.stride(-1) == 1;
  std::vector<float> values(contiguous_rows ? 0 : y.size(-1));
  for (int64_t index = rows.begin; index < rows.end; ++index) {
    if (contiguous_rows) {
      convert(x.row(index), x.dtype(), y.row(index), y.dtype(), y.size(-1));
    } else {
      read(x, index, values.data());
      write(values.data(), y, index);
    }
  }
}

void pair_up(const Tensor& a, Pairing pairing, const Tensor& b, const Tensor& y, Range rows) {
  std::vector<float> left(y.size(-1));
  std::vector<float> right(y.size(-1));
  for (int64_t index = rows.begin; index < rows.end; ++index) {
    read(a, index, left.data());
    read(b, index, right.data());
    for_vectors(0, y.size(-1), [&](auto at) HWY_ATTR {
      const Vector u = at.load(left.data());
      const Vector v = at.load(right.data());
      at.store(pairing == Pairing::add ? hn::Add(u, v) : hn::Mul(u, v), left.data());
    });
    write(left.data(), y, index);
  }
}

void resample(const Tensor& x, const Resampling& options, const Tensor& y, Range rows) {
  const int64_t phases = options.taps.size(0);
  const int64_t count = options.taps.size(1);
  const int64_t last = x.size(0) - 1;
  const int64_t stride = x.stride(0);
  with_type(x.dtype(), [&]<typename T>(T*) HWY_ATTR {
    const T* samples = row_as<T>(x);
    for (int64_t index = rows.begin; index < rows.end; ++index) {
      const float* taps = row_as<float>(options.taps, index % phases);
      const int64_t first = index / phases * options.step + options.first;
      for_vectors(0, y.size(1), [=, result = row_as<T>(y, index)](auto at) HWY_ATTR {
        Vector sum = splat(0);
        for (int64_t j = 0; j < count; ++j) {
          sum = hn::MulAdd(splat(taps[j]), at.load(samples + std::clamp<int64_t>(first + j, 0, last) * stride), sum);
        }
        at.store(sum, result);
      });
    }
  });
}

void activate(const Tensor& x, Activation activation, const Tensor& y, Range rows) {
  std::vector<float> row(y.size(-1));
  for (int64_t index = rows.begin; index < rows.end; ++index) {
    read(x, index, row.data());
    for_vectors(0, y.size(-1),
                [&](auto at) HWY_ATTR { at.store(activated(at.load(row.data()), activation), row.data()); });
    write(row.data(), y, index);
  }
}

// The rows of one tile of an optional matrix, as f32. A vector serves for every row.
class TileRows {
 public:
  TileRows(const Tensor& matrix, int64_t row, int64_t column, int64_t width) : width_(width) {
    if (!matrix) return;
    dtype_ = matrix.dtype();
    stride_ = matrix.rank() == 2 ? matrix.stride(0) * size_of(dtype_) : 0;
    bytes_ = width * size_of(dtype_);
    next_ = matrix.data() + row * stride_ + column * size_of(dtype_);
    if (dtype_ != DType::f32) buffer_.resize(width);
  }

  // Null if the matrix is absent.
  HWY_INLINE const float* next() {
    const std::byte* row = next_;
    next_ += stride_;
    if (stride_ != 0) prefetch(row + kRowsAhead * stride_, bytes_);
    if (buffer_.empty()) return reinterpret_cast<const float*>(row);
    convert(row, dtype_, reinterpret_cast<std::byte*>(buffer_.data()), DType::f32, width_);
    return buffer_.data();
  }

  static constexpr int64_t kRowsAhead = 3;

 private:
  int64_t width_;
  DType dtype_ = DType::f32;
  int64_t stride_ = 0;
  int64_t bytes_ = 0;
  const std::byte* next_ = nullptr;
  std::vector<float> buffer_;
};

void finish_product(const Tensor& sums, const Epilogue& epilogue, const Tensor& y, int64_t row, int64_t column) {
  const int64_t width = sums.size(1);
  TileRows biases(epilogue.bias, row, column, width);
  TileRows gates(epilogue.gate, row, column, width);
  TileRows residuals(epilogue.residual, row, column, width);
  const Activation activation = epilogue.activation;
  const float* bias = biases.next();
  with_type(y.dtype(), [&]<typename T>(T*) HWY_ATTR {
    const float* sum = row_as<float>(sums);
    T* result = row_as<T>(y, row) + column;
    for (int64_t i = 0; i < sums.size(0); ++i, sum += sums.stride(0), result += y.stride(0)) {
      prefetch(result + TileRows::kRowsAhead * y.stride(0), width);
      for_vectors(0, width, [=, gate = gates.next(), residual = residuals.next()](auto at) HWY_ATTR {
        Vector v = at.load(sum);
        if (bias != nullptr) v = hn::Add(v, at.load(bias));
        if (activation != Activation::none) v = activated(v, activation);
        if (gate != nullptr) v = hn::Mul(v, at.load(gate));
        if (residual != nullptr) v = hn::Add(v, at.load(residual));
        at.store(v, result);
      });
    }
  });
}

}  // namespace
}  // namespace mutoscope::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mutoscope::simd {

HWY_EXPORT(target_name);
HWY_EXPORT(convert);
HWY_EXPORT(negate);
HWY_EXPORT(copy);
HWY_EXPORT(pair_up);
HWY_EXPORT(resample);
HWY_EXPORT(activate);
HWY_EXPORT(finish_product);

const char* target_name() { return HWY_DYNAMIC_DISPATCH(target_name)(); }

void convert(const std::byte* from, DType from_type, std::byte* to, DType to_type, int64_t count) {
  HWY_DYNAMIC_DISPATCH(convert)(from, from_type, to, to_type, count);
}

void negate(std::byte* memory, int64_t bytes) { HWY_DYNAMIC_DISPATCH(negate)(memory, bytes); }

void copy(const Tensor& x, const Tensor& y, Range rows) { HWY_DYNAMIC_DISPATCH(copy)(x, y, rows); }

void pair_up(const Tensor& a, Pairing pairing, const Tensor& b, const Tensor& y, Range rows) {
  HWY_DYNAMIC_DISPATCH(pair_up)(a, pairing, b, y, rows);
}

void resample(const Tensor& x, const Resampling& options, const Tensor& y, Range rows) {
  HWY_DYNAMIC_DISPATCH(resample)(x, options, y, rows);
}

void activate(const Tensor& x, Activation activation, const Tensor& y, Range rows) {
  HWY_DYNAMIC_DISPATCH(activate)(x, activation, y, rows);
}

void finish_product(const Tensor& sums, const Epilogue& epilogue, const Tensor& y, int64_t row, int64_t column) {
  HWY_DYNAMIC_DISPATCH(finish_product)(sums, epilogue, y, row, column);
}

}  // namespace mutoscope::simd
#endif
