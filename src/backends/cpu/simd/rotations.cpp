// Rotary positions.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/rotations.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mutoscope::simd::HWY_NAMESPACE {
namespace {

// One token's rotation, arranged once for all of its heads.
class Rotation {
 public:
  Rotation(int64_t pairs, bool interleaved) : pairs_(pairs), interleaved_(interleaved), table_(2 * pairs) {}

  // `rope` holds cos and sin for each pair.
  void set(const float* rope) {
    rope_ = rope;
    for (int64_t pair = 0; pair < pairs_; ++pair) {
      // Interleaved: the factors of a pair's second channel, -sin and cos. Otherwise all of cos, then all of sin.
      table_[interleaved_ ? 2 * pair + 1 : pair] = rope[2 * pair];
      table_[interleaved_ ? 2 * pair : pair + pairs_] = interleaved_ ? -rope[2 * pair + 1] : rope[2 * pair + 1];
    }
  }

  template <typename T>
  HWY_INLINE void scale_and_rotate(T* head, int64_t dim, float factor, const float* gain) const {
    const auto normalized = [=](auto at, int64_t offset) HWY_ATTR {
      return round_as<T>(hn::Mul(hn::Mul(at.load(head + offset), splat(factor)), at.load(gain + offset)));
    };
    const float* table = table_.data();
    if (interleaved_) {
      for_vectors(0, 2 * pairs_, [=, rope = rope_](auto at) HWY_ATTR {
        const Vector y = normalized(at, 0);
        at.store(fused_multiply_add(at.load(rope), hn::DupEven(y), hn::Mul(at.load(table), hn::DupOdd(y))), head);
      });
    } else {
      for_vectors(0, pairs_, [=, pairs = pairs_](auto at) HWY_ATTR {
        const Vector y1 = normalized(at, 0);
        const Vector y2 = normalized(at, pairs);
        const Vector cos = at.load(table);
        const Vector sin = at.load(table + pairs);
        at.store(fused_multiply_add(cos, y1, hn::Mul(hn::Neg(sin), y2)), head);
        at.store(fused_multiply_add(sin, y1, hn::Mul(cos, y2)), head + pairs);
      });
    }
    for_vectors(2 * pairs_, dim, [=](auto at) HWY_ATTR { at.store(normalized(at, 0), head); });
  }

 private:
  int64_t pairs_;
  bool interleaved_;
  const float* rope_ = nullptr;
  std::vector<float> table_;
};

template <typename T>
float sum_of_squares_across_heads(const T* token, int64_t heads, int64_t dim, int64_t head_stride) {
  if (head_stride == dim) return sum_of_squares(token, heads * dim);
  std::vector<T> gathered(heads * dim);
  for (int64_t head = 0; head < heads; ++head) std::copy_n(token + head * head_stride, dim, &gathered[head * dim]);
  return sum_of_squares(gathered.data(), heads * dim);
}

void rms_rope(const Tensor& x, const RmsRope& options, Range tokens) {
  const int64_t heads = x.size(2);
  const int64_t dim = x.size(3);
  const int64_t head_stride = x.stride(2);
  const int64_t pairs = options.rope ? options.rope.size(3) : 0;
  FloatRows gains(options.gain);
  const float* gain = gains[0];
  std::vector<float> rope(2 * pairs);
  Rotation rotation(pairs, options.interleaved);
  with_type(x.dtype(), [&]<typename T>(T*) HWY_ATTR {
    for (int64_t index = tokens.begin; index < tokens.end; ++index) {
      T* token = row_as<T>(x, index * heads);
      if (pairs > 0) {
        simd::convert(options.rope.row(index * pairs), options.rope.dtype(), reinterpret_cast<std::byte*>(rope.data()),
                      DType::f32, 2 * pairs);
        rotation.set(rope.data());
      }
      float factor = 0;
      if (options.sum_of_squares) {
        const float squares = row_as<float>(options.sum_of_squares, index / x.size(1))[index % x.size(1)];
        factor = inverse_rms(squares, options.full_width, options.eps);
      } else if (options.across_heads) {
        factor = inverse_rms(sum_of_squares_across_heads(token, heads, dim, head_stride), heads * dim, options.eps);
      }
      for (int64_t head = 0; head < heads; ++head) {
        T* channels = token + head * head_stride;
        if (!options.across_heads) factor = inverse_rms(sum_of_squares(channels, dim), dim, options.eps);
        rotation.scale_and_rotate(channels, dim, factor, options.across_heads ? gain + head * dim : gain);
      }
    }
  });
}

// One token's cos or sin for every pair across the width, which take turns among the tables.
class PairValues {
 public:
  PairValues(const SplitRope& options, Tensor AxisTable::* values) : options_(options) {
    for (const AxisTable& table : options.tables) {
      tables_.emplace_back(table.*values);
      columns_.push_back((table.*values).size(1));
    }
    values_.resize(std::ranges::max(columns_) * columns_.size());
  }

