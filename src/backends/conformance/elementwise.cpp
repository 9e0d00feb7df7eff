#include <bit>
#include <cstring>
#include <limits>

#include "backends/conformance/checks.h"
#include "core/text.h"

namespace mutoscope::conformance {

void add_elementwise_checks(Checks& checks) {
  checks.push_back({"copy, transposing", true,
                    [](Trial& t) { return t.ops.contiguous(t.f32({5, 7, 37}).permute({2, 0, 1}), t.type); }});
  checks.push_back({"copy, of special values", true, [](Trial& t) {
                      constexpr float kInfinity = std::numeric_limits<float>::infinity();
                      const std::vector<float> values{kInfinity,
                                                      -kInfinity,
                                                      std::bit_cast<float>(0x7fffffffU),
                                                      std::bit_cast<float>(0x7f800001U),
                                                      -0.0F,
                                                      1.00390625F,
                                                      1.01171875F,
                                                      1.00048828125F,
                                                      65520,
                                                      3.4e38F,
                                                      1e-7F};
                      return t.ops.contiguous(t.ops.upload(Tensor::from(values, {std::ssize(values)})), t.type);
                    }});
  checks.push_back({"copy, of one long row", true, [](Trial& t) { return t.ops.contiguous(t.f32({20011}), t.type); }});
  checks.push_back({"normalize, wider than a GPU's shared memory", true, [](Trial& t) {
                      return t.ops.normalize(t.random({2, 26001}), {Norm::Kind::layer, 1e-6F}, t.type);
                    }});
  for (const int64_t width : {5, 300}) {
    checks.push_back({concat("sum_squares of ", width), true,
                      [=](Trial& t) { return t.ops.sum_squares(t.strided({2, 70, width})); }});
  }
  for (auto dtype = DType::f8_e4m3; dtype <= DType::q6_k; dtype = static_cast<DType>(static_cast<int>(dtype) + 1)) {
    if (!is_quantized(dtype)) continue;
    checks.push_back({concat("dequantize ", name_of(dtype)), true, [dtype](Trial& t) {
                        // Any bits will do, and a float's are random enough.
                        const int64_t bytes = 768 / block_length_of(dtype) * size_of(dtype);
                        const Tensor blocks = Tensor::empty({5, bytes}, DType::u8);
                        std::memcpy(blocks.data(), t.host({5, bytes}).data(), blocks.bytes());
                        Tensor y = t.strided({5, 501});
                        t.ops.dequantize({t.ops.upload(blocks, DType::u8), dtype, 43, t.f32({5}), t.f32({501})}, y);
                        return y;
                      }});
  }
  checks.push_back({"add, broadcasting", true, [](Trial& t) {
                      const Tensor a = t.strided({3, 700, 37});
                      return t.ops.add(a, t.f32({700, 1}));
                    }});
  checks.push_back({"multiply, broadcasting", true, [](Trial& t) {
                      const Tensor a = t.strided({30, 4, 37});
                      return t.ops.multiply(a, t.f32({30, 4, 1}));
                    }});
  // phases, step
  for (const Shape& size : {Shape{3, 1}, {1, 2}}) {
    checks.push_back({"resample " + to_string(size), false, [size](Trial& t) {
                        const Tensor x = t.strided({10, 19});
                        return t.ops.resample(x, {t.f32({size[0], 7}), -3, size[1]});
                      }});
  }
  for (const Activation activation : kActivations) {
    const int number = static_cast<int>(activation);
    checks.push_back({concat("activate, kind ", number), false,
                      [=](Trial& t) { return t.ops.activate(t.ops.upload(t.host({9, 77}, 30), t.type), activation); }});
    checks.push_back({concat("normalize, activation ", number), false, [=](Trial& t) {
                        const Norm norm{number % 2 == 0 ? Norm::Kind::rms : Norm::Kind::layer, 1e-6F, t.f32({43}),
                                        t.f32({43})};
                        return t.ops.normalize(t.f32({4, 5, 43}), norm, t.type, activation);
                      }});
  }
  for (const float size : {1e-3F, 0.3F}) {
    checks.push_back({concat("tanh near ", size), false,
                      [=](Trial& t) { return t.ops.activate(t.ops.upload(t.host({3, 77}, size)), Activation::tanh); }});
  }
  checks.push_back({"normalize, with eps on the deviation", false, [](Trial& t) {
                      return t.ops.normalize(t.strided({7, 3, 16}), {Norm::Kind::deviation, 0.5F}, t.type);
                    }});
}

}  // namespace mutoscope::conformance
