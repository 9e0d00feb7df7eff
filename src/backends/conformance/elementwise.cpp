#include <bit>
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
  checks.back().needs_contract = true;
  for (const int64_t width : {5, 300}) {
    checks.push_back({concat("sum_squares of ", width), true,
                      [=](Trial& t) { return t.ops.sum_squares(t.strided({2, 70, width})); }});
    checks.back().needs_contract = true;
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
