#include "backends/reference/reference.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "backends/reference/block_kernel.h"
#include "backends/reference/rounding.h"
#include "backends/sparse/attention.h"
#include "core/stop.h"

namespace mutoscope {
namespace {

using Row = std::vector<float>;

Row read_row(const Tensor& tensor, int64_t index = 0) {
  Row row(tensor.size(-1));
  widen(tensor.row(index), tensor.dtype(), tensor.stride(-1), tensor.size(-1), row.data());
  return row;
}

Row read_all(const Tensor& tensor) {
  const Tensor values = convert(tensor, DType::f32);
  return {values.floats().begin(), values.floats().end()};
}

void write_row(const Row& row, const Tensor& tensor, int64_t index = 0) {
  narrow(row.data(), tensor.size(-1), tensor.row(index), tensor.dtype(), tensor.stride(-1));
}

template <typename Operation>
void pair_up(const Tensor& a, const Tensor& b, const Tensor& y, Operation operation) {
  for (int64_t index = 0; index < y.row_count(); ++index) {
    Row result = read_row(a, index);
    std::ranges::transform(result, read_row(b, index), result.begin(), operation);
    write_row(result, y, index);
  }
}

double dot(const float* a, const float* b, int64_t count) {
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += double{a[i]} * b[i];
  return sum;
}

float activated(double x, Activation activation) {
  switch (activation) {
    case Activation::gelu_tanh:
      x *= 0.5 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
      break;
    case Activation::silu: x /= 1 + std::exp(-x); break;
    case Activation::relu: x = x < 0 ? 0 : x; break;
    case Activation::twice_sigmoid: x = 2 / (1 + std::exp(-x)); break;
    case Activation::sine_squared: x = std::sin(x) * std::sin(x); break;
    case Activation::gelu_erf: x *= 0.5 * std::erfc(-x / std::numbers::sqrt2); break;
    case Activation::tanh: x = std::tanh(x); break;
    case Activation::none: break;
  }
  return static_cast<float>(x);
}

// The sum of a[i] * b[i] in the order that the kernels' contract fixes: 32 lanes by fma, which are then folded in half.
float ordered_dot(const Row& a, const Row& b) {
  std::array<float, 32> lanes{};
  for (size_t i = 0; i < a.size(); ++i) lanes[i % 32] = std::fma(a[i], b[i], lanes[i % 32]);
  for (size_t half = 16; half > 0; half /= 2) {
    for (size_t i = 0; i < half; ++i) lanes[i] += lanes[i + half];
  }
  return lanes[0];
}

float inverse_rms(float sum_of_squares, int64_t count, float eps) {
  return 1 / std::sqrt(sum_of_squares / static_cast<float>(count) + eps);
}

Row normalized(Row x, const Norm& norm) {
  if (norm.kind != Norm::Kind::rms) {
    const float mean = ordered_dot(x, Row(x.size(), 1)) / static_cast<float>(x.size());
    for (float& value : x) value -= mean;
  }
  const float squares = ordered_dot(x, x);
  const float factor = norm.kind == Norm::Kind::deviation
                           ? 1 / (std::sqrt(squares / static_cast<float>(x.size())) + norm.eps)
                           : inverse_rms(squares, std::ssize(x), norm.eps);
  const Row gain = norm.gain ? read_row(norm.gain) : Row();
  const Row bias = norm.bias ? read_row(norm.bias) : Row();
  for (size_t i = 0; i < x.size(); ++i) {
    x[i] *= factor;
    if (norm.gain) x[i] *= gain[i];
    if (norm.bias) x[i] += bias[i];
  }
  return x;
}

Row rounded(Row row, DType dtype) {
  for (float& value : row) value = round_to(dtype, value);
  return row;
}

// Writing the result makes the last rounding.
Row modulated(Row n, const Row& scale, const Row& shift, DType dtype) {
  for (size_t i = 0; i < n.size(); ++i) n[i] = round_to(dtype, n[i] * round_to(dtype, 1 + scale[i])) + shift[i];
  return n;
}

// `rope` holds cos and sin for each pair.
void rotate(Row& y, const Row& rope, bool interleaved) {
  const size_t pairs = rope.size() / 2;
  for (size_t pair = 0; pair < pairs; ++pair) {
    float& first = y[interleaved ? 2 * pair : pair];
    float& second = y[interleaved ? 2 * pair + 1 : pair + pairs];
    const float cos = rope[2 * pair];
    const float sin = rope[2 * pair + 1];
    const float y1 = first;
    first = std::fma(cos, y1, -sin * second);
    second = std::fma(sin, y1, cos * second);
  }
}

// Adds x * transpose(matrix) to one token's sums.
void add_product(const Row& x, const Packed& matrix, const Row& weights, std::vector<double>& sums) {
  const auto* rounded = dynamic_cast<const EightBitMatrix*>(&matrix);
  if (rounded == nullptr) {
    for (size_t o = 0; o < sums.size(); ++o) sums[o] += dot(x.data(), &weights[o * x.size()], std::ssize(x));
    return;
  }
  const auto [input, scale] = rounded->stored ? eight_bit::round_for_stored(x, rounded->stored->rotation)
                                              : eight_bit::round_row(x, rounded->format, eight_bit::Side::activations);
  for (size_t o = 0; const float own_scale : rounded->scales.floats()) {
    sums[o] += static_cast<float>(dot(input.data(), &weights[o * input.size()], std::ssize(input))) * own_scale * scale;
    ++o;
  }
}

Row weights_of(const BlockMatrix& matrix) {
  Row weights;
  Row row(matrix.shape[1]);
  for (const EncodedPart& part : matrix.parts) {
    for (int64_t index = 0; index < part.rows(); ++index) {
      decode_codes(part, index, row);
      weights.insert(weights.end(), row.begin(), row.end());
    }
  }
  return weights;
}

Row weights_of(const Packed& matrix) {
  if (const auto* blocks = dynamic_cast<const BlockMatrix*>(&matrix)) return weights_of(*blocks);
  const auto* rounded = dynamic_cast<const EightBitMatrix*>(&matrix);
  return read_all(rounded != nullptr ? rounded->values : dynamic_cast<const PackedTensor&>(matrix).values);
}

class ReferenceBackend final : public Backend {
 public:
  std::string name() const override { return "reference"; }
  std::string device() const override { return "one thread of scalar code"; }
  bool multiplies(DType /*format*/) const override { return true; }

