#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <random>

#include "adapters/bank.h"
#include "adapters/svd.h"
#include "backends/select.h"
#include "core/noise.h"
#include "core/text.h"
#include "mutoscope/pipeline.h"
#include "support.h"
#include "text/unicode.h"

namespace mutoscope {
namespace {

// w += factor * up * down
void add_product(const Tensor& w, float factor, const Tensor& up, const Tensor& down) {
  const int64_t columns = w.size(1);
  const std::vector<float> b = values_of(up);
  const std::vector<float> a = values_of(down);
  for (int64_t i = 0; float& value : w.floats()) {
    for (int64_t r = 0; r < up.size(1); ++r)
      value += factor * b[i / columns * up.size(1) + r] * a[r * columns + i % columns];
    ++i;
  }
}

// The layouts of an attention with 4 heads of 6 channels.
std::vector<Layout> layouts_for(int64_t ranks, bool rotary) {
  constexpr int64_t kDim = 6;
  const int64_t width = 4 * kDim / ranks;
  const auto heads_of = [&](const std::string& name, int64_t rank, int64_t destination) {
    Piece piece = Piece::whole(name + ".weight", {24, 24}, destination);
    piece.rows = {{rank * width, width}};
    if (!rotary || name == "v") return piece;
    // Row 2i of a head comes from row i, and row 2i + 1 from row i + dim / 2.
    piece.rows.clear();
    for (int64_t row = rank * width; row < (rank + 1) * width; ++row) {
      piece.rows.push_back({row / kDim * kDim + row % kDim / 2 + row % 2 * kDim / 2, 1});
    }
    return piece;
  };
  std::vector<Layout> layouts;
  for (const std::vector<std::string>& fused : {std::vector<std::string>{"q", "k", "v"}, {"k", "v"}, {"q"}}) {
    Layout interleaved;
    for (int64_t rank = 0; rank < ranks; ++rank) {
      Layout& own = layouts.emplace_back();
      for (const std::string& name : fused) {
        own.push_back(heads_of(name, rank, std::ssize(own) * width));
        interleaved.push_back(heads_of(name, rank, std::ssize(interleaved) * width));
      }
    }
    layouts.push_back(interleaved);
  }
  for (int64_t rank = 0; rank < ranks; ++rank) {
    layouts.emplace_back(Layout{Piece::whole("o.weight", {24, 24})})[0].columns = {{rank * width, width}};
    // As MAGI-1 has it: the same share of two halves, here out of order.
    layouts.emplace_back(Layout{Piece::whole("o.weight", {24, 24})})[0].columns = {{12 + rank * width / 2, width / 2},
                                                                                   {rank * width / 2, width / 2}};
  }
  return layouts;
}

// What a linear layer on this weight multiplies by.
Tensor effective(Ops& ops, Weight& weight) {
  const auto times = [&ops](const Tensor& x, const Packed& matrix, const Epilogue& epilogue) {
    Tensor y = Tensor::empty({x.size(0), matrix.shape[0]});
    ops.linear(x, matrix, epilogue, y);
    return y;
  };
  const int64_t in = weight.declaration().shape[1];
  const Tensor identity = Tensor::zeros({in, in});
  for (int64_t i = 0; i < in; ++i) identity.floats()[i * in + i] = 1;
  Epilogue sum;
  std::vector<std::unique_ptr<Packed>> ups;
  for (const auto& [factors, strength, gate] : weight.side_branches) {
    sum.terms.push_back({times(identity, *factors->down(DType::f32), {.gate = factors->gate(strength)}),
                         ups.emplace_back(factors->up(DType::f32)).get()});
  }
  return times(identity, *weight.matrix(), sum).permute({1, 0});
}

TEST(Bank, BindingToALaidOutWeightEqualsLayingOutTheMergedCheckpoint) {
  Ops ops = create_ops("cpu", "f32", 1);
  const TemporaryFolder folder;
  std::mt19937 random(3);
  Noise noise(3);
  for (int round = 0; round < 48; ++round) {
    Tensors base;
    Tensors merged;
    for (const std::string name : {"q", "k", "v", "o"}) {
      base[name + ".weight"] = convert(noise.normal({24, 24}), DType::bf16);
      merged[name + ".weight"] = convert(base[name + ".weight"], DType::f32);
    }
    WeightSet weights(ops, checkpoint_of(base));
    for (const Layout& layout : layouts_for(int64_t{1} << (round % 3), round / 3 % 2 == 1)) {
      weights.declare({.layout = layout, .shape = shape_of(layout), .form = Declaration::Form::matrix}).load();
    }
    const bool fused = round / 6 % 2 == 0;
    const bool with_dora = round / 12 % 2 == 1;
    AdapterBank bank(weights, fused ? AdapterBank::Mode::fused : AdapterBank::Mode::side_branch);

    // Two LoRAs, whose layers each have their own rank and alpha, or are absent.
    std::vector<AdapterBank::Bound> bound;
    for (const float strength : {0.7F, -1.3F}) {
      Tensors tensors;
      for (const std::string name : {"q", "k", "v", "o"}) {
        if (name != "o" && random() % 4 == 0) continue;
        const auto rank = static_cast<int64_t>(1 + random() % 5);
        const auto alpha = static_cast<float>(1 + random() % 8);
        const Tensor up = tensors[name + ".lora_B.weight"] = noise.normal({24, rank});
        const Tensor down = tensors[name + ".lora_A.weight"] = noise.normal({rank, 24});
        tensors[name + ".alpha"] = Tensor::from({&alpha, 1}, {});
        const Tensor w = merged[name + ".weight"];
        if (!with_dora || strength > 0 || name == "q") {
          add_product(w, strength * alpha / static_cast<float>(rank), up, down);
          continue;
        }
        const Tensor magnitude = tensors[name + ".dora_scale"] = noise.normal({24, 1});
        const Tensor v = convert(w, DType::f32);
        add_product(v, alpha / static_cast<float>(rank), up, down);
        for (int64_t row = 0; row < 24; ++row) {
          const std::span<float> direction = v[row].floats();
          const float length =
              std::sqrt(std::inner_product(direction.begin(), direction.end(), direction.begin(), 0.0F));
          for (int64_t i = 0; i < 24; ++i) {
            w.floats()[row * 24 + i] =
                std::lerp(w.floats()[row * 24 + i], magnitude.floats()[row] * direction[i] / length, strength);
          }
        }
      }
      const AdapterFile adapter = read_adapter(folder.write("adapter", serialize(tensors)), {INT64_MAX});
      Matcher matcher(weights.checkpoint(), {});
      Match match;
      for (const Change& change : adapter.changes) EXPECT_TRUE(matcher.place(adapter, change, match));
      bound.push_back({bank.prepare(adapter, match), strength});
    }
    bank.bind(bound);
    for (Weight& weight : weights.all()) {
      const Tensor expected =
          lay_out(weight.declaration().layout, [&](const Piece& piece) { return merged.at(piece.name); });
      ASSERT_LT(relative_error(effective(ops, weight), expected), 1e-6) << "round " << round;
    }
    EXPECT_EQ(weights.all().back().side_branches.size(), fused || with_dora ? 0 : 2);
  }
}

TEST(Svd, TheLargeMethodFindsTheBestApproximationToo) {
  Ops ops = create_ops("cpu", "f32", 2);
  Noise noise(4);
  const Factors factors{noise.normal({600, 60}), noise.normal({60, 700})};
  for (int64_t i = 0; float& value : factors.down.floats()) value *= std::pow(0.9F, static_cast<float>(i++ / 700 % 60));
  const Truncation exact = truncate_product(ops, factors, 5);
  const Truncation iterated = truncate_matrix(ops, factors.product(ops), 5);
  EXPECT_NEAR(iterated.lost / exact.lost, 1, 1e-5);
  EXPECT_LT(relative_error(iterated.factors.product(ops), exact.factors.product(ops)), 1e-4);
  EXPECT_NEAR(relative_error(exact.factors.product(ops), factors.product(ops)), std::sqrt(exact.lost / exact.total),
              1e-6);
}

// The public API, in both modes.
class Swapping : public testing::TestWithParam<std::string> {
 protected:
  static Options options(const std::string& type = "f32") {
    return {.model = test_path("cases/wan/t2v_odd_heads"), .type = type, .adapter_mode = GetParam()};
  }
  static std::string file(const std::string& name) { return test_path("cases/wan_lora/" + name + ".safetensors"); }

