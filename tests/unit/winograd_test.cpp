#include "backends/cpu/winograd.h"

#include "backends/select.h"
#include "core/noise.h"
#include "support.h"

namespace mutoscope {
namespace {

Tensor convolved(Ops ops, const Tensor& filter, const Tensor& clip) {
  const auto packed = ops.backend().pack_filter(filter, DType::f32);
  std::vector<Tensor> frames(clip.size(0));
  for (int64_t i = 0; i < clip.size(0); ++i) frames[i] = clip[i];
  return ops.convolve(frames, *packed, {.padding = 1});
}

TEST(Winograd, NoThreadCountChangesTheBits) {
  Noise noise(5);
  for (const int64_t side : {2, 3}) {
    const Tensor filter = noise.normal({200, 144, 2, side, side});
    ASSERT_TRUE(cpu::winograd::suits(filter.shape()));
    // With a 3x3 kernel there are 121 patches, so that some tasks have only one.
    const Tensor clip = noise.normal({2, 41, 43, 144});
    const auto result = [&](int threads) {
      return values_of(convolved(create_ops("cpu", "f32", threads), filter, clip));
    };
    const auto first = result(1);
    for (const int threads : {3, 16}) EXPECT_TRUE(result(threads) == first) << threads;
  }
}

TEST(Winograd, KernelsThatTasksShareGiveTheSameBits) {
  // Only the whole frame has patches enough to share them. Its first four rows of results see only its first five.
  Noise noise(7);
  const Tensor filter = noise.normal({80, 144, 3, 3, 3});
  const Tensor clip = noise.normal({2, 80, 80, 144});
  const Tensor whole = convolved(create_ops("cpu", "f32", 2), filter, clip);
  const Tensor top = convolved(create_ops("cpu", "f32", 1), filter, convert(clip.slice(1, 0, 5), DType::f32));
  EXPECT_TRUE(values_of(whole.slice(0, 0, 4)) == values_of(top.slice(0, 0, 4)));
}

TEST(Winograd, StaysExactAtTheWidthsOfRealModels) {
  Noise noise(6);
  for (const int64_t in : {96, 384, 1024}) {
    const Tensor filter = noise.normal({16, in, 3, 3, 3});
    ASSERT_TRUE(cpu::winograd::suits(filter.shape()));
    const Tensor clip = noise.normal({3, 8, 8, in});
    EXPECT_LT(relative_error(convolved(create_ops("cpu", "f32", 1), filter, clip),
                             convolved(create_ops("reference", "f32", 1), filter, clip)),
              2e-6)
        << in;
  }
}

}  // namespace
}  // namespace mutoscope