  void watch(const std::stop_token& stop) override { stop_ = stop; }

  Tensor allocate(Shape shape, DType dtype) override { return Tensor::empty(std::move(shape), dtype); }

  std::unique_ptr<Packed> pack_matrix(const Tensor& host, DType dtype) override {
    return std::make_unique<PackedTensor>(host.shape(), dtype, convert(host, dtype));
  }

  std::unique_ptr<Packed> pack_eight_bit(const Tensor& matrix, DType format, DType dtype) override {
    const Tensor values = Tensor::empty({matrix.size(0), round_up(matrix.size(1), eight_bit::kBlock)});
    const Tensor scales = Tensor::empty({matrix.size(0)});
    for (int64_t o = 0; o < matrix.size(0); ++o) {
      const auto [row, scale] = eight_bit::round_row(read_row(matrix, o), format, eight_bit::Side::weights);
      write_row(row, values, o);
      scales.floats()[o] = scale;
    }
    return std::make_unique<EightBitMatrix>(matrix.shape(), dtype, format, values, scales);
  }

  std::unique_ptr<EightBitMatrix> pack_integers(std::span<const EncodedPart> parts, DType dtype) override {
    const Shape shape = shape_of(parts);
    const Tensor values = Tensor::zeros({shape[0], round_up(shape[1], eight_bit::kBlock)});
    const Tensor scales = Tensor::empty({shape[0]});
    for (int64_t o = 0; const EncodedPart& part : parts) {
      for (int64_t row = 0; row < part.rows(); ++row, ++o) {
        decode_codes(part, row, values[o].floats().first(shape[1]));
        scales.floats()[o] = part.row_factors.floats()[row];
      }
    }
    return std::make_unique<EightBitMatrix>(shape, dtype, DType::i8, values, scales);
  }

