#include "backends/conformance/checks.h"
#include "core/text.h"

namespace mutoscope::conformance {
namespace {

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
  // A sequence rank's tokens start and end in the middle of the grid's rows.
  for (const int64_t dim : {12, 128}) {
    checks.push_back({concat("split_rope on a slice of the grid, dim ", dim), true, [=](Trial& t) {
                        SplitRope options{.grid = {3, 3, 4}, .pad = 2, .first_token = 10};
                        for (int axis = 0; axis < 3; ++axis) {
                          const Tensor both = t.f32({2, options.grid[axis], ceil_div(8 * dim - 2, 3)});
                          options.tables.push_back({both[0], both[1], axis});
                        }
                        Tensor x = t.random({1, 17, 16, dim});
                        t.ops.split_rope(x, options);
                        return x;
                      }});
  }
}

}  // namespace

void add_fused_checks(Checks& checks) {
  add_modulation_checks(checks);
  add_rotation_checks(checks);
  add_usual_layout_checks(checks);
}

}  // namespace mutoscope::conformance