  // Entry i is for pair i + pad.
  const float* at_token(int64_t token) {
    const auto axes = std::ssize(tables_);
    std::array<const float*, 3> rows{};
    for (int64_t i = 0; i < axes; ++i) rows[i] = tables_[i][options_.position(token, options_.tables[i].axis)];
    if (axes == 1) return rows[0];

    const int64_t vector_columns = std::ranges::min(columns_) / kLanes * kLanes;
    float* values = values_.data();
    for (Whole at{0}; at.index < vector_columns; at.index += kLanes) {
      if (axes == 2) {
        hn::StoreInterleaved2(at.load(rows[0]), at.load(rows[1]), Floats(), values + 2 * at.index);
      } else {
        hn::StoreInterleaved3(at.load(rows[0]), at.load(rows[1]), at.load(rows[2]), Floats(), values + 3 * at.index);
      }
    }
    for (int64_t i = 0; i < axes; ++i) {
      for (int64_t column = vector_columns; column < columns_[i]; ++column) values[column * axes + i] = rows[i][column];
    }
    return values;
  }

 private:
  const SplitRope& options_;
  std::vector<FloatRows> tables_;
  std::vector<int64_t> columns_;
  std::vector<float> values_;
};

template <typename T, typename Table>
void split_rope_as(const Tensor& x, const SplitRope& options, Range tokens) {
  const int64_t heads = x.size(2);
  const int64_t half = x.size(3) / 2;
  PairValues cosines(options, &AxisTable::cos);
  PairValues sines(options, &AxisTable::sin);
  std::vector<int64_t> unrotated(heads);
  for (int64_t head = 0; head < heads; ++head) unrotated[head] = options.unrotated_pairs(head, half);

  for (int64_t index = tokens.begin; index < tokens.end; ++index) {
    T* token = row_as<T>(x, index * heads);
    const float* token_cos = cosines.at_token(index % x.size(1));
    const float* token_sin = sines.at_token(index % x.size(1));
    for (int64_t head = 0; head < heads; ++head) {
      if (unrotated[head] == half) continue;
      T* first = token + head * x.stride(2) + unrotated[head];
      const int64_t slot = (options.head_start + head) * half + unrotated[head] - options.pad;
      for_vectors(0, half - unrotated[head], [=](auto at) HWY_ATTR {
        const Vector x1 = at.load(first);
        const Vector x2 = at.load(first + half);
        const Vector cos = at.load(token_cos + slot);
        const Vector sin = at.load(token_sin + slot);
        at.store(hn::Sub(round_as<Table>(hn::Mul(x1, cos)), hn::Mul(x2, sin)), first);
        at.store(hn::Add(round_as<Table>(hn::Mul(x2, cos)), hn::Mul(x1, sin)), first + half);
      });
    }
  }
}

void split_rope(const Tensor& x, const SplitRope& options, Range tokens) {
  with_type(x.dtype(), [&]<typename T>(T*) HWY_ATTR {
    if (options.tables[0].cos.dtype() == DType::f32) return split_rope_as<T, float>(x, options, tokens);
    split_rope_as<T, T>(x, options, tokens);
  });
}

}  // namespace
}  // namespace mutoscope::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mutoscope::simd {

HWY_EXPORT(rms_rope);
HWY_EXPORT(split_rope);

void rms_rope(const Tensor& x, const RmsRope& options, Range tokens) {
  HWY_DYNAMIC_DISPATCH(rms_rope)(x, options, tokens);
}

void split_rope(const Tensor& x, const SplitRope& options, Range tokens) {
  HWY_DYNAMIC_DISPATCH(split_rope)(x, options, tokens);
}

}  // namespace mutoscope::simd
#endif
