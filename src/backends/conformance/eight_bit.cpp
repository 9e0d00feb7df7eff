#include <limits>

#include "backends/conformance/checks.h"
#include "backends/eight_bit.h"
#include "core/text.h"

namespace mutoscope::conformance {

void add_eight_bit_checks(Checks& checks, DType format) {
  // Sums of integers are exact. Tensor cores sum fp8 with some 14 bits.
  const bool exact = format == DType::i8;
  const float tolerance = exact ? 0 : 1e-3F;
  const auto add = [&](const std::string& name, bool is_exact, std::function<Tensor(Trial&)> run) {
    checks.push_back({concat("linear in ", eight_bit::name_of(format), name), is_exact, std::move(run), tolerance});
  };
  const auto product = [format](Trial& t, const Tensor& x, const Tensor& weights, const Epilogue& epilogue = {}) {
    Tensor y = epilogue.residual ? epilogue.residual : t.f32({x.size(0), weights.size(0)});
    t.ops.linear(x, *t.ops.backend().pack_eight_bit(weights, format, t.type), epilogue, y);
    return y;
  };
  // tokens, in, out
  for (const Shape& size : {Shape{1, 1, 1}, {7, 24, 13}, {101, 300, 275}, {1, 1100, 41}, {48, 128, 64}, {0, 8, 8}}) {
    add(" " + to_string(size), exact, [=](Trial& t) {
      const Tensor x = t.strided({size[0], size[1]});
      return product(t, x, convert(t.host({size[2], size[1] + 1}), t.type).slice(1, 1, size[1] + 1));
    });
  }
  // One channel in each block is turned into equal values, whose pairs come closest to overflowing 16 bits.
  add(", of outliers, zeros, infinity and NaN", exact, [=](Trial& t) {
    const Tensor x = Tensor::zeros({6, 512});
    for (int64_t i = 0; i < 512; i += eight_bit::kBlock) x[0].floats()[i] = -(x[1].floats()[i] = 3);
    x[3].floats()[70] = std::numeric_limits<float>::infinity();
    x[4].floats()[511] = std::numeric_limits<float>::quiet_NaN();
    x[5].floats()[9] = 1e-3F;
    return product(t, t.ops.upload(x, t.type), x);
  });
  add(", with a side branch and a whole epilogue", false, [=](Trial& t) {
    const auto up = t.ops.backend().pack_matrix(t.host({272, 8}, 0.1F), t.type);
    const Epilogue epilogue{
        t.f32({272}), Activation::gelu_tanh, t.f32({272}), t.f32({33, 272}), {{t.random({33, 8}), up.get()}}};
    const Tensor x = t.random({33, 128});
    return product(t, x, t.host({272, 128}, 0.1F), epilogue);
  });
  if (format != DType::i8) return;
  // The reference doesn't round here. Ops would round only far larger calls. The keys share a large mean.
  checks.push_back({"attention in int8", false,
                    [](Trial& t) {
                      const Tensor q = t.strided({21, 2, 72});
                      const Tensor k = t.random({600, 2, 72});
                      t.ops.add(k, t.ops.upload(t.host({2, 72}, 20)), k);
                      const Tensor v = t.strided(k.shape());
                      Tensor y = t.ops.empty(q.shape(), t.type);
                      t.ops.backend().attention(q, k, v, {.scale = 0.118F, .may_round = true}, y);
                      return y;
                    },
                    0.03F});
}

}  // namespace mutoscope::conformance
