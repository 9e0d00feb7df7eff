#include "backends/conformance.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

#include "backends/reference/reference.h"
#include "core/noise.h"
#include "core/text.h"
#include "mutoscope/error.h"

namespace mutoscope {
namespace {

// One back end and one type, with the same stream of random inputs for every back end.
struct Trial {
  Tensor host(const Shape& shape, float scale = 1) {
    Tensor values = noise.normal(shape);
    for (float& value : values.floats()) value *= scale;
    return values;
  }
  Tensor random(const Shape& shape, DType dtype) { return ops.upload(host(shape), dtype); }
  Tensor random(const Shape& shape) { return random(shape, type); }
  Tensor f32(const Shape& shape) { return random(shape, DType::f32); }
  // A view whose rows are further apart than they are long.
  Tensor strided(Shape shape) {
    const int64_t width = shape.back();
    shape.back() += 5;
    return random(shape).slice(-1, 3, 3 + width);
  }

  Ops& ops;
  DType type;
  Noise noise{7};
};

struct Check {
  std::string name;
  bool exact;
  std::function<Tensor(Trial&)> run;
};

using Checks = std::vector<Check>;

constexpr std::array kActivations{Activation::none,     Activation::gelu_tanh,     Activation::silu,
                                  Activation::relu,     Activation::twice_sigmoid, Activation::sine_squared,
                                  Activation::gelu_erf, Activation::tanh};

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
                      return t.ops.normalize(t.random({2, 13001}), {Norm::Kind::layer, 1e-6F}, t.type);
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

void add_linear_checks(Checks& checks) {
  // tokens, in, out
  for (size_t i = 0;
       const Shape& size : {Shape{1, 1, 1}, {7, 24, 13}, {101, 300, 275}, {1, 531, 341}, {17, 32, 1800}, {0, 8, 8}}) {
    const Activation activation = kActivations[i++ % kActivations.size()];
    const auto matrix = [size](Trial& t) {
      return t.ops.backend().pack_matrix(t.host({size[2], size[1]}, 1 / std::sqrt(static_cast<float>(size[1]))),
                                         t.type);
    };
    checks.push_back({"linear " + to_string(size), false, [=](Trial& t) {
                        const auto weight = matrix(t);
                        const Tensor x = t.strided({size[0], size[1]});
                        Tensor y = t.strided({size[0], size[2]});
                        t.ops.linear(x, *weight, {.activation = activation, .gate = t.random(y.shape())}, y);
                        return y;
                      }});
    checks.push_back({"linear into a residual " + to_string(size), false, [=](Trial& t) {
                        const auto weight = matrix(t);
                        const Tensor x = t.random({size[0], size[1]});
                        Tensor y = t.f32({size[0], size[2]});
                        t.ops.linear(x, *weight, {.bias = t.f32({size[2]}), .gate = t.f32({size[2]}), .residual = y},
                                     y);
                        return y;
                      }});
  }
  // in, out
  for (const Shape& size : {Shape{24, 13}, {300, 530}}) {
    checks.push_back({"grouped_linear " + to_string(size), false, [=](Trial& t) {
                        const Tensor all = t.host({4, size[1], size[0] + 2}, 0.1F).slice(2, 2, size[0] + 2);
                        const auto stack =
                            t.ops.backend().pack_stack(std::array{all[0], all[1], all[2], all[3]}, t.type);
                        const Tensor x = t.strided({204, size[0]});
                        Tensor y = t.strided({204, size[1]});
                        t.ops.grouped_linear(x, *stack, std::vector<Segment>{{0, 1, 3}, {1, 201, 0}, {201, 204, 1}},
                                             {.activation = Activation::silu, .gate = t.random(y.shape())}, y);
                        return y;
                      }});
  }
  // As models call it: aligned, so that a GPU's fastest kernels run, and with each epilogue that they fuse.
  for (int mode = 0; mode < 4; ++mode) {
    checks.push_back({concat("linear with a bias, mode ", mode), false, [mode](Trial& t) {
                        const auto weight = t.ops.backend().pack_matrix(t.host({136, 128}, 0.1F), t.type);
                        const auto up = t.ops.backend().pack_matrix(t.host({136, 8}, 0.02F), t.type);
                        Tensor y = t.random({130, 136}, mode == 0 ? DType::f32 : t.type);
                        Epilogue epilogue{.bias = t.random({136}), .residual = mode == 0 ? y : Tensor()};
                        if (mode >= 2) epilogue.activation = Activation::gelu_tanh;
                        if (mode == 3) epilogue.terms.push_back({t.random({130, 8}), up.get()});
                        t.ops.linear(t.random({130, 128}), *weight, epilogue, y);
                        return y;
                      }});
  }
  // The rows of the first part, and the rank of the last.
  for (const Shape& size : {Shape{256, 5}, {30, 5}, {256, 260}}) {
    checks.push_back({"linear on a patched matrix " + to_string(size), false, [size](Trial& t) {
                        const std::array parts{
                            PatchedRows{convert(t.host({size[0], 270}), DType::bf16)},
                            PatchedRows{t.host({256, 270}), t.host({256, 1}), t.host({1, 280}).slice(1, 3, 273)},
                            PatchedRows{t.host({37, 270}), t.host({37, size[1]}, 0.1F), t.host({size[1], 270})}};
                        const auto matrix = t.ops.backend().pack_patched(parts, t.type);
                        Tensor y = t.f32({3, matrix->shape[0]});
                        t.ops.linear(t.random({3, 270}), *matrix, {}, y);
                        return y;
                      }});
  }
  checks.push_back({"linear with further terms", false, [](Trial& t) {
                      const auto matrix = [&t](int64_t in) {
                        return t.ops.backend().pack_matrix(t.host({in, 300}).permute({1, 0}), t.type);
                      };
                      const std::array matrices{matrix(40), matrix(3), matrix(1)};
                      const Tensor x = t.random({101, 40});
                      Tensor y = t.f32({101, 300});
                      const std::vector<Term> terms{{t.strided({101, 3}), matrices[1].get()},
                                                    {t.random({101, 1}), matrices[2].get()}};
                      t.ops.linear(x, *matrices[0], {.activation = Activation::silu, .terms = terms}, y);
                      return y;
                    }});
}

void add_convolution_checks(Checks& checks) {
  struct Case {
    Shape filter;
    int64_t frames;
    int64_t padding;
  };
  for (const Case& c : {Case{{3, 5, 3, 3, 3}, 3, 1},
                        {{40, 33, 3, 3, 3}, 2, 1},
                        {{8, 4, 3, 1, 1}, 1, 0},
                        {{16, 2, 1, 2, 2}, 1, 1},
                        {{32, 24, 3, 3, 3}, 3, 1}}) {
    checks.push_back({concat("convolve ", to_string(c.filter), " over ", c.frames), false, [c](Trial& t) {
                        const auto filter = t.ops.backend().pack_filter(t.host(c.filter, 0.1F), t.type);
                        std::vector<Tensor> frames(c.frames);
                        for (Tensor& frame : frames) frame = t.random({5, 9, c.filter[1]});
                        const Tensor first = t.ops.convolve(frames, *filter, {.padding = c.padding});
                        return t.ops.convolve(frames, *filter, {t.f32({c.filter[0]}), first, c.padding});
                      }});
  }
}

void add_attention_checks(Checks& checks) {
  // queries, keys, heads, dim
  for (const Shape& size : {Shape{1, 1, 1, 2}, {103, 600, 2, 14}, {20, 1030, 1, 128}, {9, 31, 1, 300}, {0, 3, 2, 8}}) {
    for (const bool biased : {false, true}) {
      checks.push_back({concat("attention ", to_string(size), biased ? " with a bias" : ""), false, [=](Trial& t) {
                          const Tensor q = t.strided({size[0], size[2], size[3]});
                          const Tensor kv = t.random({size[1], 2, size[2], size[3]});
                          const Tensor bias = biased ? t.f32({size[2], size[0], size[1]}) : Tensor();
                          return t.ops.attention(q, kv.select(1, 0), kv.select(1, 1),
                                                 {2 / std::sqrt(static_cast<float>(size[3])), bias});
                        }});
    }
  }
  // queries, group, keys, heads, dim
  for (const Shape& size : {Shape{1, 1, 1, 1, 2}, {131, 3, 530, 2, 16}, {5, 50, 37, 3, 10}}) {
    checks.push_back({concat("attention_received ", to_string(size)), false, [=](Trial& t) {
                        const Tensor q = t.random({size[0] * size[1], size[3], size[4]});
                        return t.ops.attention_received(q, size[1], t.strided({size[2], size[3], size[4]}), 0.4F);
                      }});
  }
  for (const int64_t dim : {64, 128}) {
    checks.push_back({concat("attention on a fused QKV, dim ", dim), false, [dim](Trial& t) {
                        const Tensor qkv = t.random({139, 3, 2, dim});
                        return t.ops.attention(qkv.select(1, 0), qkv.select(1, 1), qkv.select(1, 2), {0.1F});
                      }});
  }
  checks.push_back({"attention with whole tiles masked and a late large score", false, [](Trial& t) {
                      const Tensor bias = t.host({1100});
                      std::ranges::fill(bias.floats().first(600), -std::numeric_limits<float>::infinity());
                      bias.floats()[1090] = 200;
                      const Tensor x = t.random({1100, 1, 16});
                      return t.ops.attention(x.slice(0, 0, 8), x, x, {0.25F, t.ops.upload(bias)});
                    }});
  checks.push_back({"attention passes NaN on", false, [](Trial& t) {
                      const Tensor q = t.host({3, 1, 16});
                      q.floats()[20] = std::numeric_limits<float>::quiet_NaN();
                      const Tensor kv = t.random({40, 1, 16});
                      return t.ops.attention(t.ops.upload(q, t.type), kv, kv, {0.25F});
                    }});
}

void add_modulation_checks(Checks& checks) {
  for (const int64_t width : {0, 1, 37, 128, 1536}) {
    for (const Norm::Kind kind : {Norm::Kind::rms, Norm::Kind::layer}) {
      const bool rms = kind == Norm::Kind::rms;
      checks.push_back({concat("norm_modulate, ", rms ? "RMS" : "layer", ", width ", width), true, [=](Trial& t) {
                          const Norm norm{kind, 1e-6F, rms ? t.random({width}) : Tensor()};
                          const Tensor x = rms ? t.strided({50, width}) : t.f32({50, width});
                          const Tensor tables = t.f32({3, 2, width});
                          return t.ops.norm_modulate(x, norm, tables.select(1, 0), tables.select(1, 1),
                                                     {{30, 49, 0}, {2, 9, 2}, {20, 20, 1}, {9, 11, 1}}, t.type);
                        }});
    }
    for (const int64_t rows : {1, 4, 12}) {
      checks.push_back({concat("scale_shift, ", rows, " rows, width ", width), true, [=](Trial& t) {
                          const Tensor tables = t.random({2, rows, 3, width}, rows == 4 ? t.type : DType::f32);
                          return t.ops.scale_shift(t.strided({2, 12, width}), tables.select(2, 2), tables.select(2, 0),
                                                   rows > 1);
                        }});
    }
  }
}

// With whole, aligned vectors and f32 tables, for which a GPU has kernels of their own.
void add_usual_layout_checks(Checks& checks) {
  for (const bool variant : {false, true}) {
    const std::string suffix = variant ? " as models use it, second form" : " as models use it";
    checks.push_back({"norm_modulate" + suffix, true, [=](Trial& t) {
                        const Tensor tables = t.f32({4, 1, 1160});
                        const Norm norm = variant ? Norm{Norm::Kind::rms, 1e-6F, tables[2][0], tables[3][0]}
                                                  : Norm{Norm::Kind::layer, 1e-6F};
                        const Tensor x = t.random({9, 1160}, variant ? t.type : DType::f32);
                        return t.ops.norm_modulate(x, norm, tables[0], tables[1], {{0, 8, 0}}, t.type);
                      }});
    checks.push_back({"scale_shift" + suffix, true, [=](Trial& t) {
                        return t.ops.scale_shift(t.random({2, 6, 264}), t.f32({2, 2, 264}), t.f32({2, 2, 264}),
                                                 variant);
                      }});
    for (const bool across_heads : {false, true}) {
      checks.push_back({concat("rms_rope", suffix, across_heads ? ", across heads" : ""), true, [=](Trial& t) {
                          Tensor qkv = t.random({1, 7, 3, 5, 64});
                          t.ops.rms_rope(qkv.select(2, 1),
                                         {t.f32({across_heads ? 320 : 64}), t.f32({1, 7, 1, variant ? 24 : 32, 2}),
                                          1e-6F, !variant, across_heads});
                          return qkv;
                        }});
    }
    checks.push_back({"split_rope" + suffix, true, [=](Trial& t) {
                        SplitRope options{.grid = {2, 3, 2}, .pad = variant ? 0 : 2};
                        for (int axis = 0; axis < (variant ? 1 : 3); ++axis) {
                          const Tensor both = t.f32({2, options.grid[axis], variant ? 1024 : 341});
                          options.tables.push_back({both[0], both[1], axis});
                        }
                        Tensor x = t.random({1, 12, 16, 128});
                        t.ops.split_rope(x, options);
                        return x;
                      }});
  }
}

void add_rotation_checks(Checks& checks) {
  // dim, pairs
  for (const Shape& size : {Shape{128, 64}, {128, 48}, {14, 7}, {22, 0}}) {
    for (int mode = 0; mode < 6; ++mode) {
      checks.push_back({concat("rms_rope ", to_string(size), ", mode ", mode), true, [=](Trial& t) {
                          const bool across_heads = mode >= 2;
                          // A view into a fused QKV, in two layouts.
                          Tensor qkv = t.random({2, 5, 3, 3, size[0]});
                          RmsRope options{.gain = t.random({across_heads ? 3 * size[0] : size[0]}),
                                          .rope = size[1] > 0 ? t.f32({1 + mode % 2, 5, 1, size[1], 2}) : Tensor(),
                                          .eps = 1e-6F,
                                          .interleaved = mode % 2 == 0,
                                          .across_heads = across_heads};
                          if (mode >= 4) {
                            options.sum_of_squares = t.ops.activate(t.f32({2, 5}), Activation::relu);
                            options.full_width = 6 * size[0];
                          }
                          t.ops.rms_rope(qkv.select(2 + mode % 2, 1), options);
                          return qkv;
                        }});
    }
  }
  // axes, dim, pad, head_start
  for (const Shape& size : {Shape{3, 128, 2, 0}, {3, 12, 2, 2}, {2, 64, 40, 0}, {1, 64, 0, 1}}) {
    for (const bool variant : {false, true}) {
      checks.push_back(
          {concat("split_rope ", to_string(size), variant ? " as WanGP, with f32 tables" : ""), true, [=](Trial& t) {
             SplitRope options{
                 .grid = {2, 3, 4}, .pad = size[2], .head_start = size[3], .pad_every_third_head = variant};
             const int64_t columns = ceil_div((size[3] + 7) * size[1] / 2 - size[2], size[0]);
             for (int i = 0; i < size[0]; ++i) {
               const int axis = (i + 1) % 3;
               const Tensor both = t.random({2, options.grid[axis], columns}, variant ? DType::f32 : t.type);
               options.tables.push_back({both[0], both[1], axis});
             }
             Tensor x = t.strided({2, 24, 7 * size[1]}).unflatten(2, {7, size[1]});
             t.ops.split_rope(x, options);
             return x;
           }});
    }
  }
}

// As a share of the largest value. Each is a few units in the type's last place.
float tolerance_of(DType type) {
  if (type == DType::f32) return 4e-6F;
  return type == DType::f16 ? 1e-3F : 8e-3F;
}

std::string difference(const Tensor& got, const Tensor& wanted, float tolerance) {
  if (got.shape() != wanted.shape())
    return concat("the shape is ", to_string(got.shape()), ", not ", to_string(wanted.shape()));
  const std::span<const float> actual = got.floats();
  const std::span<const float> expected = wanted.floats();
  float largest = 0;
  for (const float value : expected) largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  for (size_t i = 0; i < expected.size(); ++i) {
    const bool same = actual[i] == expected[i] || (std::isnan(actual[i]) && std::isnan(expected[i]));
    if (same || std::abs(actual[i] - expected[i]) <= tolerance * largest) continue;
    return concat("element ", i, " is ", actual[i], ", not ", expected[i], " (off by ", actual[i] - expected[i], ")");
  }
  return "";
}

}  // namespace

std::vector<CheckResult> check_conformance(Ops& ops) {
  Checks checks;
  for (const auto add : {add_elementwise_checks, add_linear_checks, add_convolution_checks, add_attention_checks,
                         add_modulation_checks, add_rotation_checks, add_usual_layout_checks}) {
    add(checks);
  }
  Ops reference(create_reference_backend(), DType::f32);
  std::vector<CheckResult> results;
  for (const DType type : {DType::f32, DType::f16, DType::bf16}) {
    for (const Check& check : checks) {
      const auto result_on = [&](Ops& target) {
        Trial trial{target, type};
        return target.download(check.run(trial));
      };
      CheckResult& result = results.emplace_back(concat(check.name, ", ", name_of(type)));
      try {
        result.fault = difference(result_on(ops), result_on(reference), check.exact ? 0 : tolerance_of(type));
      } catch (const Cancelled&) {
        throw;
      } catch (const std::exception& error) {
        result.fault = error.what();
      }
    }
  }
  return results;
}

}  // namespace mutoscope
