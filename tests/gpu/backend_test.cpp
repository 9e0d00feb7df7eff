// Built twice: against the simulated GPU, and against NVIDIA's libraries, where it is skipped without a GPU.
#include <gtest/gtest.h>
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <numbers>
#include <thread>

#include "backends/conformance.h"
#include "backends/cuda/cuda.h"
#include "backends/reference/reference.h"
#include "backends/reference/rounding.h"
#include "core/noise.h"
#include "mutoscope/error.h"

namespace mutoscope {
namespace {

// With these, small tensors spill their stages, wrap round the grid, and are cut into slices and pieces.
constexpr cuda::Limits kTinyLimits{.shared_bytes = 2048,
                                   .blocks = 3,
                                   .elements = 9000,
                                   .slice_bytes = 20000,
                                   .staging_bytes = 1000,
                                   .bytes_to_tune = 4000};

class Gpu : public testing::Test {
 protected:
  void SetUp() override {
    try {
      ops_with({});
    } catch (const InputError& cause) {
      GTEST_SKIP() << "no GPU: " << cause.what();
    }
  }

  void TearDown() override {
    for (const char* name : {"SIMULATED_GPU_REFUSES", "SIMULATED_GPU_SM", "SIMULATED_GPU_BYTES", "SIMULATED_GPU_COUNT"})
      unsetenv(name);
  }

  static Ops ops_with(const cuda::Limits& limits, std::initializer_list<cuda::Path> without = {}) {
    cuda::PathSet paths = ~cuda::PathSet();
    for (const cuda::Path path : without) paths.reset(static_cast<size_t>(path));
    return {create_cuda_backend({.limits = limits, .paths = paths}), DType::bf16};
  }

  // A Hopper GPU can run both kinds of our attention.
  static std::array<Ops, 2> with_each_attention() {
    return {ops_with({}), ops_with({}, {cuda::Path::hopper_tiled_attention, cuda::Path::hopper_int8_attention})};
  }

  static double relative_error(const std::vector<float>& got, const std::vector<float>& wanted) {
    double errors = 0;
    double squares = 0;
    for (size_t i = 0; i < wanted.size(); ++i) {
      errors += (got[i] - wanted[i]) * (got[i] - wanted[i]);
      squares += wanted[i] * wanted[i];
    }
    return std::sqrt(errors / squares);
  }

  // Tokens lie on an arc, and attend to those near them. Each is `step` arcs on from the last, round and round. The
  // result is [3, tokens, heads, dim].
  static Tensor on_an_arc(int64_t tokens, int64_t heads, int64_t dim, double step) {
    const Tensor qkv = Noise(5).normal({3, tokens, heads * dim});
    const Tensor plane = Noise(6).normal({2, heads * dim});
    for (int64_t row = 0; row < 2 * tokens; ++row) {
      const double angle = 3 * std::fmod(step * static_cast<double>(row % tokens), 1);
      const std::span<float> own = qkv.flatten(0)[row].floats();
      for (size_t i = 0; i < own.size(); ++i) {
        const double place = plane.floats()[i] * std::cos(angle) + plane.floats()[own.size() + i] * std::sin(angle);
        own[i] = own[i] / 10 + static_cast<float>(3 * place) + 0.5F;
      }
    }
    return qkv.unflatten(2, {heads, dim});
  }

  struct Sparse {
    std::vector<float> values;
    SparseTally tally;
  };

  static Sparse sparsely(Ops& ops, const Tensor& qkv, DType type, const Sparsity& sparsity, bool in_int8 = false) {
    const Tensor x = ops.upload(convert(qkv, DType::bf16), type);
    const Tensor y = ops.empty(x[0].shape(), type);
    const AttentionSite site{{x.size(1) - 70, 1, 1}, 0, 0, {{10}, {60, true}}};
    const Softmax softmax{.scale = 1 / std::sqrt(static_cast<float>(x.size(3))), .may_round = in_int8, .site = site};
    const SparseTally tally = ops.backend().sparse_attention(x[0], x[1], x[2], softmax, sparsity, y);
    return {values_of(ops, y), tally};
  }

