// Rotary positions.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/rotations.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mutoscope::simd::HWY_NAMESPACE {
namespace {

struct Rotated {
  Vector first;
  Vector second;
};

// `rotate(at)` gives the new values of a position of both rows, which have `count` elements. The same places of the
// next token, `ahead` elements on, are fetched meanwhile.
template <typename T, typename Rotate>
HWY_INLINE void rotate_halves(T* first, T* second, int64_t count, int64_t ahead, Rotate rotate) {
  int64_t i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
    prefetch(first + ahead + i, 2 * kLanes);
    prefetch(second + ahead + i, 2 * kLanes);
    const Rotated early = rotate(Whole{i});
    const Rotated late = rotate(Whole{i + kLanes});
    store_two(early.first, late.first, first + i);
    store_two(early.second, late.second, second + i);
  }
  for_vectors(i, count, [&](auto at) HWY_ATTR {
    const Rotated rotated = rotate(at);
    at.store(rotated.first, first);
    at.store(rotated.second, second);
  });
}

// One token's rotation, arranged once for all of its heads.
class Rotation {
 public:
  Rotation(int64_t pairs, bool interleaved) : pairs_(pairs), interleaved_(interleaved), table_(2 * pairs) {}

  // `rope` holds cos and sin for each pair.
  void set(const float* rope) {
    rope_ = rope;
    float* table = table_.data();
    if (interleaved_) {
      // The table has the factors of a pair's second channel, -sin and cos.
      for_vectors(0, 2 * pairs_, [=](auto at) HWY_ATTR {
        const Vector swapped = hn::Reverse2(Floats(), at.load(rope));
        at.store(hn::OddEven(swapped, hn::Neg(swapped)), table);
      });
      return;
    }
    // The table has all of cos, and then all of sin.
    for (int64_t pair = 0; pair < pairs_; ++pair) {
      table[pair] = rope[2 * pair];
      table[pair + pairs_] = rope[2 * pair + 1];
    }
  }

  // A later token's head, `ahead` elements on, is fetched meanwhile.
  template <typename T>
  HWY_INLINE void scale_and_rotate(T* head, int64_t dim, int64_t ahead, float factor, const float* gain) const {
    const auto normalized = [=](auto at, int64_t offset) HWY_ATTR {
      return round_as<T>(hn::Mul(hn::Mul(at.load(head + offset), splat(factor)), at.load(gain + offset)));
    };
    const float* table = table_.data();
    const Ahead next{reinterpret_cast<const std::byte*>(head + ahead), sizeof(T)};
    if (interleaved_) {
      const auto rotated = [=, rope = rope_](auto at) HWY_ATTR {
        const Vector y = normalized(at, 0);
        return fused_multiply_add(at.load(rope), hn::DupEven(y), hn::Mul(at.load(table), hn::DupOdd(y)));
      };
      fill_row(head, 0, 2 * pairs_, rotated, next);
    } else {
      rotate_halves(head, head + pairs_, pairs_, ahead, [=, pairs = pairs_](auto at) HWY_ATTR {
        const Vector y1 = normalized(at, 0);
        const Vector y2 = normalized(at, pairs);
        const Vector cos = at.load(table);
        const Vector sin = at.load(table + pairs);
        return Rotated{fused_multiply_add(cos, y1, hn::Mul(hn::Neg(sin), y2)),
                       fused_multiply_add(sin, y1, hn::Mul(cos, y2))};
      });
    }
    fill_row(head, 2 * pairs_, dim, [=](auto at) HWY_ATTR { return normalized(at, 0); }, next);
  }

 private:
  int64_t pairs_;
  bool interleaved_;
  const float* rope_ = nullptr;
  hwy::AlignedVector<float> table_;
};

// `factors` gets 1 / RMS for each head of `count` tokens from `first` on, as [tokens, heads].
template <typename T>
void take_factors(const Tensor& x, const RmsRope& options, int64_t first, int64_t count, float* factors) {
  const int64_t heads = x.size(2);
  const int64_t dim = x.size(3);
  const auto head_at = [&](int64_t head) { return row_as<T>(x, first * heads + head); };
  if (!options.across_heads) {
    for (int64_t head = 0; head < count * heads; head += kRowsTogether) {
      const auto squares = sums_of_squares(rows_from<T>(head, count * heads, head_at), dim);
      for (int64_t i = 0; i < std::min<int64_t>(kRowsTogether, count * heads - head); ++i)
        factors[head + i] = inverse_rms(squares[i], dim, options.eps);
    }
    return;
  }
  std::array<float, kRowsTogether> squares{};
  if (options.sum_of_squares) {
    for (int64_t token = first; token < first + count; ++token)
      squares[token - first] = row_as<float>(options.sum_of_squares, token / x.size(1))[token % x.size(1)];
  } else {
    std::vector<T> gathered(x.stride(2) == dim ? 0 : count * heads * dim);
    for (int64_t head = 0; head * dim < std::ssize(gathered); ++head)
      std::copy_n(head_at(head), dim, &gathered[head * dim]);
    const auto token_at = [&](int64_t token) {
      return gathered.empty() ? head_at(token * heads) : &gathered[token * heads * dim];
    };
    squares = sums_of_squares(rows_from<T>(0, count, token_at), heads * dim);
  }
  const int64_t width = options.sum_of_squares ? options.full_width : heads * dim;
  for (int64_t i = 0; i < count; ++i)
    std::fill_n(factors + i * heads, heads, inverse_rms(squares[i], width, options.eps));
}

void rms_rope(const Tensor& x, const RmsRope& options, Range tokens) {
  const int64_t heads = x.size(2);
  const int64_t dim = x.size(3);
  const int64_t head_stride = x.stride(2);
  const int64_t gain_stride = options.across_heads ? dim : 0;
  const int64_t ahead = kRowsTogether * x.stride(1);
  const int64_t pairs = options.rope ? options.rope.size(3) : 0;
  FloatRows gains(options.gain);
  const float* gain = gains[0];
  hwy::AlignedVector<float> rope(2 * pairs);
  hwy::AlignedVector<float> factors(kRowsTogether * heads);
  Rotation rotation(pairs, options.interleaved);
  with_type(x.dtype(), [&]<typename T>(T*) HWY_ATTR {
    for (int64_t index = tokens.begin; index < tokens.end; ++index) {
      const int64_t place = (index - tokens.begin) % kRowsTogether;
      if (place == 0)
        take_factors<T>(x, options, index, std::min<int64_t>(kRowsTogether, tokens.end - index), factors.data());
      if (pairs > 0) {
        simd::convert(options.rope.row(index * pairs), options.rope.dtype(), reinterpret_cast<std::byte*>(rope.data()),
                      DType::f32, 2 * pairs);
        rotation.set(rope.data());
      }
      T* token = row_as<T>(x, index * heads);
      for (int64_t head = 0; head < heads; ++head)
        rotation.scale_and_rotate(token + head * head_stride, dim, ahead, factors[place * heads + head],
                                  gain + head * gain_stride);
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
  hwy::AlignedVector<float> values_;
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
      rotate_halves(first, first + half, half - unrotated[head], x.stride(1), [=](auto at) HWY_ATTR {
        const Vector x1 = at.load(first);
        const Vector x2 = at.load(first + half);
        const Vector cos = at.load(token_cos + slot);
        const Vector sin = at.load(token_sin + slot);
        return Rotated{hn::Sub(round_as<Table>(hn::Mul(x1, cos)), hn::Mul(x2, sin)),
                       hn::Add(round_as<Table>(hn::Mul(x2, cos)), hn::Mul(x1, sin))};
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
