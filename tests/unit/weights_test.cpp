#include <algorithm>
#include <numeric>
#include <random>

#include "backends/select.h"
#include "core/noise.h"
#include "layers/convolution.h"
#include "layers/feed_forward.h"
#include "support.h"

namespace mutoscope {
namespace {

// Pieces of mixed types with random row maps, column ranges and order, against picking the elements one by one.
TEST(Layout, PutsEveryElementWhereItsPieceSays) {
  std::mt19937 random(5);
  Noise noise(5);
  const auto below = [&](int64_t limit) { return static_cast<int64_t>(random() % limit); };
  for (int round = 0; round < 200; ++round) {
    const int64_t width = 1 + below(6);
    Tensors tensors;
    Layout layout;
    std::vector<float> expected;
    for (int64_t count = 1 + below(3); count > 0; --count) {
      Piece piece{
          std::to_string(count), {1 + below(8), 3, 2}, {}, {{below(7 - width), width}}, std::ssize(expected) / width};
      tensors[piece.name] =
          convert(noise.normal(piece.shape), std::array{DType::f32, DType::bf16, DType::f64}[below(3)]);
      const std::vector<float> values = values_of(tensors[piece.name]);
      for (int64_t runs = 1 + below(3); runs > 0; --runs) {
        const int64_t start = below(piece.shape[0]);
        piece.rows.push_back({start, 1 + below(piece.shape[0] - start)});
        for (int64_t i = 0; i < piece.rows.back().count * width; ++i) {
          expected.push_back(values[(start + i / width) * 6 + piece.columns[0].start + i % width]);
        }
      }
      layout.push_back(piece);
    }
    std::ranges::shuffle(layout, random);
    ASSERT_EQ(values_of(lay_out(layout, [&](const Piece& piece) { return tensors.at(piece.name); })), expected);
  }
}

TEST(Layout, PiecesMustFillTheWeight) {
  EXPECT_THROW(shape_of({Piece::whole("a", {2, 3}), Piece::whole("b", {2, 3}, 3)}), std::logic_error);
  EXPECT_THROW(shape_of({Piece::whole("a", {2, 3}), Piece::whole("b", {2, 4}, 2)}), std::logic_error);
}

TEST(FeedForward, GivesTheSameBitsInSlices) {
  Ops ops = create_ops("cpu", "f32", 1);
  Noise noise(1);
  WeightSet weights(
      ops, checkpoint_of({{"net.0.proj.weight", noise.normal({7, 3})}, {"net.2.weight", noise.normal({3, 7})}}));
  const FeedForward layer(Scope(weights), 3, 7, false);
  const Tensor x = noise.normal({2 * kFeedForwardTokens + 5, 3});
  const Tensor gate = noise.normal(x.shape());
  const Tensor stream = convert(x, DType::f32);
  layer.add_to(stream, x, gate);
  EXPECT_EQ(values_of(stream), values_of(ops.add(x, ops.multiply(layer(x), gate))));
}

TEST(WeightSet, NamesWhatDoesNotFit) {
  Ops ops = create_ops("reference", "f32", 1);
  WeightSet weights(ops, checkpoint_of({{"a.weight", Tensor::zeros({2, 3})}, {"q", Tensor::zeros({4}, DType::i8)}}));
  const Scope root(weights);
  EXPECT_TRUE(is_refused([&] { Linear(root / "a", 3, 2); }, "'a.bias' is missing"));
  EXPECT_TRUE(is_refused([&] { Linear(root / "a", 2, 3); }, "'a.weight' has the shape [2, 3], not [3, 2]"));
  EXPECT_TRUE(is_refused([&] { (root / "q").plain({4}); }, "'q' is i8"));
  EXPECT_TRUE(is_refused([&] { weights.refuse_unclaimed([](auto) { return false; }); }, "no place for 'q'"));
  EXPECT_EQ(weights.loaded_bytes(), 0);
}

TEST(Layers, AFusedLinearIsItsPartsSideBySide) {
  Noise noise(1);
  Ops ops = create_ops("cpu", "f32", 1);
  // The odd number of halves leaves the later tensors unaligned.
  WeightSet weights(ops, checkpoint_of({{"a.bias", convert(noise.normal({5}), DType::f16)},
                                        {"a.weight", convert(noise.normal({5, 4}), DType::bf16)},
                                        {"b.bias", noise.normal({5})},
                                        {"b.weight", noise.normal({5, 4})}}));
  const Scope root(weights);
  const Tensor x = noise.normal({3, 4});
  const Linear fused(std::vector{root / "b", root / "a"}, 4, 5);
  EXPECT_EQ(values_of(fused(x).slice(1, 0, 5)), values_of(Linear(root / "b", 4, 5)(x)));
  weights.release();
  EXPECT_EQ(values_of(fused(x).slice(1, 5, 10)), values_of(Linear(root / "a", 4, 5)(x)));
}

TEST(Layers, TheFoldedUpsampleIsAnUpsampleAndAConvolution) {
  Noise noise(2);
  Ops ops = create_ops("reference", "f32", 1);
  const Tensors tensors{{"up.weight", noise.normal({3, 4, 3, 3})}, {"up.bias", noise.normal({3})}};
  WeightSet weights(ops, checkpoint_of(tensors));
  const UpsampleConvolution folded(Scope(weights) / "up", 4, 3);
  const auto filter = ops.backend().pack_filter(tensors.at("up.weight").unsqueeze(2), DType::f32);
  for (const auto& [height, width] : {std::pair{1, 1}, {3, 5}}) {
    const Tensor x = noise.normal({height, width, 4});
    const Tensor repeated = x.reshape({height, 1, width, 1, 4}).broadcast({height, 2, width, 2, 4});
    const Tensor large = convert(repeated, DType::f32).reshape({2L * height, 2L * width, 4});
    EXPECT_LT(
        relative_error(folded(x), ops.convolve({&large, 1}, *filter, {.bias = tensors.at("up.bias"), .padding = 1})),
        1e-6);
  }
}

}  // namespace
}  // namespace mutoscope
