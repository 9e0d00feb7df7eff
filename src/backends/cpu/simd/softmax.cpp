// The online softmax between attention's two matmuls, in powers of 2.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/softmax.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mutoscope::simd::HWY_NAMESPACE {
namespace {

constexpr float kLog2e = std::numbers::log2e_v<float>;
constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();

HWY_INLINE float largest_of(const float* row, int64_t count) {
  Vector even = splat(kMinusInfinity);
  Vector odd = even;
  int64_t i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
    even = hn::Max(even, Whole{i}.load(row));
    odd = hn::Max(odd, Whole{i + kLanes}.load(row));
  }
  for_vectors(i, count, [&](auto at) HWY_ATTR { even = hn::Max(even, at.pad(at.load(row), kMinusInfinity)); });
  return hn::ReduceMax(Floats(), hn::Max(even, odd));
}

HWY_INLINE void scale_row(float* row, int64_t count, Vector factor) {
  for_vectors(0, count, [=](auto at) HWY_ATTR { at.store(hn::Mul(at.load(row), factor), row); });
}

// Cheaper than two exact stores. Ties round up, and a NaN may be lost, which the total still keeps.
HWY_INLINE void store_weights(Vector first, Vector second, Bf16* target) {
  const hn::Repartition<uint16_t, Floats> halves;
  const auto rounded = [&](Vector v) HWY_ATTR {
    return hn::BitCast(halves, hn::Add(hn::BitCast(Bits(), v), hn::Set(Bits(), 0x8000)));
  };
  hn::StoreU(hn::ConcatOdd(halves, rounded(second), rounded(first)), halves, reinterpret_cast<uint16_t*>(target));
}

void softmax_tile(const Tensor& scores, const Softmax& softmax, const RunningSoftmax& state, const Tensor& weights) {
  const int64_t queries = scores.size(0);
  const int64_t keys = scores.size(1);
  auto* first_scores = row_as<float>(scores);
  const int64_t score_stride = scores.stride(0);
  auto* largest = row_as<float>(state.largest);
  auto* total = row_as<float>(state.total);
  const float scale = softmax.bias ? kLog2e : softmax.scale * kLog2e;

  for (int64_t query = 0; query < queries; ++query) {
    float* row = first_scores + query * score_stride;
    if (softmax.bias) {
      for_vectors(0, keys,
                  [=, bias = row_as<float>(softmax.bias, query), factor = splat(softmax.scale)](auto at)
                      HWY_ATTR { at.store(hn::MulAdd(at.load(row), factor, at.load(bias)), row); });
    }
    if (const float top = largest_of(row, keys) * scale; top > largest[query]) {
      const Vector shrink = exp2(splat(largest[query] - top));
      scale_row(row_as<float>(state.output, query), state.output.size(1), shrink);
      total[query] *= hn::GetLane(shrink);
      largest[query] = top;
    }
  }

  with_type(weights.dtype(), [&]<typename T>(T*) HWY_ATTR {
    T* result = row_as<T>(weights);
    for (int64_t query = 0; query < queries; ++query, result += weights.stride(0)) {
      const float* row = first_scores + query * score_stride;
      // While every key so far is masked, any finite offset gives weights of 0.
      const Vector offset = splat(largest[query] == kMinusInfinity ? 0 : largest[query]);
      Vector sum = splat(0);
      const auto weigh = [=, &sum](auto at) HWY_ATTR {
        const Vector weight = at.pad(exp2(hn::MulSub(at.load(row), splat(scale), offset)), 0);
        sum = hn::Add(sum, weight);
        return weight;
      };
      int64_t key = 0;
      if constexpr (std::is_same_v<T, Bf16>) {
        for (; key + 2 * kLanes <= keys; key += 2 * kLanes) {
          const Vector first = weigh(Whole{key});
          store_weights(first, weigh(Whole{key + kLanes}), result + key);
        }
      }
      for_vectors(key, keys, [=](auto at) HWY_ATTR { at.store(weigh(at), result); });
      total[query] += fold_in_half(Floats(), sum);
    }
  });
}

void finish_softmax(const RunningSoftmax& state, const Tensor& y) {
  for (int64_t query = 0; query < y.size(0); ++query)
    scale_row(row_as<float>(state.output, query), y.size(1), splat(1 / row_as<float>(state.total)[query]));
  simd::copy(state.output, y, {0, y.size(0)});
}

void add_softmaxes(const Tensor& scores, int64_t group, float scale, const Tensor& sums) {
  const int64_t keys = scores.size(1);
  auto* result = row_as<float>(sums);
  for (int64_t first = 0; first < scores.size(0); first += group) {
    auto* row = row_as<float>(scores, first);
    for (int64_t member = 1; member < group; ++member) {
      for_vectors(0, keys, [=, other = row_as<float>(scores, first + member)](auto at) HWY_ATTR {
        at.store(hn::Max(at.load(row), at.load(other)), row);
      });
    }
    Vector sum = splat(0);
    for_vectors(0, keys, [=, &sum, largest = splat(largest_of(row, keys))](auto at) HWY_ATTR {
      const Vector weight = at.pad(exp2(hn::Mul(hn::Sub(at.load(row), largest), splat(scale * kLog2e))), 0);
      sum = hn::Add(sum, weight);
      at.store(weight, row);
    });
    for_vectors(0, keys, [=, share = splat(1 / fold_in_half(Floats(), sum))](auto at) HWY_ATTR {
      at.store(hn::MulAdd(at.load(row), share, at.load(result)), result);
    });
  }
}

}  // namespace
}  // namespace mutoscope::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mutoscope::simd {

HWY_EXPORT(softmax_tile);
HWY_EXPORT(finish_softmax);
HWY_EXPORT(add_softmaxes);

void softmax_tile(const Tensor& scores, const Softmax& softmax, const RunningSoftmax& state, const Tensor& weights) {
  HWY_DYNAMIC_DISPATCH(softmax_tile)(scores, softmax, state, weights);
}

void finish_softmax(const RunningSoftmax& state, const Tensor& y) { HWY_DYNAMIC_DISPATCH(finish_softmax)(state, y); }

void add_softmaxes(const Tensor& scores, int64_t group, float scale, const Tensor& sums) {
  HWY_DYNAMIC_DISPATCH(add_softmaxes)(scores, group, scale, sums);
}

}  // namespace mutoscope::simd
#endif
