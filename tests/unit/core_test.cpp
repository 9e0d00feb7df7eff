#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>

#include "core/arena.h"
#include "core/noise.h"
#include "support.h"

namespace mutoscope {
namespace {

using Values = std::vector<float>;

float widened(uint16_t bits, DType dtype) {
  float value = 0;
  widen(reinterpret_cast<const std::byte*>(&bits), dtype, 1, 1, &value);
  return value;
}

TEST(DType, EveryHalfSurvivesARoundTrip) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    for (uint32_t bits = 0; bits <= 0xffff; ++bits) {
      const float value = widened(bits, dtype);
      uint16_t back = 0;
      narrow(&value, 1, reinterpret_cast<std::byte*>(&back), dtype, 1);
      ASSERT_TRUE(std::isnan(value) ? std::isnan(widened(back, dtype)) : back == bits) << bits;
    }
  }
}

TEST(DType, TiesRoundToEven) {
  EXPECT_EQ(round_to(DType::bf16, 1 + 0x1p-8F), 1);
  EXPECT_EQ(round_to(DType::bf16, 1 + 0x3p-8F), 1 + 0x1p-6F);
  EXPECT_EQ(round_to(DType::f16, 1 + 0x1p-11F), 1);
  EXPECT_EQ(round_to(DType::f16, 65520), INFINITY);
}

TEST(DType, EightBitFloatsHaveTheirRanges) {
  EXPECT_EQ(widened(0x7e, DType::f8_e4m3), 448);
  EXPECT_EQ(widened(0x81, DType::f8_e4m3), -0x1p-9F);
  EXPECT_TRUE(std::isnan(widened(0x7f, DType::f8_e4m3)));
  EXPECT_EQ(widened(0x7b, DType::f8_e5m2), 57344);
  EXPECT_EQ(widened(0x7c, DType::f8_e5m2), INFINITY);
}

TEST(DType, EightBitFloatsRoundToNearestEven) {
  for (const auto& [dtype, largest] : {std::pair{DType::f8_e4m3, 0x7e}, {DType::f8_e5m2, 0x7b}}) {
    const auto narrowed = [dtype](float value) {
      uint8_t bits = 0;
      narrow(&value, 1, reinterpret_cast<std::byte*>(&bits), dtype, 1);
      return bits;
    };
    for (int bits = 0; bits < largest; ++bits) {
      const float middle = (widened(bits, dtype) + widened(bits + 1, dtype)) / 2;
      ASSERT_EQ(narrowed(-widened(bits, dtype)), bits | 0x80);
      ASSERT_EQ(narrowed(middle), bits + bits % 2);
      ASSERT_EQ(narrowed(middle * 1.001F), bits + 1);
    }
    EXPECT_FALSE(std::isfinite(widened(narrowed(1e9), dtype)));
  }
}

TEST(Tensor, ViewsPickTheRightElements) {
  const Tensor x = Tensor::from(Values{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}, {3, 4});
  EXPECT_EQ(values_of(x.slice(1, 1, 3)), (Values{1, 2, 5, 6, 9, 10}));
  EXPECT_EQ(values_of(x.select(-1, 3)), (Values{3, 7, 11}));
  EXPECT_EQ(values_of(x.slice(0, 1, 3).unflatten(1, {2, 2}).permute({2, 0, 1})), (Values{4, 6, 8, 10, 5, 7, 9, 11}));
  EXPECT_EQ(values_of(x[2].slice(0, 0, 2).unsqueeze(1).broadcast({2, 2})), (Values{8, 8, 9, 9}));
  EXPECT_EQ(values_of(x[1][2]), Values{6});
}

TEST(Tensor, ImpossibleViewsThrow) {
  const Tensor x = Tensor::zeros({3, 4});
  EXPECT_THROW(x.slice(0, 2, 4), std::logic_error);
  EXPECT_THROW(x.permute({1, 0}).reshape({12}), std::logic_error);
  EXPECT_THROW(x.broadcast({2, 4}), std::logic_error);
}

TEST(Noise, IsPyTorchs) {
  const Tensors draws = load_tensors(test_path("data/noise.safetensors"));
  ASSERT_FALSE(draws.empty());
  for (const auto& [seed, expected] : draws) {
    Noise noise(std::stoull(seed));
    for (const int64_t draw : {0, 1}) {
      EXPECT_LT(relative_error(noise.normal({expected.size(1)}), expected[draw]), 1e-6) << seed;
    }
  }
}

TEST(Arena, LiveBlocksKeepTheirContentsAndFreedOnesAreReused) {
  const auto arena = std::make_shared<Arena>();
  std::mt19937 random(1);
  struct Block {
    std::shared_ptr<std::byte> memory;
    int64_t bytes;
    std::byte mark;
  };
  std::vector<Block> blocks(20);
  for (int round = 0; round < 600; ++round) {
    Block& block = blocks[random() % blocks.size()];
    ASSERT_EQ(std::count(block.memory.get(), block.memory.get() + block.bytes, block.mark), block.bytes);
    const auto bytes = static_cast<int64_t>(random() % (round % 20 == 0 ? 5'000'000 : 5000));
    block = {arena->allocate(bytes), bytes, static_cast<std::byte>(round)};
    ASSERT_EQ(reinterpret_cast<uintptr_t>(block.memory.get()) % 64, 0);
    std::memset(block.memory.get(), round, bytes);
    if (round % 50 == 0) arena->trim();
  }
  const int64_t mapped = arena->mapped_bytes();
  blocks.clear();
  EXPECT_NE(arena->allocate(mapped), nullptr);
  EXPECT_EQ(arena->mapped_bytes(), mapped) << "the freed blocks did not join up";
  arena->trim();
  EXPECT_EQ(arena->mapped_bytes(), 0);
}

}  // namespace
}  // namespace mutoscope
