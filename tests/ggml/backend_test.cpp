// These run on ggml's CPU device, or on the one that MUTOSCOPE_GGML_DEVICE names.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <random>

#include "backends/conformance.h"
#include "backends/conformance/checks.h"
#include "backends/ggml/devices.h"
#include "backends/ggml/module.h"
#include "backends/reference/reference.h"
#include "mutoscope/error.h"
#include "platform/machine.h"

namespace mutoscope {
namespace {

using conformance::Trial;
using Work = std::function<Tensor(Trial&)>;

constexpr float kInBf16 = 8e-3F;  // as in `selftest`
constexpr ggml::FastPaths kAllPaths{true, true, true, true};

// These are the real limits, for slices of another size.
ggml::Limits limits_for(int64_t slice) {
  return {.slice = slice, .binding_bytes = 8 * slice - 256, .page_bytes = 8 * slice, .batch_flops = slice << 15};
}

Ops ops_with(const ggml::Limits& limits = {}, const ggml::FastPaths& paths = kAllPaths) {
  const std::string name = environment_variable("MUTOSCOPE_GGML_DEVICE");
  return {ggml::create_backend({.name = "vulkan",
                                .device = ggml::find_device(name.empty() ? "CPU" : name),
                                .limits = limits,
                                .paths = paths}),
          DType::bf16};
}

const ggml::Memory& memory_of(const Ops& ops) { return dynamic_cast<ggml::DeviceBackend&>(ops.backend()).memory(); }

Tensor result_of(Ops& ops, DType type, const Work& work) {
  Trial trial{ops, type};
  return ops.download(work(trial));
}

Tensor reference_result(DType type, const Work& work) {
  Ops reference(create_reference_backend(), type);
  return result_of(reference, type, work);
}

void expect_conformance(Ops ops) {
  for (const auto& [name, fault] : check_conformance(ops)) EXPECT_EQ(fault, "") << name;
  EXPECT_EQ(ops.backend().fallback_calls(), 0);
}

// It repeats a few random rows, since drawing millions of values would take seconds.
Tensor many_rows(Trial& t, int64_t rows, int64_t width) {
  constexpr int64_t kPeriod = 7;
  const Tensor all =
      t.ops.contiguous(t.random({kPeriod, width}).broadcast({ceil_div(rows, kPeriod), kPeriod, width}), t.type);
  return all.flatten(0).slice(0, 0, rows);
}

TEST(Ggml, ConformsWithNoFallback) { expect_conformance(ops_with()); }
TEST(Ggml, ConformsOnThePlainPaths) { expect_conformance(ops_with({}, {.byte_decoding = true})); }
TEST(Ggml, ConformsInSmallSlices) {
  expect_conformance(
      ops_with({.slice = 3000, .binding_bytes = 264 << 10, .page_bytes = 4 << 10, .batch_flops = 1 << 22}));
}

TEST(Ggml, CopiesAndAddsAnyViewAcrossBuffers) {
  Ops ops = ops_with(limits_for(64));
  for (unsigned seed = 0; seed < 40; ++seed) {
    const Work work = [seed](Trial& t) {
      std::mt19937 random(seed);
      Shape shape(1 + random() % 6);
      for (int64_t& size : shape) size = 1 + random() % (shape.size() > 3 ? 4 : 20);
      const auto view = [&] {
        std::vector<int> order(shape.size());
        std::iota(order.begin(), order.end(), 0);
        std::ranges::shuffle(order, random);
        Shape stored(shape.size());
        for (size_t i = 0; i < shape.size(); ++i) stored[order[i]] = shape[i] + random() % 2;
        Tensor x = t.random(stored, std::array{DType::f32, DType::f16, DType::bf16}[random() % 3]).permute(order);
        for (int axis = 0; axis < x.rank(); ++axis) x = x.slice(axis, x.size(axis) - shape[axis], x.size(axis));
        return x;
      };
      const std::array views{view(), view(), view()};
      t.ops.copy(views[0], views[1]);
      t.ops.add(views[1], views[0].slice(static_cast<int>(random() % shape.size()), 0, 1), views[2]);
      return views[2];
    };
    EXPECT_EQ(difference(result_of(ops, DType::f32, work), reference_result(DType::f32, work), 0), "") << seed;
  }
}

TEST(Ggml, MultipliesAWeightThatNoDriverNeedBind) {
  Ops ops = ops_with();
  for (const int64_t tokens : {1, 2}) {
    const auto product = [tokens](int64_t rows) {
      return [=](Trial& t) {
        const Tensor weights = many_rows(t, rows, 8192);
        Tensor y = t.ops.empty({tokens, rows}, DType::f32);
        t.ops.linear(t.random({tokens, 8192}), *t.ops.backend().adopt_matrix(weights), {}, y);
        return y;
      };
    };
    const Tensor got = result_of(ops, DType::bf16, product(int64_t{7} * 1200));  // 131 MiB
    const Tensor wanted = reference_result(DType::bf16, product(7)).unsqueeze(1).broadcast({tokens, 1200, 7});
    EXPECT_EQ(difference(got, convert(wanted, DType::f32).flatten(1), 1e-3F), "");
  }
}

// Wan has this many keys at 480p. One sum in f16 would overflow on these values, or stop growing. The keys are in two
// groups, whose values differ, and the queries attend to both evenly, or mostly to one.
TEST(Ggml, AttendsEvenlyToAWholeVideo) {
  Ops ops = ops_with();
  for (const float scale : {0.0001F, 0.03F}) {
    const Work work = [scale](Trial& t) {
      const Tensor k = t.random({32760, 1, 128});
      const Tensor v = t.ops.multiply(k, t.ops.constant({1}, 100));
      for (const Tensor& sky : {k.slice(0, 0, 20000), v.slice(0, 0, 20000)})
        t.ops.add(sky, t.ops.constant({1}, sky.memory() == k.memory() ? 1 : 300), sky);
      return t.ops.attention(t.ops.add(t.random({20, 1, 128}), t.ops.constant({1}, 1)), k, v, {scale});
    };
    EXPECT_EQ(difference(result_of(ops, DType::bf16, work), reference_result(DType::bf16, work), kInBf16), "") << scale;
  }
}

TEST(Ggml, AttendsToTheBestKeyWhenScoresAreBeyondF16) {
  Ops ops = ops_with();
  const Work work = [](Trial& t) {
    const Tensor x = t.ops.upload(t.host({70, 1, 128}, 1e6F), t.type);
    return t.ops.attention(x, x, x, {0.1F});
  };
  EXPECT_EQ(difference(result_of(ops, DType::bf16, work), reference_result(DType::bf16, work), kInBf16), "");
}

TEST(Ggml, LeavesAHeadThatCannotBeBoundToTheHost) {
  Ops ops = ops_with(limits_for(256));
  const Work work = [](Trial& t) {
    const Tensor x = t.random({100, 1, 16});
    return t.ops.attention(x, x, x, {0.1F});
  };
  EXPECT_EQ(difference(result_of(ops, DType::f32, work), reference_result(DType::f32, work), 4e-6F), "");
  EXPECT_EQ(ops.take_tallies()["attention"].fallback_calls, 1);
}

// Each works on tensors of several slices, and so takes all the scratch memory that it ever would.
std::vector<std::pair<std::string, Work>> large_operations() {
  std::vector<std::pair<std::string, Work>> operations;
  for (const Activation activation : conformance::kActivations) {
    operations.emplace_back("linear", [activation](Trial& t) {
      const auto matrix = t.ops.backend().adopt_matrix(many_rows(t, 512, 256));
      const auto up = t.ops.backend().adopt_matrix(many_rows(t, 512, 16));
      Tensor y = many_rows(t, 256, 512);
      t.ops.linear(many_rows(t, 256, 256), *matrix, {y[0], activation, y, y, {{many_rows(t, 256, 16), up.get()}}}, y);
      return y;
    });
    operations.emplace_back("normalize", [activation](Trial& t) {
      return t.ops.normalize(many_rows(t, 512, 128), {Norm::Kind::layer, 1e-6F}, t.type, activation);
    });
  }
  for (const int64_t keys : {64, 128}) {
    operations.emplace_back("attention", [keys](Trial& t) {
      const Tensor k = many_rows(t, keys, 256).unflatten(1, {2, 128});
      return t.ops.attention(many_rows(t, 256, 256).unflatten(1, {2, 128}), k, k, {0.1F});
    });
  }
  for (const int64_t side : {1, 3}) {
    operations.emplace_back("convolve", [side](Trial& t) {
      const Tensor frame = many_rows(t, 1024, 32).unflatten(0, {32, 32});
      return t.ops.convolve(std::array{frame}, *t.ops.backend().pack_filter(t.host({32, 32, 1, side, side}), t.type),
                            {});
    });
  }
  operations.emplace_back("rms_rope", [](Trial& t) {
    const Tensor x = many_rows(t, 512, 128).reshape({1, 512, 2, 64});
    t.ops.rms_rope(x, {t.f32({64}), x.slice(2, 0, 1).unflatten(3, {32, 2}), 1e-6F, true});
    return x;
  });
  for (const DType codes : {DType::f8_e4m3, DType::e2m1, DType::i8}) {
    operations.emplace_back("dequantize", [codes](Trial& t) {
      Tensor y = many_rows(t, 256, 256);
      const Tensor bytes = t.ops.upload(Tensor::zeros({256, 256 / block_length_of(codes)}, DType::u8), DType::u8);
      t.ops.dequantize({.codes = bytes, .dtype = codes, .rotation = 4}, y);
      return y;
    });
  }
  return operations;
}

TEST(Ggml, TakesNoMoreScratchMemoryThanIsPlanned) {
  const ggml::Limits limits = limits_for(16384);
  for (const DType type : {DType::f32, DType::bf16}) {
    for (const auto& [name, work] : large_operations()) {
      Ops ops = ops_with(limits);
      result_of(ops, type, work);
      EXPECT_LE(memory_of(ops).most_scratch_bytes(), 2 * limits.scratch_region_bytes())
          << name << " in " << name_of(type);
    }
  }
}

TEST(Ggml, PlansMoreScratchMemoryForALongHead) {
  for (const DType type : {DType::f32, DType::bf16}) {
    for (const int64_t keys : {250, 500}) {
      Ops ops = ops_with(limits_for(16384), {.flash_attention = true, .rounding = true, .flash_keys = 128});
      result_of(ops, type, [keys](Trial& t) {
        const Tensor x = many_rows(t, keys, 128).unsqueeze(1);
        return t.ops.attention(x, x, x, {0.1F});
      });
      EXPECT_LE(memory_of(ops).most_scratch_bytes(), ops.backend().scratch_bytes(keys, keys)) << keys;
    }
  }
}

TEST(Ggml, HoldsNoMoreMemoryThanWasOnceInUse) {
  const ggml::Limits limits = limits_for(1024);
  const Ops ops = ops_with(limits);
  std::mt19937 random(1);
  std::array<Tensor, 5> live;
  int64_t most = 0;
  for (int round = 0; round < 300; ++round) {
    Tensor& one = live[random() % live.size()] = {};
    one = ops.empty({static_cast<int64_t>(1 + random() % 9) * 25600}, DType::u8);
    int64_t in_use = 0;
    for (const Tensor& x : live) in_use += x ? x.bytes() : 0;
    most = std::max(most, in_use);
    ASSERT_LE(memory_of(ops).held_bytes(), most + limits.spare_bytes());
  }
  live = {};
  ops.backend().trim();
  EXPECT_EQ(memory_of(ops).held_bytes(), 0);
}

TEST(Ggml, CountsAnOperationsTimeForAllThatItIsPartOf) {
  Ops ops = ops_with();
  const Tensor x = ops.constant({1 << 20}, 1);
  double seconds = 0;
  ops.backend().time([&] { ops.activate(x, Activation::tanh); }, seconds);
  const double own = ops.take_tallies()["activate"].seconds;
  EXPECT_GT(own, 0);
  EXPECT_GE(seconds, own);
}

TEST(Ggml, StopsWithinAnOperationAndCanStillDownload) {
  Ops ops = ops_with();
  const Tensor x = ops.constant({4, 1, 8}, 2);
  std::stop_source source;
  ops.watch(source.get_token());
  source.request_stop();
  EXPECT_THROW(ops.backend().attention(x, x, x, {1}, x), Cancelled);
  EXPECT_EQ(ops.backend().download(x, DType::f32).floats()[5], 2);
}

TEST(Ggml, KnowsSoftwareDriversByTheirNames) {
  for (const char* name : {"llvmpipe (LLVM 19.1.7, 256 bits)", "SwiftShader Device (Subzero)",
                           "Virtio-GPU Venus (llvmpipe (LLVM 15.0.7, 256 bits))"}) {
    EXPECT_TRUE(ggml::is_software_driver(name)) << name;
  }
  for (const char* name : {"AMD Radeon RX 7900 XTX (RADV NAVI31)", "Intel(R) Arc(tm) A770 Graphics (DG2)"})
    EXPECT_FALSE(ggml::is_software_driver(name)) << name;
}

}  // namespace
}  // namespace mutoscope