  std::unique_ptr<Packed> pack_filter(const Tensor& host, DType dtype) override {
    // [taps, out, rows, columns, in]
    return std::make_unique<PackedTensor>(host.shape(), dtype, convert(host.permute({2, 0, 3, 4, 1}), dtype));
  }

  void copy(const Tensor& x, const Tensor& y) override { copy_elements(x, y); }

  void dequantize(const EncodedPart& part, const Tensor& y) override {
    Row values(part.codes_in_a_row());
    for (int64_t index = 0; index < y.size(0); ++index) {
      const std::span<const float> own = decode_row(part, index, y.size(1), values);
      write_row({own.begin(), own.end()}, y, index);
    }
  }

  void add(const Tensor& a, const Tensor& b, const Tensor& y) override { pair_up(a, b, y, std::plus()); }
  void multiply(const Tensor& a, const Tensor& b, const Tensor& y) override { pair_up(a, b, y, std::multiplies()); }

  void resample(const Tensor& x, const Resampling& options, const Tensor& y) override {
    const int64_t phases = options.taps.size(0);
    for (int64_t index = 0; index < y.size(0); ++index) {
      Row sum(y.size(1));
      for (int64_t at = index / phases * options.step + options.first;
           const float tap : read_row(options.taps, index % phases)) {
        const Row sample = read_row(x, std::clamp<int64_t>(at++, 0, x.size(0) - 1));
        for (size_t i = 0; i < sum.size(); ++i) sum[i] += tap * sample[i];
      }
      write_row(sum, y, index);
    }
  }

  void activate(const Tensor& x, Activation activation, const Tensor& y) override {
    for (int64_t index = 0; index < y.row_count(); ++index) {
      Row row = read_row(x, index);
      for (float& value : row) value = activated(value, activation);
      write_row(row, y, index);
    }
  }

  void linear(const Tensor& x, const Packed& matrix, const Epilogue& epilogue, const Tensor& y) override {
    const int64_t out = matrix.shape[0];
    std::vector<std::pair<Term, Row>> products{{{x, &matrix}, weights_of(matrix)}};
    for (const Term& term : epilogue.terms) products.emplace_back(term, weights_of(*term.matrix));
    const Row bias = epilogue.bias ? read_row(epilogue.bias) : Row(out, 0);
    for (int64_t token = 0; token < x.size(0); ++token) {
      std::vector<double> sums(bias.begin(), bias.end());
      throw_if_stopped(stop_);
      for (const auto& [term, weights] : products) add_product(read_row(term.x, token), *term.matrix, weights, sums);
      const Row gate = epilogue.gate ? read_row(epilogue.gate, token) : Row(out, 1);
      Row output = epilogue.residual ? read_row(epilogue.residual, token) : Row(out, 0);
      for (int64_t o = 0; o < out; ++o) {
        output[o] += gate[o] * activated(sums[o], epilogue.activation);
      }
      write_row(output, y, token);
    }
  }

  void convolve(std::span<const Tensor> frames, const Packed& filter, const Convolution& options,
                const Tensor& y) override {
    const Tensor& taps = dynamic_cast<const PackedTensor&>(filter).values;
    std::ranges::fill(y.floats(), 0.0F);
    if (options.bias) add(y, options.bias.broadcast(y.shape()), y);
    if (options.residual) add(y, options.residual, y);
    for (int64_t tap = taps.size(0) - std::ssize(frames); const Tensor& frame : frames) {
      add_convolution(frame, taps[tap++], options.padding, y);
    }
  }

