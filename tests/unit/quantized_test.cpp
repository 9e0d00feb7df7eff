// Against what tools/oracles/quantized.py recorded.
#include "core/quantized.h"

#include <cmath>
#include <random>

#include "backends/select.h"
#include "support.h"
#include "weights/weights.h"

namespace mutoscope {
namespace {

Checkpoint opened(const char* ending) { return open_checkpoint(File::open(test_path("data/files/types.") + ending)); }

TEST(Gguf, EveryTypeAndShapeIsWhatThePackageGives) {
  const Checkpoint expected = opened("safetensors");
  const Checkpoint gguf = opened("gguf");
  ASSERT_EQ(gguf.tensors.size(), 19);
  for (const auto& [name, stored] : gguf.tensors) {
    EXPECT_EQ(stored.shape, expected.tensors.at(name).shape) << name;
    EXPECT_EQ(values_of(stored.values()), values_of(expected.tensors.at(name).view())) << name;
  }
  const Metadata& metadata = gguf.files.begin()->second;
  EXPECT_EQ(metadata.at("general.architecture"), "wan");
  EXPECT_EQ(metadata.at("words") + metadata.at("scores") + metadata.at("flag"), R"(["▁a","b"][-0.5,2.0]true)");
}

TEST(Gguf, AFileThatIsCutAnywhereIsRefused) {
  const File whole = File::open(test_path("data/files/types.gguf"));
  for (size_t length = 4; length + 64 < whole.contents().size(); length += 37)
    EXPECT_TRUE(
        is_refused([&] { open_checkpoint(File::in_memory("cut", whole.contents().substr(0, length))); }, "truncated"));
}

TEST(Fp8, EveryValueIsPyTorchs) {
  for (const auto& [name, dtype] : {std::pair("e4m3fn", DType::f8_e4m3), {"e5m2", DType::f8_e5m2}}) {
    for (uint8_t bits = 0; const float expected : values_of(opened("safetensors").tensors.at(name).view())) {
      const float value = quantized::element(dtype, {&bits}, 0);
      EXPECT_TRUE(value == expected || (std::isnan(value) && std::isnan(expected))) << name << " " << int{bits};
      ++bits;
    }
  }
}

// As when Q, K and V differ in type, and a rank's columns start in the middle of a block.
TEST(QuantizedMatrix, AnyLayoutOfAnyTypesGivesTheDecodedValues) {
  Ops ops = create_ops("cpu", "f32", 1);
  WeightSet quantised(ops, opened("gguf"));
  const WeightSet decoded(ops, opened("safetensors"));
  const std::array names{"Q4_0", "Q4_1", "Q5_0", "Q5_1",   "Q8_0",   "Q2_K", "Q3_K",
                         "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS", "BF16"};
  std::mt19937 random(2);
  for (size_t round = 0; round < 60; ++round) {
    const auto start = static_cast<int64_t>(random() % 400);
    Layout layout{Piece::whole(names[round % 12], {2, 512}), Piece::whole(names[random() % 13], {2, 512}, 2)};
    layout[1].rows = {{1, 1}, {0, 2}};
    for (Piece& piece : layout) piece.columns = {{start, 100}, {start / 2, 7}};
    Weight& weight = quantised.declare({.layout = layout, .shape = {5, 107}, .form = Declaration::Form::matrix});
    ASSERT_TRUE(weight.stays_quantized());
    const Tensor identity = Tensor::zeros({107, 107});
    for (int64_t i = 0; i < 107; ++i) identity.floats()[i * 108] = 1;
    const Tensor product = Tensor::empty({107, 5});
    ops.linear(identity, *weight.matrix(), {}, product);
    ASSERT_EQ(values_of(product.permute({1, 0})), values_of(decoded.read(layout)));
    ASSERT_EQ(values_of(quantised.read(layout)), values_of(decoded.read(layout)));
  }
}

// The input is made so that its rotation is whole numbers up to 127, which leaves nothing to round on either side.
TEST(StoredIntegers, AProductUsesThemAsTheyAre) {
  constexpr int64_t kWidth = 512;
  std::mt19937 random(3);
  const Tensor codes = Tensor::empty({7, kWidth}, DType::u8);
  for (int64_t i = 0; i < codes.count(); ++i) codes.data()[i] = static_cast<std::byte>(random());
  std::vector<float> rotated(kWidth);
  for (float& value : rotated) value = static_cast<float>(random() % 127) - 63;
  rotated[0] = 127;
  rotated[1] = 0;
  std::vector<float> expected(7);
  for (int64_t i = 0; i < codes.count(); ++i)
    expected[i / kWidth] += static_cast<float>(static_cast<int8_t>(codes.data()[i])) * rotated[i % kWidth];

  for (const char* backend : {"reference", "cpu"}) {
    for (const int64_t rotation : {1, 16, 256}) {
      Ops ops = create_ops(backend, "f32", 1);
      const Tensor x = Tensor::from(rotated, {1, kWidth});
      convrot(x.floats(), rotation);
      for (float& value : x.floats()) value /= static_cast<float>(rotation);
      const EncodedPart part{
          .codes = codes, .dtype = DType::i8, .row_factors = ops.constant({7}, 1), .rotation = rotation};
      const Tensor y = Tensor::empty({1, 7});
      ops.linear(x, *ops.pack_integers(std::array{part}, kWidth, DType::f32), {}, y);
      EXPECT_EQ(values_of(y), expected) << backend << ", " << rotation;
    }
  }
}

}  // namespace
}  // namespace mutoscope
