#include <hwy/targets.h>

#include <cmath>

#include "backends/select.h"
#include "core/noise.h"
#include "support.h"

namespace mutoscope {
namespace {

struct Result {
  Tensor y;
  SparseTally tally;

  double density() const { return tally.densities / tally.heads; }
  double error() const { return std::sqrt(tally.squared_errors / tally.heads); }
};

// `qkv` is [3, tokens, heads, dim], and its tokens are one row of a video.
Result attend(const Tensor& qkv, const Sparsity& sparsity, const char* type = "f32", int threads = 2,
              const char* backend = "cpu") {
  Ops ops = create_ops(backend, type, threads);
  ops.use_sparsity(sparsity);
  const Tensor x = ops.upload(qkv, ops.type());
  const Tensor y = ops.download(ops.self_attention(x[0], x[1], x[2], {1, 1, qkv.size(1)}, 0));
  return {y, ops.take_sparse_tally()};
}

// Each token belongs to one of some topics, which its query and its key share. The topics are mixed along the sequence,
// and a stray query in every few hundred looks for another topic much more sharply.
Tensor topical(int64_t tokens, int64_t heads, int64_t dim) {
  constexpr int64_t kTopics = 40;
  Noise noise(1);
  const Tensor topics = noise.normal({3, kTopics, heads * dim});
  Tensor qkv = noise.normal({3, tokens, heads, dim});
  const float strength = 2.5F / std::pow(static_cast<float>(dim), 0.25F);
  for (int64_t part = 0; part < 3; ++part) {
    for (int64_t token = 0; token < tokens; ++token) {
      const bool strays = part == 0 && token % 397 == 0;
      const std::span<const float> topic = topics[part / 2][(token * 7 + (strays ? 1 : 0)) % kTopics].floats();
      const std::span<float> row = qkv[part][token].floats();
      for (size_t i = 0; i < row.size(); ++i) row[i] = strength * (topic[i] + 0.3F * row[i]) * (strays ? 3.0F : 1.0F);
    }
  }
  return qkv;
}

TEST(Sparse, FixedDensitiesMatchTheOracle) {
  const Tensors expected = load_tensors(test_path("data/sparse.safetensors"));
  const Tensor x = Noise(5).normal({4, 1600, 2, 8});
  const std::vector<Conditioning> conditioning{{70}, {130}, {30, true}};
  for (const char* backend : {"reference", "cpu"}) {
    Ops ops = create_ops(backend, "f32", 3);
    const auto check = [&](const char* name, double density, int64_t queries, int64_t keys,
                           const std::vector<Conditioning>& runs, const Tensor& gate) {
      ops.use_sparsity({.density = density});
      const Tensor y = ops.self_attention(x[0].slice(0, 0, queries), x[1].slice(0, 0, keys), x[2].slice(0, 0, keys),
                                          {10, 11, 10}, 0, runs, gate);
      const Tensor kept = Tensor::empty(expected.at(name).shape());
      for (int64_t row = 0; row < kept.size(0); ++row) copy_elements(y[13 * row], kept[row]);
      EXPECT_LT(relative_error(kept, expected.at(name)), 2e-6) << name << " on " << backend;
    };
    check("plain", 0.25, 1100, 1100, {}, {});
    check("conditioned", 0.4, 1330, 1330, conditioning, {});
    check("chunk", 0.1, 1100, 1600, {}, {});
    check("cubes", 0.2, 1330, 1330, conditioning, x[3].slice(0, 0, 1330));
  }
}

TEST(Sparse, ADensityOfOneIsDenseAttention) {
  const Tensor qkv = Noise(0).normal({3, 1100, 2, 16});
  const Tensor dense = attend(qkv, {}).y;
  EXPECT_EQ(values_of(attend(qkv, {.density = 1, .regroups = true}).y), values_of(dense));
  // This one keeps every block, but goes the whole way through the regrouping.
  const Result nearly = attend(qkv, {.density = 0.999, .regroups = true});
  EXPECT_EQ(nearly.density(), 1);
  EXPECT_LT(relative_error(nearly.y, dense), 2e-6);
}

TEST(Sparse, TheTrueErrorStaysNearWhatWasAskedFor) {
  const Tensor qkv = topical(6000, 2, 64);
  const Tensor dense = attend(qkv, {}).y;
  for (const char* type : {"f32", "bf16", "int8"}) {
    double last_density = 0;
    for (const double asked : {0.2, 0.05, 0.02}) {
      const Result result = attend(qkv, {.error = asked, .regroups = true}, type);
      SCOPED_TRACE(testing::Message() << type << ", " << asked << ", density " << result.density());
      for (int64_t head = 0; head < 2; ++head)
        EXPECT_LT(relative_error(result.y.select(1, head), dense.select(1, head)), 1.5 * asked);
      EXPECT_GT(result.density(), last_density);
      last_density = result.density();
      if (asked < 0.2) continue;
      EXPECT_LT(result.density(), 0.3);
      EXPECT_LE(result.tally.worst_error, asked);
      EXPECT_NEAR(result.error() / relative_error(result.y, dense), 1, 0.4);
    }
  }
}

TEST(Sparse, RegroupingLowersTheErrorAtTheSameDensity) {
  // The tokens lie scattered around a ring, and each attends to those near it. The other channels are noise.
  const Tensor qkv = Noise(2).normal({3, 2100, 1, 24});
  for (int64_t token = 0; token < 2100; ++token) {
    for (int64_t part = 0; part < 2; ++part) {
      qkv[part][token].floats()[3] = 12 * std::cos(static_cast<float>(token));
      qkv[part][token].floats()[7] = 12 * std::sin(static_cast<float>(token));
    }
  }
  const Tensor dense = attend(qkv, {}).y;
  for (const char* backend : {"reference", "cpu"}) {
    const auto error = [&](bool regroups) {
      return relative_error(attend(qkv, {.density = 0.25, .regroups = regroups}, "f32", 2, backend).y, dense);
    };
    EXPECT_LT(error(true), error(false) / 10) << backend;
  }
}

TEST(Sparse, RandomHeadsRunDenseEvenIfTheirValuesShareABias) {
  const Tensor qkv = Noise(0).normal({3, 5800, 2, 16});
  for (const Tensor values = qkv[2]; float& value : values.floats()) value += 3;
  const Result result = attend(qkv, {.error = 0.05, .regroups = true});
  EXPECT_EQ(result.density(), 1);
  EXPECT_EQ(result.error(), 0);
  EXPECT_LT(relative_error(result.y, attend(qkv, {}).y), 2e-6);
}

TEST(Sparse, NoThreadCountChangesTheBits) {
  const Tensor qkv = topical(5900, 3, 64);
  for (const char* type : {"f32", "bf16", "int8"}) {
    const Sparsity sparsity{.error = 0.1, .regroups = true};
    EXPECT_TRUE(values_of(attend(qkv, sparsity, type, 1).y) == values_of(attend(qkv, sparsity, type, 5).y)) << type;
    const Tensor shorter = qkv.slice(1, 0, 601);
    EXPECT_TRUE(values_of(attend(shorter, {}, type, 1).y) == values_of(attend(shorter, {}, type, 5).y)) << type;
  }
}

TEST(Sparse, EveryTypeAndInstructionSetAgreesWithTheReference) {
  // These values are exact in bf16, so that all choose the same blocks.
  const Tensor qkv = convert(convert(topical(1030, 1, 72), DType::bf16), DType::f32);
  const Tensor expected = attend(qkv, {.density = 0.3}, "f32", 1, "reference").y;
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    for (const auto& [type, tolerance] : {std::pair("f32", 2e-6), {"bf16", 4e-3}, {"int8", 2e-2}})
      EXPECT_LT(relative_error(attend(qkv, {.density = 0.3}, type).y, expected), tolerance) << type << ", " << target;
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(Sparse, NanIsPassedOnAndZerosStayZeros) {
  for (const Sparsity sparsity : {Sparsity{.error = 0.1, .regroups = true}, {.density = 0.2, .regroups = true}}) {
    for (const char* type : {"f32", "int8"}) {
      const Tensor qkv = Tensor::zeros({3, 5800, 1, 64});
      EXPECT_EQ(values_of(attend(qkv, sparsity, type).y), values_of(qkv[0]));
      for (int64_t part = 0; part < 3; ++part) {
        qkv[part][4000].floats()[3] = std::nanf("");
        EXPECT_FALSE(all_finite(attend(qkv, sparsity, type).y)) << type << ", " << part;
        qkv[part][4000].floats()[3] = 0;
      }
    }
  }
}

TEST(Sparse, ShortSequencesAndAudioStayDense) {
  const auto operation = [](const Sparsity& sparsity, const Shape& grid) {
    Ops ops = create_ops("cpu", "f32", 2);
    ops.use_sparsity(sparsity);
    const Tensor x = Tensor::zeros({element_count(grid), 1, 8});
    ops.self_attention(x, x, x, grid, 0);
    return ops.take_tallies().begin()->first;
  };
  EXPECT_EQ(operation({.density = 0.2}, {1, 32, 32}), "sparse");
  EXPECT_EQ(operation({.density = 0.2}, {1, 31, 33}), "attention");
  EXPECT_EQ(operation({.density = 0.2}, {2000}), "attention");
  EXPECT_EQ(operation({.error = 0.2}, {6, 32, 32}), "sparse");
  EXPECT_EQ(operation({.error = 0.2}, {5, 32, 32}), "attention");
}

}  // namespace
}  // namespace mutoscope
