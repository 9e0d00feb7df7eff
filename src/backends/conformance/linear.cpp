#include <cmath>

#include "backends/conformance/checks.h"
#include "core/text.h"

namespace mutoscope::conformance {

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

}  // namespace mutoscope::conformance
