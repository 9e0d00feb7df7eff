// The fused kernels against the PyTorch expressions of tools/oracles/kernels.py, bit for bit.
#include "backends/select.h"
#include "core/text.h"
#include "support.h"

namespace mutoscope {
namespace {

class Kernels : public testing::TestWithParam<std::tuple<std::string, DType>> {
 protected:
  static DType type() { return std::get<1>(GetParam()); }

  Tensor stored(const std::string& name) const {
    const std::string test = testing::UnitTest::GetInstance()->current_test_info()->name();
    return tensors_.at(concat(test.substr(0, test.find('/')), ".", name_of(type()), ".", name));
  }
  Tensor input(const std::string& name, DType dtype) const { return ops.upload(stored(name), dtype); }
  Tensor input(const std::string& name) const { return input(name, stored(name).dtype()); }
  void expect_same(const Tensor& result, const std::string& name) const {
    EXPECT_EQ(values_of(ops.download(result)), values_of(stored(name))) << name;
  }

  Ops ops = create_ops(std::get<0>(GetParam()), "f32", 2);

 private:
  Tensors tensors_ = load_tensors(test_path("data/kernels.safetensors"));
};

TEST_P(Kernels, norm_modulate) {
  const Tensor x = input("x");
  for (const Norm::Kind kind : {Norm::Kind::rms, Norm::Kind::layer}) {
    expect_same(ops.norm_modulate(x, {kind, 1e-6F, input("gain")}, input("shift"), input("scale"),
                                  {{3, 6, 0}, {2, 2, 0}, {0, 2, 1}}, type()),
                kind == Norm::Kind::rms ? "rms" : "layer");
  }
  expect_same(x, "x");
}

TEST_P(Kernels, scale_shift) {
  const Tensor x = input("x");
  expect_same(ops.scale_shift(x, input("scale"), input("shift"), false), "f32_tables");
  ops.scale_shift(x, input("scale", type()), input("shift", type()), true);
  expect_same(x, "own_tables");
}

TEST_P(Kernels, rms_rope) {
  const Tensor per_head = input("x");
  ops.rms_rope(per_head, {.gain = input("gain").slice(0, 0, 128), .rope = input("rope"), .eps = 1e-6F});
  expect_same(per_head, "per_head_split");

  RmsRope options{
      .gain = input("gain"), .rope = input("rope"), .eps = 1e-6F, .interleaved = true, .across_heads = true};
  const Tensor across = input("x");
  ops.rms_rope(across, options);
  expect_same(across, "across_interleaved");

  // A head at a time, as two ranks would.
  const Tensor sums = Tensor::zeros({2, 2});
  for (size_t i = 0; const float value : values_of(stored("x"))) sums.floats()[i++ / 256] += value * value;
  options.sum_of_squares = ops.upload(sums);
  options.full_width = 256;
  const Tensor sharded = input("x");
  for (const int64_t head : {0, 1}) {
    options.gain = input("gain").slice(0, head * 128, (head + 1) * 128);
    ops.rms_rope(sharded.slice(2, head, head + 1), options);
  }
  expect_same(sharded, "across_interleaved");
}

TEST_P(Kernels, split_rope) {
  for (const std::string variant : {"f32_tables", "own_tables", "every_third"}) {
    SplitRope options{.grid = {2, 3, 2}, .pad = 2, .pad_every_third_head = variant == "every_third"};
    for (int axis = 0; axis < 3; ++axis) {
      const Tensor table = input(concat("table", axis), variant == "own_tables" ? type() : DType::f32);
      options.tables.push_back({table[0], table[1], axis});
    }
    // In two parts, as two ranks would.
    const Tensor x = input("x");
    ops.split_rope(x.slice(2, 0, 2), options);
    options.head_start = 2;
    ops.split_rope(x.slice(2, 2, 8), options);
    expect_same(x, variant);
  }
}

INSTANTIATE_TEST_SUITE_P(, Kernels,
                         testing::Combine(testing::Values("reference", "cpu"),
                                          testing::Values(DType::f32, DType::f16, DType::bf16)),
                         [](const auto& test) {
                           return concat(std::get<0>(test.param), "_", name_of(std::get<1>(test.param)));
                         });

}  // namespace
}  // namespace mutoscope