  void attention(const Tensor& q, const Tensor& k, const Tensor& v, const Softmax& softmax, const Tensor& y) override {
    const int64_t keys = k.size(0);
    const int64_t dim = q.size(2);
    for (int64_t head = 0; head < q.size(1); ++head) {
      const Row head_keys = read_all(k.select(1, head));                    // [keys, dim]
      const Row head_values = read_all(v.select(1, head).permute({1, 0}));  // [dim, keys]
      for (int64_t token = 0; token < q.size(0); ++token) {
        throw_if_stopped(stop_);
        const Row query = read_row(q[token][head]);
        Row weights = softmax.bias ? read_row(softmax.bias[head][token]) : Row(keys, 0);
        for (int64_t key = 0; key < keys; ++key) {
          weights[key] += static_cast<float>(softmax.scale * dot(query.data(), &head_keys[key * dim], dim));
        }
        const float largest = std::ranges::max(weights);
        double total = 0;
        for (float& weight : weights) {
          weight = std::exp(weight - largest);
          total += weight;
        }
        Row output(dim);
        for (int64_t i = 0; i < dim; ++i) {
          output[i] = static_cast<float>(dot(weights.data(), &head_values[i * keys], keys) / total);
        }
        write_row(output, y[token][head]);
      }
    }
  }

  bool skips_blocks() const override { return true; }

  int64_t sparse_scratch_bytes(const Tensor& q, const Tensor& k) const override {
    return sparse::scratch_bytes(1, q, k);
  }

  SparseTally sparse_attention(const Tensor& q, const Tensor& k, const Tensor& v, const Softmax& softmax,
                               const Sparsity& sparsity, const Tensor& y) override {
    return sparse::attention(*reference::create_block_kernel(softmax.scale, stop_), q, k, v, softmax, sparsity, y);
  }

  void attention_received(const Tensor& q, int64_t group, const Tensor& k, float scale, const Tensor& y) override {
    const int64_t keys = k.size(0);
    const int64_t dim = q.size(2);
    for (int64_t head = 0; head < q.size(1); ++head) {
      const Row head_keys = read_all(k.select(1, head));
      Row received(keys, 0);
      for (int64_t first = 0; first < q.size(0); first += group) {
        throw_if_stopped(stop_);
        std::vector<double> weights(keys, -std::numeric_limits<double>::infinity());
        for (int64_t row = first; row < first + group; ++row) {
          const Row query = read_row(q[row][head]);
          for (int64_t key = 0; key < keys; ++key)
            weights[key] = std::max(weights[key], scale * dot(query.data(), &head_keys[key * dim], dim));
        }
        const double largest = std::ranges::max(weights);
        double total = 0;
        for (double& weight : weights) {
          weight = std::exp(weight - largest);
          total += weight;
        }
        for (int64_t key = 0; key < keys; ++key) received[key] += static_cast<float>(weights[key] / total);
      }
      write_row(received, y, head);
    }
  }

  void normalize(const Tensor& x, const Norm& norm, Activation activation, const Tensor& y) override {
    for (int64_t index = 0; index < y.row_count(); ++index) {
      Row row = normalized(read_row(x, index), norm);
      for (float& value : row) value = activated(value, activation);
      write_row(row, y, index);
    }
  }

  void sum_squares(const Tensor& x, const Tensor& y) override {
    for (int64_t index = 0; index < x.row_count(); ++index) {
      const Row row = read_row(x, index);
      y.floats()[index] = ordered_dot(row, row);
    }
  }

  void norm_modulate(const Tensor& x, const Norm& norm, const Tensor& shift, const Tensor& scale,
                     std::span<const Segment> segments, const Tensor& y) override {
    const DType type = y.dtype();
    for (int64_t token = 0; token < x.size(0); ++token) {
      Row n = rounded(normalized(read_row(x, token), norm), type);
      if (const int64_t row = row_of(segments, token); row >= 0) {
        n = modulated(n, rounded(read_row(scale, row), type), rounded(read_row(shift, row), type), type);
      }
      write_row(n, y, token);
    }
  }

