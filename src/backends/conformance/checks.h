#pragma once

#include <array>
#include <functional>
#include <string>
#include <vector>

#include "backends/ops.h"
#include "core/noise.h"

namespace mutoscope::conformance {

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
  float tolerance = 0;          // if it is above the type's
  bool needs_contract = false;  // It is exact only on a back end that `keeps_roundings`.
};

using Checks = std::vector<Check>;

constexpr std::array kActivations{Activation::none,     Activation::gelu_tanh,     Activation::silu,
                                  Activation::relu,     Activation::twice_sigmoid, Activation::sine_squared,
                                  Activation::gelu_erf, Activation::tanh};

// The blocks are random, and their scales are ordinary numbers.
EncodedPart random_blocks(Trial& t, DType type, int64_t rows, int64_t width);

void add_elementwise_checks(Checks& checks);
void add_linear_checks(Checks& checks);
// Of a format that the back end multiplies in.
void add_eight_bit_checks(Checks& checks, DType format);
// Of quantised weights. Their own integers are multiplied too if the back end has int8.
void add_encoded_checks(Checks& checks, bool multiplies_integers);
// Of matmuls on GGUF's blocks as they are, in each type that the back end can.
void add_block_checks(Checks& checks, const Backend& backend);
// Of values that f16 can't hold, as T5, Gemma and large feed-forwards have.
void add_range_checks(Checks& checks);
void add_convolution_checks(Checks& checks);
void add_attention_checks(Checks& checks);
// Every back end runs a coarse branch, since a model that has one needs it.
void add_sparse_checks(Checks& checks, bool skips_blocks);
void add_fused_checks(Checks& checks);

}  // namespace mutoscope::conformance
