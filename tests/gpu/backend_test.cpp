// Built twice: against the simulated GPU, and against NVIDIA's libraries, where it is skipped without a GPU.
#include <gtest/gtest.h>

#include <cstdlib>

#include "backends/conformance.h"
#include "backends/cuda/cuda.h"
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
      create_cuda_backend({});
    } catch (const InputError& cause) {
      GTEST_SKIP() << "no GPU: " << cause.what();
    }
  }

  void TearDown() override { unsetenv("SIMULATED_GPU_REFUSES"); }

  static Ops ops_with(const cuda::Limits& limits) { return {create_cuda_backend({.limits = limits}), DType::bf16}; }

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
};

TEST_F(Gpu, Conforms) { EXPECT_EQ(expect_conformance({}), std::vector<std::string>()); }

TEST_F(Gpu, ConformsWhenEverythingIsCutUp) { expect_conformance(kTinyLimits); }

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
    for (const char* words : {"out of GPU memory", "2 TB was needed", "--video-frames"}) {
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

#ifdef MUTOSCOPE_SIMULATED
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
  EXPECT_NE(expect_conformance(kTinyLimits).at(0).find("cuBLASLt refused a product"), std::string::npos);
}
#endif

}  // namespace
}  // namespace mutoscope