  void scale_shift(const Tensor& x, const Tensor& scale, const Tensor& shift, const Tensor& y) override {
    for (int64_t token = 0; token < x.row_count(); ++token) {
      const auto row_from = [&](const Tensor& table) {
        const Row row = read_row(table, token / (x.size(1) / table.size(1)));
        return table.dtype() == DType::f32 ? row : rounded(row, x.dtype());
      };
      write_row(modulated(read_row(x, token), row_from(scale), row_from(shift), x.dtype()), y, token);
    }
  }

  void rms_rope(const Tensor& x, const RmsRope& options) override {
    const int64_t dim = x.size(3);
    const Row gain = read_row(options.gain);
    for (int64_t batch = 0; batch < x.size(0); ++batch) {
      for (int64_t token = 0; token < x.size(1); ++token) {
        const Tensor heads = x[batch][token];
        const Row whole = read_all(heads);
        const Row rope = options.rope ? read_all(options.rope[batch][token]) : Row();
        const float shared_factor =
            options.sum_of_squares
                ? inverse_rms(read_row(options.sum_of_squares, batch)[token], options.full_width, options.eps)
                : inverse_rms(ordered_dot(whole, whole), heads.count(), options.eps);
        for (int64_t head = 0; head < x.size(2); ++head) {
          Row y = read_row(heads, head);
          const float factor = options.across_heads ? shared_factor : inverse_rms(ordered_dot(y, y), dim, options.eps);
          const int64_t first_gain = options.across_heads ? head * dim : 0;
          for (int64_t i = 0; i < dim; ++i) y[i] = round_to(x.dtype(), y[i] * factor * gain[first_gain + i]);
          rotate(y, rope, options.interleaved);
          write_row(y, heads, head);
        }
      }
    }
  }

  void split_rope(const Tensor& x, const SplitRope& options) override {
    const int64_t half = x.size(3) / 2;
    const int64_t axes = std::ssize(options.tables);
    for (int64_t index = 0; index < x.row_count(); ++index) {
      const int64_t head = index % x.size(2);
      const int64_t token = index / x.size(2) % x.size(1);
      Row y = read_row(x, index);
      for (int64_t i = options.unrotated_pairs(head, half); i < half; ++i) {
        const int64_t slot = (options.head_start + head) * half + i - options.pad;
        const AxisTable& table = options.tables[slot % axes];
        const auto entry = [&](const Tensor& values) {
          return read_all(values[options.position(token, table.axis)][slot / axes])[0];
        };
        const float cos = entry(table.cos);
        const float sin = entry(table.sin);
        const float x1 = y[i];
        const float x2 = y[i + half];
        y[i] = round_to(table.cos.dtype(), x1 * cos) - x2 * sin;
        y[i + half] = round_to(table.cos.dtype(), x2 * cos) + x1 * sin;
      }
      write_row(y, x, index);
    }
  }

 private:
  // frame [height, width, in]; filter [out, rows, columns, in]
  void add_convolution(const Tensor& frame, const Tensor& filter, int64_t padding, const Tensor& y) const {
    const Tensor padded = Tensor::zeros({frame.size(0) + 2 * padding, frame.size(1) + 2 * padding, frame.size(2)});
    copy_elements(frame, padded.slice(0, padding, padding + frame.size(0)).slice(1, padding, padding + frame.size(1)));
    const Row weights = read_all(filter);
    float* output = y.floats().data();
    for (int64_t row = 0; row < y.size(0); ++row) {
      for (int64_t column = 0; column < y.size(1); ++column) {
        throw_if_stopped(stop_);
        const Row window =
            read_all(padded.slice(0, row, row + filter.size(1)).slice(1, column, column + filter.size(2)));
        for (int64_t out = 0; out < y.size(2); ++out) {
          *output++ += static_cast<float>(dot(window.data(), &weights[out * window.size()], std::ssize(window)));
        }
      }
    }
  }

  std::stop_token stop_;  // a matmul or an attention can take minutes here
};

}  // namespace

std::unique_ptr<Backend> create_reference_backend() { return std::make_unique<ReferenceBackend>(); }

}  // namespace mutoscope
