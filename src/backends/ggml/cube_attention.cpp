#include "backends/ggml/cube_attention.h"

#include <algorithm>

#include "backends/ggml/operand.h"
#include "backends/ggml/transfers.h"
#include "backends/sparse/choice.h"

namespace mutoscope::ggml {
namespace {

using sparse::kBlock;

// These tables say where the tokens lie when each cube is padded to a whole block. All tensors are f32.
struct Cubes {
  Tensor tokens;        // [blocks * 64], with token 0 in a padded place
  Tensor places;        // [tokens]
  Tensor is_token;      // [blocks, 64]
  Tensor sizes;         // [blocks, 1]
  Tensor always_exact;  // [blocks of queries, blocks of keys]
};

Cubes cubes_of(const Math& m, const sparse::Choice& choice) {
  const sparse::Blocks& blocks = choice.keys();
  const int64_t count = blocks.count();
  Cubes cubes{Tensor::zeros({count * kBlock}), Tensor::zeros({std::ssize(blocks.rows())}),
              Tensor::zeros({count, kBlock}), Tensor::zeros({count, 1}), Tensor::zeros({count, count})};
  for (int64_t block = 0; block < count; ++block) {
    for (int64_t place = block * kBlock; const int32_t token : blocks[block]) {
      cubes.tokens.floats()[place] = static_cast<float>(token);
      cubes.is_token.floats()[place] = 1;
      cubes.places.floats()[token] = static_cast<float>(place++);
    }
    cubes.sizes.floats()[block] = static_cast<float>(blocks[block].size());
    const std::span<float> is_exact = cubes.always_exact.floats().subspan(block * count, count);
    for (int64_t other = 0; other < count; ++other) is_exact[other] = choice.is_always_exact(block, other) ? 1 : 0;
  }
  for (Tensor* table : {&cubes.tokens, &cubes.places, &cubes.is_token, &cubes.sizes, &cubes.always_exact})
    *table = upload(m, *table, DType::f32);
  return cubes;
}

// It takes x [tokens, dim] to [blocks, 64, dim], with zeros for padding.
Tensor in_cubes(const Math& m, const Tensor& x, const Cubes& cubes) {
  const Tensor padded = m.gather(x, cubes.tokens).unflatten(0, cubes.is_token.shape());
  return m.multiply(padded, cubes.is_token.unsqueeze(2), padded);
}

Tensor means_of(const Math& m, const Tensor& x, const Cubes& cubes) {
  return m.divide(m.sum(x.permute({0, 2, 1})).select(2, 0), cubes.sizes);
}

// The result is 1 where a block of queries sees a block of keys, and 0 elsewhere.
Tensor chosen_blocks(const Math& m, const Tensor& scores, const sparse::Choice& choice, double density,
                     const Cubes& cubes) {
  const Span competing{choice.fixed_blocks(), choice.competing_blocks()};
  const Tensor chosen = m.affine(cubes.always_exact, 1);
  const Tensor places_left =
      m.affine(m.ranks(slice(scores, 1, competing)), -1, static_cast<float>(choice.kept_at(density)));
  m.add(m.clamp(places_left, 0, 1), slice(chosen, 1, competing), slice(chosen, 1, competing));
  return m.clamp(chosen, 0, 1);
}

// It takes 1 to 0, and 0 to a bias that leaves no weight.
Tensor as_bias(const Math& m, const Tensor& is_seen) { return m.affine(is_seen, 0x1p100F, -0x1p100F); }

}  // namespace

// One operation takes a whole padded head, a block's scores, or the scores of all blocks' means.
bool suits_cube_attention(const Limits& limits, const Tensor& k, const Softmax& softmax) {
  if (!softmax.site->coarse_gate) return false;
  const int64_t blocks = sparse::Blocks::cubes(*softmax.site).count();
  return blocks * std::max(kBlock * std::max(k.size(2), kBlock), blocks) * size_of(DType::f32) <= limits.binding_bytes;
}

SparseTally cube_attention(const Math& m, const Tensor& q, const Tensor& k, const Tensor& v, const Softmax& softmax,
                           double density, const Tensor& y) {
  const sparse::Choice choice(*softmax.site, q.size(0), k.size(0), false);
  const Cubes cubes = cubes_of(m, choice);
  const int64_t blocks = choice.keys().count();
  const DType type = q.dtype();
  const Tensor pairs = m.empty({q.size(1)});
  for (int64_t head = 0; head < q.size(1); ++head) {
    // Each block of queries is replaced by its result.
    const Tensor work = in_cubes(m, q.select(1, head), cubes);
    Tensor padded = in_cubes(m, k.select(1, head), cubes);
    const Operand keys = operand_of(m, padded.flatten(0), type);
    const Tensor block_scores = m.affine(product(m, operand_of(m, means_of(m, work, cubes), DType::f32),
                                                 operand_of(m, means_of(m, padded, cubes), DType::f32)),
                                         softmax.scale);
    padded = in_cubes(m, v.select(1, head), cubes);
    const Operand values = operand_of(m, padded.flatten(0).permute({1, 0}), type);
    const Tensor coarse = product(m, operand_of(m, m.softmax(block_scores), DType::f32),
                                  operand_of(m, means_of(m, padded, cubes).permute({1, 0}), DType::f32));
    padded = {};

    const Tensor chosen = chosen_blocks(m, block_scores, choice, density, cubes);
    m.copy(m.sum(m.multiply(m.sum(m.multiply(chosen, cubes.sizes.select(1, 0))), cubes.sizes).select(1, 0)),
           pairs.slice(0, head, head + 1));
    for (const Span own : spans_of(blocks, m.limits().slice / (blocks * kBlock * kBlock))) {
      m.queue().check_for_stop();
      const Tensor queries = slice(work, 0, own).flatten(0);
      Tensor scores = m.affine(product(m, operand_of(m, queries, type), keys), softmax.scale);
      const Tensor bias = as_bias(
          m, m.multiply(cubes.is_token.broadcast({own.count, blocks, kBlock}), slice(chosen, 0, own).unsqueeze(2)));
      m.add(scores.unflatten(0, {own.count, kBlock}), bias.flatten(1).unsqueeze(1),
            scores.unflatten(0, {own.count, kBlock}));
      scores = m.softmax(scores);
      m.copy(product(m, operand_of(m, scores, type), values), queries);
    }
    const Tensor gated = m.gather(coarse, m.quotient(cubes.places, kBlock));
    m.multiply(gated, softmax.site->coarse_gate.select(1, head), gated);
    m.add(gated, m.gather(work.flatten(0), cubes.places), y.select(1, head));
  }
  SparseTally tally;
  for (const Tensor counts = download(m, pairs, DType::f32); const float count : counts.floats())
    tally += SparseTally::of_heads(1, count / static_cast<double>(q.size(0) * k.size(0)));
  return tally;
}

}  // namespace mutoscope::ggml
