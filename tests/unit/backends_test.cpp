#include <hwy/targets.h>

#include "backends/conformance.h"
#include "backends/cpu/cpu.h"
#include "backends/cpu/workers.h"
#include "backends/select.h"
#include "core/noise.h"
#include "platform/machine.h"
#include "support.h"

namespace mutoscope {
namespace {

void expect_conformance(const CpuOptions& options) {
  Ops ops(create_cpu_backend(options), DType::f32);
  const std::vector<CheckResult> results = check_conformance(ops);
  EXPECT_GT(results.size(), 200);
  for (const auto& [name, fault] : results) EXPECT_EQ(fault, "") << name << " on " << ops.backend().device();
}

TEST(Cpu, ConformsOnEveryInstructionSetHere) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    expect_conformance({.threads = 3});
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(Cpu, ConformsThroughOnednnProducts) { expect_conformance({.threads = 2, .prefers_onednn = true}); }

TEST(Cpu, AttentionHoldsNoTokensByTokensMatrix) {
  Ops ops = create_ops("cpu", "f32", 2);
  const Tensor x = ops.upload(Noise(0).normal({16384, 1, 8}));
  const int64_t before = peak_resident_bytes();
  EXPECT_TRUE(all_finite(ops.attention(x, x, x, {1})));
  EXPECT_LT(peak_resident_bytes() - before, 50'000'000) << "the matrix would be a gigabyte";
}

TEST(Cpu, AStopRequestEndsAnOperationMidway) {
  Workers workers(1);
  std::stop_source source;
  workers.watch(source.get_token());
  int done = 0;
  EXPECT_THROW(workers.run(100,
                           [&](int64_t, int) {
                             if (++done == 3) source.request_stop();
                           }),
               Cancelled);
  EXPECT_EQ(done, 3);
}

TEST(Ops, NamesTheOperationAndTheSizes) {
  Ops ops = create_ops("reference", "f32", 1);
  const auto matrix = ops.backend().pack_matrix(Tensor::zeros({4, 3}), DType::f32);
  try {
    ops.linear(Tensor::zeros({2, 5}), *matrix, {}, Tensor::zeros({2, 4}));
    FAIL();
  } catch (const std::invalid_argument& error) {
    EXPECT_STREQ(error.what(), "linear: x is [2, 5], but must be [-1, 3]");
  }
  const Tensor x = Tensor::zeros({4, 2});
  EXPECT_THROW(ops.norm_modulate(x, {}, x, x, {{0, 3, 0}, {2, 4, 1}}, DType::f32), std::invalid_argument);
  EXPECT_THROW(ops.norm_modulate(x, {}, x, x, {{0, 3, 4}}, DType::f32), std::invalid_argument);
  EXPECT_THROW(ops.scale_shift(x.unsqueeze(0), Tensor::zeros({1, 3, 2}), Tensor::zeros({1, 3, 2}), true),
               std::invalid_argument);
}

}  // namespace
}  // namespace mutoscope