  // Returns the back end's notes.
  static std::vector<std::string> expect_conformance(const cuda::Limits& limits) {
    Ops ops = ops_with(limits);
    const std::vector<CheckResult> results = check_conformance(ops);
    EXPECT_GT(results.size(), 200);
    for (const auto& [name, fault] : results) EXPECT_EQ(fault, "") << name;
    return ops.backend().take_notes();
  }

  static std::vector<float> values_of(const Ops& ops, const Tensor& x) {
    const Tensor host = ops.download(x);
    return {host.floats().begin(), host.floats().end()};
  }

  static std::vector<DType> formats_of(Ops& ops) {
    return ops.backend().multiplies(DType::f8_e4m3) ? std::vector{DType::i8, DType::f8_e4m3} : std::vector{DType::i8};
  }

  // Each epilogue that cuBLASLt may take over, and some that it may not, on widths that it can and can't write.
  static void expect_eight_bit_epilogues(const cuda::Limits& limits) {
    const auto results_on = [](Ops& ops, DType format, int64_t out, DType type) {
      Noise noise(4);
      const Tensor x = ops.upload(noise.normal({45, 128}), DType::bf16);
      const auto matrix = ops.backend().pack_eight_bit(noise.normal({out, 128}), format, DType::bf16);
      const auto up = ops.backend().pack_matrix(noise.normal({out, 128}), DType::bf16);
      const Tensor bias = ops.upload(noise.normal({out}));
      const Tensor y = ops.upload(noise.normal({45, out}), type);
      std::vector<std::vector<float>> results;
      for (const Epilogue& epilogue : {Epilogue{.residual = y},
                                       {bias},
                                       {bias, Activation::gelu_tanh},
                                       {bias, Activation::silu},
                                       {.bias = bias, .terms = {{x, up.get()}, {x, up.get()}}},
                                       {.bias = bias, .gate = bias, .residual = y}}) {
        ops.linear(x, *matrix, epilogue, y);
        results.push_back(values_of(ops, y));
      }
      return results;
    };
    Ops ops = ops_with(limits);
    Ops reference(create_reference_backend(), DType::bf16);
    for (const DType format : formats_of(ops)) {
      for (const auto& [out, type] : {std::pair{48, DType::bf16}, {48, DType::f32}, {41, DType::bf16}}) {
        const auto actual = results_on(ops, format, out, type);
        for (size_t kind = 0; const std::vector<float>& expected : results_on(reference, format, out, type)) {
          const float most = std::ranges::max(expected) * (type == DType::f32 ? 1e-3F : 0x1p-6F);
          for (size_t i = 0; i < expected.size(); ++i) {
            ASSERT_NEAR(actual[kind][i], expected[i], most)
                << name_of(format) << " to " << out << " " << name_of(type) << ", epilogue " << kind;
          }
          ++kind;
        }
      }
    }
    EXPECT_EQ(ops.backend().take_notes(), std::vector<std::string>());
  }
};

TEST_F(Gpu, Conforms) { EXPECT_EQ(expect_conformance({}), std::vector<std::string>()); }

TEST_F(Gpu, ConformsWhenEverythingIsCutUp) { expect_conformance(kTinyLimits); }

// The last two widths need more than the plain share of shared memory, and more than there is.
TEST_F(Gpu, RoundsRowsToTheContractsBytes) {
  Ops ops = ops_with({});
  for (const DType format : formats_of(ops)) {
    for (const int64_t width : {3, 192, 5120, 13824, 30001}) {
      const Tensor host = convert(Noise(width).normal({3, width}), DType::bf16);
      const auto packed = ops.backend().pack_eight_bit(ops.upload(host, DType::bf16), format, DType::bf16);
      const auto& matrix = dynamic_cast<const EightBitMatrix&>(*packed);
      const Tensor values = convert(ops.backend().download(matrix.values, format), DType::f32);
      for (int64_t row = 0; row < 3; ++row) {
        const Tensor exact = convert(host[row], DType::f32);
        const auto [expected, scale] =
            eight_bit::round_row({exact.floats().begin(), exact.floats().end()}, format, eight_bit::Side::weights);
        EXPECT_TRUE(std::ranges::equal(values[row].floats(), expected)) << name_of(format) << ", " << width;
        EXPECT_EQ(values_of(ops, matrix.scales)[row], scale) << name_of(format) << ", " << width;
      }
    }
  }
}

TEST_F(Gpu, EightBitProductsTakeEveryEpilogue) {
  expect_eight_bit_epilogues({});
  expect_eight_bit_epilogues(kTinyLimits);
}

TEST_F(Gpu, HasAPeakForEachEightBitFormat) {
  Ops ops = ops_with({});
  for (const DType format : formats_of(ops)) EXPECT_GT(ops.backend().peak_flops(format), 0);
  EXPECT_EQ(ops.backend().take_notes(), std::vector<std::string>());
}

TEST_F(Gpu, ReachesRowsBeyondFourGigabytes) {
  Ops ops = ops_with({});
  const Tensor near = ops.upload(Noise(1).normal({1, 2, 2, 64}), DType::bf16);
  const Tensor far = ops.empty({1, 2, 2, (int64_t{1} << 30) + 64}, DType::bf16).slice(3, 0, 64);
  const Tensor table = ops.upload(Noise(2).normal({1, 2, 128}));
  const auto matrix = ops.backend().pack_matrix(Noise(3).normal({8, 64}), DType::bf16);
  ops.copy(near, far);
  const auto results = [&](const Tensor& x) {
    ops.rms_rope(x,
                 {.gain = table[0][0], .rope = table.slice(2, 0, 64).unflatten(2, {1, 32, 2}), .across_heads = true});
    ops.split_rope(x, {.tables = {{table[0], table[0], 0}}, .grid = {2}});
    ops.scale_shift(x[0], table[0].unflatten(1, {2, 64}), table[0].unflatten(1, {2, 64}), true);
    const Tensor product = ops.empty({2, 8}, DType::f32);
    ops.linear(x[0].select(1, 1), *matrix, {}, product);
    return std::vector{values_of(ops, ops.normalize(x, {Norm::Kind::layer, 1e-6F}, DType::f32)),
                       values_of(ops, ops.attention(x[0], x[0], x[0], {0.1F})), values_of(ops, product)};
  };
  const auto expected = results(near);
  const auto actual = results(far);
  for (size_t op = 0; op < expected.size(); ++op) {
    // A library may sum in another order for other strides.
    for (size_t i = 0; i < expected[op].size(); ++i)
      ASSERT_NEAR(actual[op][i], expected[op][i], op == 0 ? 0 : 0.05) << op;
  }
}

TEST_F(Gpu, RunningOutOfMemorySaysHowMuchAndWhatHelpsAndLosesNothing) {
  Ops ops = ops_with({});
  const Tensor kept = ops.constant({3}, 2);
  try {
    ops.empty({500'000'000'000}, DType::f32);
    FAIL();
  } catch (const RunError& error) {
    const std::string message = error.what();
    for (const char* words : {"out of GPU memory", "2 TB was needed", "shorter video"}) {
      EXPECT_NE(message.find(words), std::string::npos) << message;
    }
  }
  EXPECT_EQ(values_of(ops, ops.add(kept, kept)), std::vector<float>(3, 4));
}

TEST_F(Gpu, HostAndDeviceTensorsAreNotTakenForEachOther) {
  Ops ops = ops_with({});
  const Tensor on_device = ops.constant({3}, 1);
  EXPECT_THROW(ops.add(on_device, Tensor::zeros({3})), std::logic_error);
  EXPECT_THROW(on_device.floats(), std::logic_error);
  EXPECT_THROW(convert(on_device, DType::f32), std::logic_error);
}

TEST_F(Gpu, ATensorMayOutliveItsBackEnd) {
  const Tensor x = ops_with({}).constant({1000}, 1);
  EXPECT_EQ(x.place(), Place::device);
}

TEST_F(Gpu, TalliesHoldTheDevicesTime) {
  Ops ops = ops_with({});
  const Tensor x = ops.constant({64, 512}, 1);
  for (int i = 0; i < 100; ++i) ops.add(x, x, x);
  const Ops::Tally tally = ops.take_tallies().at("add");
  EXPECT_EQ(tally.calls, 100);
  EXPECT_GT(tally.seconds, 0);
}

TEST_F(Gpu, EveryFastPathPassesTheCheckOnFirstUse) {
  EXPECT_EQ(create_cuda_backend({})->faults(), std::vector<std::string>());
}

// Keys and values have large means and one large channel, as trained ones do.
TEST_F(Gpu, AttentionInInt8IsWithinAFewPercentAndPassesNanOn) {
  for (const Shape& size : {Shape{200, 321, 2, 128}, {65, 130, 1, 72}, {1, 1, 1, 8}}) {
    const Tensor q = Noise(1).normal({size[0], size[2], size[3]});
    const Tensor kv = Noise(2).normal({2, size[1], size[2], size[3]});
    for (int64_t i = 0; float& value : kv.floats()) value = value * (i++ % size[3] == 5 ? 6 : 1) + 8;
    const auto attend = [&](Ops& ops, bool in_int8) {
      const Tensor both = ops.upload(kv, DType::bf16);
      const Tensor y = ops.empty(q.shape(), DType::bf16);
      ops.backend().attention(ops.upload(q, DType::bf16), both[0], both[1], {.scale = 0.09F, .may_round = in_int8}, y);
      return values_of(ops, ops.add(y, ops.constant({1}, -8)));
    };
    Ops reference(create_reference_backend(), DType::bf16);
    const std::vector<float> exact = attend(reference, false);
    for (Ops& ops : with_each_attention()) EXPECT_LT(relative_error(attend(ops, true), exact), 0.07) << to_string(size);
    q.floats()[0] = NAN;
    for (Ops& ops : with_each_attention()) EXPECT_TRUE(std::isnan(attend(ops, true)[1]));
  }
}

TEST_F(Gpu, SparseAttentionChoosesAndMeasuresAsTheHostDoes) {
  const Tensor qkv = on_an_arc(1100, 2, 16, 1 / 1100.0);
  Ops reference(create_reference_backend(), DType::f32);
  Ops ops = ops_with({.slice_bytes = 20000});
  for (const Sparsity& sparsity : {Sparsity{.density = 0.3}, {.error = 0.1}}) {
    const Sparse expected = sparsely(reference, qkv, DType::f32, sparsity);
    const Sparse actual = sparsely(ops, qkv, DType::f32, sparsity);
    EXPECT_LT(relative_error(actual.values, expected.values), 1e-5);
    EXPECT_LT(expected.tally.densities, 1.6);
    EXPECT_NEAR(actual.tally.densities, expected.tally.densities, 1e-9);
    EXPECT_NEAR(actual.tally.worst_error, expected.tally.worst_error, 1e-4);
  }
}

TEST_F(Gpu, RegroupingFindsSparsityThatConsecutiveBlocksMiss) {
  const Tensor qkv = on_an_arc(1150, 1, 32, std::numbers::phi);
  Ops reference(create_reference_backend(), DType::f32);
  const Sparse dense = sparsely(reference, qkv, DType::f32, {});
  const Sparsity regrouped{.density = 0.3, .regroups = true};
  const double on_the_host = relative_error(sparsely(reference, qkv, DType::f32, regrouped).values, dense.values);
  for (bool in_int8 = true; Ops& ops : with_each_attention()) {
    const double error = relative_error(sparsely(ops, qkv, DType::bf16, regrouped, in_int8).values, dense.values);
    const double rounding = relative_error(sparsely(ops, qkv, DType::bf16, {}, in_int8).values, dense.values);
    EXPECT_LT(error, 1.5 * on_the_host + rounding);
    EXPECT_LT(2 * error,
              relative_error(sparsely(ops, qkv, DType::bf16, {.density = 0.3}, in_int8).values, dense.values));
    const Sparse within = sparsely(ops, qkv, DType::bf16, {.error = 0.1, .regroups = true}, in_int8);
    EXPECT_LT(within.tally.densities, 0.6);
    EXPECT_LT(relative_error(within.values, dense.values), 0.1);
    in_int8 = false;
  }
}

TEST_F(Gpu, ParkedTensorsComeBackEachTime) {
  Ops ops = ops_with({});
  const std::vector<float> first = values_of(ops, ops.upload(Noise(1).normal({3, 101}), DType::bf16));
  const auto parked =
      ops.backend().park(std::array{ops.upload(Noise(1).normal({3, 101}), DType::bf16), ops.constant({5}, 2)});
  for (const bool early : {false, true}) {
    if (early) parked->prefetch();
    const std::vector<Tensor> tensors = parked->fetch();
    EXPECT_EQ(values_of(ops, tensors.at(0)), first);
    EXPECT_EQ(values_of(ops, tensors.at(1)), std::vector<float>(5, 2));
  }
  parked->prefetch();  // It may be dropped on its way.
}

#ifndef MUTOSCOPE_SIMULATED
// This is Wan 14B's at 720p. Every 997th query is computed again by matmuls in f32.
TEST_F(Gpu, AttentionIsRightAtARealLength) {
  constexpr int64_t kTokens = 75600;
  const Tensor qkv = convert(Noise(1).normal({3, kTokens, 2, 128}), DType::bf16);
  const auto some = [](const Tensor& x) {
    return x.slice(0, 0, int64_t{75} * 997).unflatten(0, {75, 997}).select(1, 996);
  };
  for (Ops& ops : with_each_attention()) {
    const Tensor exact = ops.upload(qkv);
    const std::vector<float> expected = values_of(ops, ops.attention(some(exact[0]), exact[1], exact[2], {0.15F}));
    const Tensor x = ops.upload(qkv, DType::bf16);
    const Tensor no_bias = ops.constant({kTokens}, 0).broadcast({2, kTokens, kTokens});
    for (const Softmax& softmax : {Softmax{0.15F}, {0.15F, no_bias}, {.scale = 0.15F, .may_round = true}}) {
      const Tensor y = ops.empty(x[0].shape(), DType::bf16);
      ops.backend().attention(x[0], x[1], x[2], softmax, y);
      EXPECT_LT(relative_error(values_of(ops, some(y)), expected), softmax.may_round ? 0.03 : 0.005);
    }
  }
}
#endif

#ifdef MUTOSCOPE_SIMULATED
TEST_F(Gpu, AnotherThreadUsesTheRightGpu) {
  setenv("SIMULATED_GPU_COUNT", "2", 1);
  std::optional<Ops> ops(std::in_place, create_cuda_backend({.gpu = 1, .paths = ~cuda::PathSet()}), DType::bf16);
  const Ops on_the_first = ops_with({});
  const auto work = [&] {
    const Tensor x = ops->upload(Noise(1).normal({9, 1, 16}), DType::bf16);
    EXPECT_EQ(values_of(*ops, ops->attention(x, x, x, {1})).size(), x.count());
  };
  work();
  std::jthread(work).join();
  std::jthread([&] { ops.reset(); }).join();
}

TEST_F(Gpu, AProductThatTheHeuristicRefusesRunsWithNoAlgorithm) {
  setenv("SIMULATED_GPU_REFUSES", "heuristic", 1);
  Ops ops = ops_with({});
  const Tensor y = ops.empty({4, 8}, DType::f32);
  ops.linear(ops.constant({4, 16}, 1), *ops.backend().adopt_matrix(ops.constant({8, 16}, 2)), {}, y);
  EXPECT_EQ(values_of(ops, y), std::vector<float>(32, 32));
  EXPECT_EQ(ops.backend().faults(), std::vector<std::string>());
}

TEST_F(Gpu, ALargeProductThatIsRefusedIsAnErrorAndNotACrawl) {
  setenv("SIMULATED_GPU_REFUSES", "products", 1);
  Ops ops = ops_with({});
  const Tensor x = ops.empty({5120, 5120}, DType::f32);
  EXPECT_THROW(ops.linear(x, *ops.backend().adopt_matrix(x), {}, ops.empty(x.shape(), DType::f32)), RunError);
}

TEST_F(Gpu, ConformsWithoutCudnnOrEpiloguesAndSaysSo) {
  setenv("SIMULATED_GPU_REFUSES", "cudnn epilogues", 1);
  const std::vector<std::string> notes = expect_conformance({});
  ASSERT_EQ(notes.size(), 3);
  for (size_t i = 0; const char* work : {"refused an epilogue", "refused convolution", "refused attention"}) {
    EXPECT_NE(notes[i++].find(work), std::string::npos) << work;
  }
}

TEST_F(Gpu, ConformsWithNoLibraryAtAll) {
  setenv("SIMULATED_GPU_REFUSES", "cudnn products", 1);
  const std::vector<std::string> notes = expect_conformance(kTinyLimits);
  EXPECT_NE(notes.at(0).find("cuBLASLt refused a matmul"), std::string::npos);
  EXPECT_TRUE(std::ranges::any_of(
      notes, [](const std::string& note) { return note.starts_with("cuBLASLt refused an 8-bit matmul"); }));
}

TEST_F(Gpu, EachGenerationIsAskedOnlyForTheEightBitProductsThatItHas) {
  for (const int capability : {80, 86, 89, 100, 120}) {
    setenv("SIMULATED_GPU_SM", std::to_string(capability).c_str(), 1);
    EXPECT_EQ(ops_with({}).backend().multiplies(DType::f8_e4m3), capability >= 89);
    expect_eight_bit_epilogues({});
  }
}

TEST_F(Gpu, AnEightBitProductStaysWithinItsScratch) {
  Ops ops = ops_with({.shared_bytes = 2048, .blocks = 3, .slice_bytes = 20000});
  const Tensor x = ops.constant({200, 640}, 1);
  const Tensor y = ops.empty({200, 300}, DType::f32);
  const auto up = ops.backend().pack_matrix(Noise(1).normal({300, 640}), DType::f32);
  const auto matrix = ops.backend().pack_eight_bit(Noise(2).normal({300, 640}), DType::i8, DType::f32);
  const int64_t all = int64_t{24} << 30;
  setenv("SIMULATED_GPU_BYTES", std::to_string(all).c_str(), 1);
  const int64_t held = all - ops.backend().available_bytes();
  setenv("SIMULATED_GPU_BYTES", std::to_string(held + ops.backend().scratch_bytes(200, 640)).c_str(), 1);
  EXPECT_NO_THROW(ops.linear(x, *matrix, {.terms = {{x, up.get()}}}, y));
  setenv("SIMULATED_GPU_BYTES", std::to_string(held + 10000).c_str(), 1);
  EXPECT_THROW(ops.linear(x, *matrix, {.terms = {{x, up.get()}}}, y), RunError);
}
#endif

}  // namespace
}  // namespace mutoscope
