#include <numeric>

#include "backends/reference/rounding.h"
#include "backends/select.h"
#include "core/noise.h"
#include "platform/machine.h"
#include "support.h"
#include "text/t5.h"
#include "text/tokenizer.h"

namespace mutoscope {
namespace {

// The relative error of an int8 matmul, against f32's.
double error_of(const Tensor& x, const Tensor& weights) {
  Ops ops = create_ops("cpu", "f32", 1);
  const Tensor exact = Tensor::empty({x.size(0), weights.size(0)});
  const Tensor rounded = Tensor::empty(exact.shape());
  ops.linear(x, *ops.backend().pack_matrix(weights, DType::f32), {}, exact);
  ops.linear(x, *ops.backend().pack_eight_bit(weights, DType::i8, DType::f32), {}, rounded);
  return relative_error(rounded, exact);
}

TEST(Int8, AnOutlierOrAMeanDoesNotDrownTheOtherChannels) {
  Noise noise(1);
  const Tensor weights = noise.normal({64, 1024});
  const Tensor plain = noise.normal({16, 1024});
  const Tensor outlier = convert(plain, DType::f32);
  const Tensor shifted = convert(plain, DType::f32);
  for (float& value : shifted.floats()) value += 5;
  for (int64_t row = 0; row < 16; ++row) outlier[row].floats()[77] = 100;
  // Trained weights are small where their input is large. Without the rotation this error would be 0.23.
  for (int64_t row = 0; row < 64; ++row) weights[row].floats()[77] = 0;
  EXPECT_LT(error_of(plain, weights), 0.016);
  EXPECT_LT(error_of(shifted, weights), 0.016);
  EXPECT_LT(error_of(outlier, weights), 0.06);
}

TEST(Int8, NoPairOfWeightsCanOverflowSixteenBits) {
  Noise noise(2);
  for (int64_t width = 1; width < 200; ++width) {
    const auto [row, scale] =
        eight_bit::round_row(values_of(noise.normal({width})), DType::i8, eight_bit::Side::weights);
    for (size_t i = 0; i < row.size(); i += 2) ASSERT_LE(std::abs(row[i] + row[i + 1]), 128);
  }
}

TEST(Int8, APeakDoesNotDrownTheMeanOfAFlatTail) {
  Noise noise(4);
  const Tensor q = Tensor::zeros({1, 1, 64});
  const Tensor k = Tensor::zeros({512, 1, 64});
  const Tensor v = noise.normal({512, 1, 64});
  // The other keys hold 6% of the weight together, and each rounds to nothing beside this one.
  q.floats()[0] = k[5].floats()[0] = 3;
  for (float& value : v.floats()) value += 10;
  const auto attend = [&](const char* backend) {
    Tensor y = Tensor::empty(q.shape());
    create_backend(backend, 1)->attention(q, k, v, {.scale = 1, .may_round = true}, y);
    return y;
  };
  EXPECT_LT(relative_error(attend("cpu"), attend("reference")), 0.005);
}

TEST(Int8, AttentionIsRoundedOnlyInAnInt8RunAndWhereItIsAllowed) {
  const auto operation = [](const char* type, int64_t tokens, bool may_round) {
    Ops ops = create_ops("cpu", type, 1);
    const Tensor x = Tensor::zeros({tokens, 1, 64});
    ops.attention(x, x, x, {.scale = 1, .may_round = may_round});
    return ops.take_tallies().begin()->first;
  };
  EXPECT_EQ(operation("int8", 512, true), "attention_8bit");
  EXPECT_EQ(operation("int8", 512, false), "attention");
  EXPECT_EQ(operation("int8", 20, true), "attention");
  EXPECT_EQ(operation("f32", 512, true), "attention");
}

double cosine(std::span<const float> a, std::span<const float> b) {
  const auto dot = [](auto u, auto v) { return std::inner_product(u.begin(), u.end(), v.begin(), 0.0); };
  return dot(a, b) / std::sqrt(dot(a, a) * dot(b, b));
}

TEST(Int8, TrainedFlanT5KeepsEveryTokensDirection) {
  const Folder folder(environment_variable("MUTOSCOPE_TRAINED_T5"));
  if (!folder.has("model.safetensors"))
    GTEST_SKIP() << "`make trained-t5` downloads google/flan-t5-small for this test";
  const Tokenizer tokenizer(folder);
  std::vector<TokenIds> texts;
  for (const char* text :
       {"", "a cat", "A red fox runs across the snow, its tail streaming behind it, in soft light.",
        "Two robots box on a stage! 4K, cinematic; 35mm (f/1.8), \"slow motion\".",
        "blurred details, subtitles, static, overall gray, worst quality, low quality, extra fingers"})
    texts.push_back(tokenizer.encode(text, 512).ids);
  const auto encode = [&](const char* type) {
    Ops ops = create_ops("cpu", type, 2);
    WeightSet weights(ops, open_checkpoint(folder));
    const T5Encoder encoder(T5Config::read(Json::parse(folder.open("config.json"))), weights);
    return encoder.encode(texts, [](double) {});
  };
  const std::vector<Tensor> exact = encode("f32");
  const std::vector<Tensor> rounded = encode("int8");
  double worst = 1;
  for (size_t i = 0; i < texts.size(); ++i) {
    for (int64_t token = 0; token < exact[i].size(0); ++token)
      worst = std::min(worst, cosine(exact[i][token].floats(), rounded[i][token].floats()));
  }
  std::cout << "worst cosine: " << worst << '\n';
  EXPECT_GT(worst, 0.99);
  EXPECT_LT(worst, 1 - 1e-6);
}

}  // namespace
}  // namespace mutoscope