  static std::vector<float> pixels(Pipeline& on, const std::function<void(const Progress&)>& on_progress = {}) {
    std::vector<float> all;
    on.generate({.prompt = "a fox", .width = 16, .height = 16, .frames = 1, .steps = 3},
                {.on_frame = [&](const Frame& frame) { all.assign(frame.rgb.begin(), frame.rgb.end()); },
                 .on_progress = on_progress});
    return all;
  }

  Pipeline pipeline{options()};
  Adapter first = pipeline.add_adapter(file("first"));
  Adapter second = pipeline.add_adapter(file("second"), {.name = "other", .strength = 0.5});
};

TEST_P(Swapping, AHandleSaysWhatTheAdapterReaches) {
  EXPECT_EQ(first.name, "first");
  EXPECT_EQ(second.name, "other");
  EXPECT_FALSE(first.weights.empty());
  EXPECT_TRUE(std::ranges::includes(pipeline.bindable_weights(), first.weights));
  pipeline.bind({{second}});
  EXPECT_EQ(pipeline.bindings().at(0).strengths, std::vector{0.5});
}

TEST_P(Swapping, AThousandSwapsAndAnUnbindLeaveTheSameBits) {
  for (const char* type : {"f32", "bf16", "int8"}) {
    Pipeline swapped(options(type));
    const std::array adapters{swapped.add_adapter(file("first")), swapped.add_adapter(file("second"))};
    const std::vector<float> before = pixels(swapped);
    swapped.bind({{adapters[1], {0.3}}});
    const std::vector<float> bound = pixels(swapped);
    EXPECT_NE(bound, before);
    std::mt19937 random(6);
    for (int swap = 0; swap < 1000; ++swap) {
      std::vector<Binding> bindings(random() % 3);
      for (Binding& binding : bindings)
        binding = {adapters[random() % 2], {static_cast<double>(random() % 41) / 10 - 2}};
      swapped.bind(bindings);
    }
    swapped.bind({{adapters[1], {0.3}}});
    EXPECT_EQ(pixels(swapped), bound);
    swapped.bind({});
    EXPECT_EQ(pixels(swapped, [](const Progress& progress) { EXPECT_NE(progress.stage, "load"); }), before);
  }
}

TEST_P(Swapping, AFailureLeavesThePipelineAsItWas) {
  pipeline.bind({{first, {0.5}}});
  const std::vector<float> before = pixels(pipeline);
  const Adapter foreign = Pipeline(options()).add_adapter(file("second"));
  EXPECT_TRUE(is_refused([&] { pipeline.bind({{second}, {foreign}}); }, "not registered"));
  EXPECT_TRUE(is_refused([&] { pipeline.bind({{second}, {first, {1, NAN}}}); }, "not a finite number"));
  EXPECT_TRUE(is_refused([&] { pipeline.bind({{second, {}, Experts::high_noise}}); }, "has one transformer"));
  EXPECT_TRUE(is_refused([&] { pipeline.add_adapter(file("stranger")); }, "stranger"));
  EXPECT_EQ(pixels(pipeline), before);
}

TEST_P(Swapping, AStopInTheMiddleOfARebuildLeavesNoWeightHalfDone) {
  pipeline.bind({{first, {1, 0.5}}});
  const std::vector<float> before = pixels(pipeline);
  std::stop_source source;
  const auto stop_after_a_step = [&](const Progress& progress) {
    if (progress.stage == "denoise" && progress.done == 1) source.request_stop();
  };
  EXPECT_THROW(pipeline.generate({.width = 16, .height = 16, .frames = 1},
                                 {.on_progress = stop_after_a_step, .stop = source.get_token()}),
               Cancelled);
  EXPECT_EQ(pixels(pipeline), before);
}

TEST_P(Swapping, BindingBetweenStepsEqualsAStrengthForEachStep) {
  pipeline.bind({{first, {1, 0}}, {second, {0, 2}}});
  const std::vector<float> scheduled = pixels(pipeline);
  pipeline.bind({{first}});
  EXPECT_NE(pixels(pipeline), scheduled);
  const auto swap_during_the_first_step = [&](const Progress& progress) {
    if (progress.stage == "denoise" && progress.done > 0) pipeline.bind({{second, {2}}});
  };
  EXPECT_EQ(pixels(pipeline, swap_during_the_first_step), scheduled);
}

// The text's keys and values are cached, and this LoRA changes nothing else.
TEST_P(Swapping, WhatWasCachedFromTheOldWeightsIsDropped) {
  const TemporaryFolder folder;
  Noise noise(8);
  const std::string path =
      folder.write("text.safetensors", serialize({{"blocks.0.cross_attn.v.lora_A.weight", noise.normal({2, 48})},
                                                  {"blocks.0.cross_attn.v.lora_B.weight", noise.normal({48, 2})}}));
  const Adapter text = pipeline.add_adapter(path);
  folder.write("text.safetensors", "overwritten after it was registered");
  const std::vector<float> plain = pixels(pipeline);
  pipeline.bind({{text, {0, 1}}});
  EXPECT_NE(pixels(pipeline), plain);
  pipeline.remove_adapter(text);
  EXPECT_EQ(pixels(pipeline), plain);
  EXPECT_TRUE(is_refused([&] { pipeline.bind({{text}}); }, "not registered"));
}

INSTANTIATE_TEST_SUITE_P(, Swapping, testing::Values("immediately", "at_runtime"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace mutoscope
