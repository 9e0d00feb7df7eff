#include <cstring>
#include <functional>
#include <random>

#include "backends/cpu/amx.h"
#include "backends/cpu/linear.h"
#include "backends/cpu/pairs.h"
#include "core/noise.h"
#include "platform/machine.h"
#include "support.h"

namespace mutoscope {
namespace {

// A linear layer's values, at sizes that leave a part of a tile on every side.
auto results_of(const Multiplier& multiplier, int threads, int64_t tile) {
  Noise noise(3);
  const Tensor x = noise.normal({801, 700});
  const Tensor weight = noise.normal({530, 700});
  const Workers workers(threads);
  const Tensor product = Tensor::empty({801, 530});
  cpu::linear(workers, multiplier, tile, x,
              *cpu::pack_matrix(workers, multiplier, std::array{PatchedRows{weight}}, DType::f32), {}, product);
  return values_of(product);
}

void expect_same_bits(const Multiplier& tested, const Multiplier& model) {
  const auto expected = results_of(model, 1, 7);
  for (const int64_t tile : tested.row_tiles()) {
    for (const int threads : {2, 5})
      EXPECT_TRUE(results_of(tested, threads, tile) == expected) << tile << ", " << threads;
  }
}

TEST(Multipliers, NoTileOrThreadCountChangesTheBits) {
  const auto floats = create_panel_multiplier(DType::f32);
  expect_same_bits(*floats, *floats);
}

TEST(Multipliers, NoKernelTileOrThreadCountChangesTheBitsOfInt8) {
  const auto vectors = std::make_unique<Int8Multiplier>(nullptr);
  expect_same_bits(*vectors, *vectors);
  expect_same_bits(Int8Multiplier(create_onednn_multiplier()), *vectors);
}

// All its bits are set, which is NaN, and so are those between its rows and in a row after the last.
Tensor poisoned_scratch(int64_t rows, int64_t columns, DType type) {
  const Tensor tile = Workers(1).scratch(rows + 1, columns, type)[0];
  std::memset(tile.data(), 0xff, (rows + 1) * tile.stride(0) * size_of(type));
  return tile.slice(0, 0, rows);
}

// a * b, and then that added to itself.
Tensor twice_the_product(const Multiplier& multiplier, const Tensor& a, const Tensor& b) {
  const Tensor left = poisoned_scratch(a.size(0), multiplier.operand_width(a.size(1)), multiplier.operand_type());
  const Tensor packed = Tensor::empty({multiplier.packed_bytes(b.size(0), b.size(1))}, DType::u8);
  std::memset(packed.data(), 0xff, packed.bytes());
  Tensor sums = poisoned_scratch(a.size(0), b.size(1), DType::f32);
  multiplier.prepare(a, left);
  multiplier.pack(b, packed.data());
  for (const bool accumulate : {false, true}) multiplier.multiply(left, packed.data(), sums, accumulate);
  EXPECT_EQ(sums.data()[a.size(0) * sums.stride(0) * size_of(DType::f32)], std::byte{0xff});
  return sums;
}

// Calls `check` with bf16 a and b of every height up to 100, and of random depths, widths and layouts.
void for_many_shapes(const std::function<void(const Tensor& a, const Tensor& b)>& check) {
  Noise noise(1);
  std::mt19937 random(1);
  const auto draw = [&](int64_t height, int64_t width) {
    return Workers(1).copy_of(noise.normal({height, width}), DType::bf16);
  };
  for (int64_t rows = 1; rows <= 100; ++rows) {
    const int64_t depth = std::uniform_int_distribution<int64_t>(1, rows % 3 == 0 ? 2200 : 70)(random);
    const int64_t columns = std::uniform_int_distribution<int64_t>(1, 130)(random);
    SCOPED_TRACE(testing::Message() << rows << " x " << depth << " x " << columns);
    const Tensor a = draw(rows, depth);
    check(a, random() % 2 == 0 ? draw(depth, columns) : draw(columns, depth).permute({1, 0}));
  }
}

void expect_bf16_products(const Multiplier& tested) {
  const auto plain = create_panel_multiplier(DType::bf16);
  for_many_shapes([&](const Tensor& a, const Tensor& b) {
    EXPECT_LT(relative_error(twice_the_product(tested, a, b), twice_the_product(*plain, a, b)), 2e-6);
  });
}

class Pairs : public testing::Test {
 protected:
  void SetUp() override {
    if (!pairs::is_supported()) GTEST_SKIP() << "this processor has no AVX-512 for bf16";
  }
};

TEST_F(Pairs, ProductsOfAnyShapeMatchTheVectorKernel) { expect_bf16_products(*create_pair_multiplier()); }

TEST_F(Pairs, NoTileOrThreadCountChangesTheBits) {
  const auto bf16 = create_pair_multiplier();
  expect_same_bits(*bf16, *bf16);
}

class Amx : public testing::Test {
 protected:
  void SetUp() override {
    if (!request_amx()) GTEST_SKIP() << "this processor has no AMX, or the system withholds it";
  }
};

TEST_F(Amx, ProductsOfAnyShapeMatchTheVectorKernels) {
  expect_bf16_products(*create_amx_multiplier(DType::bf16));
  const auto int8 = std::make_unique<Int8Multiplier>(create_amx_multiplier(DType::i8));
  const auto plain = std::make_unique<Int8Multiplier>(nullptr);
  for_many_shapes([&](const Tensor& a, const Tensor& b) {
    EXPECT_TRUE(values_of(twice_the_product(*int8, a, b)) == values_of(twice_the_product(*plain, a, b)));
  });
}

TEST_F(Amx, NoTileOrThreadCountChangesTheBits) {
  const auto bf16 = create_amx_multiplier(DType::bf16);
  expect_same_bits(*bf16, *bf16);
  expect_same_bits(Int8Multiplier(create_amx_multiplier(DType::i8)), Int8Multiplier(nullptr));
}

}  // namespace
}  // namespace mutoscope
