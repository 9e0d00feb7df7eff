#include "backends/ggml/cube_attention.h"

#include <algorithm>

#include "backends/ggml/flash.h"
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

// `chosen` has some blocks of queries. The result is their bias [blocks, 1, padded keys], which leaves no weight to a
// dropped block or to padding.
Tensor bias_of(const Math& m, const Tensor& chosen, const Cubes& cubes) {
  const Tensor is_seen =
      m.multiply(cubes.is_token.broadcast({chosen.size(0), chosen.size(1), kBlock}), chosen.unsqueeze(2));
  return m.affine(is_seen, 0x1p100F, -0x1p100F).flatten(1).unsqueeze(1);
}

// A PaddedHead has its tensors as [blocks, 64, dim].
struct PaddedHead {
  Tensor q;  // Attention replaces each block with its result.
  Tensor k;
  Tensor v;
  Tensor chosen;
};

// ggml skips the tiles that a mask covers.
void attend_with_flash(const Math& m, const PaddedHead& head, const Cubes& cubes, float scale, int64_t most_keys) {
  const FlashHeads context(m, head.k.flatten(0).unsqueeze(0), head.v.flatten(0).unsqueeze(0), most_keys);
  const int64_t keys = cubes.tokens.count();
  for (const Span own : spans_of(head.q.size(0), 2 * m.limits().slice / (keys * kBlock))) {
    const Tensor bias = m.packed(bias_of(m, slice(head.chosen, 0, own), cubes), DType::f16);
    const Tensor mask = m.packed(bias.broadcast({own.count, kBlock, keys}), DType::f16).flatten(0);
    const Tensor queries = slice(head.q, 0, own).flatten(0);
    context.attend(queries.unsqueeze(0), scale, mask, queries.unsqueeze(1));
  }
}

void attend_plainly(const Math& m, const PaddedHead& head, const Cubes& cubes, float scale, DType type) {
  const Operand keys = operand_of(m, head.k.flatten(0), type);
  const Operand values = operand_of(m, head.v.flatten(0).permute({1, 0}), type);
  for (const Span own : spans_of(head.q.size(0), m.limits().slice / (cubes.tokens.count() * kBlock))) {
    m.queue().check_for_stop();
    const Tensor queries = slice(head.q, 0, own).flatten(0);
    Tensor scores = m.affine(product(m, operand_of(m, queries, type), keys), scale).unflatten(0, {own.count, kBlock});
    scores = m.softmax(m.add(scores, bias_of(m, slice(head.chosen, 0, own), cubes), scores)).flatten(0);
    m.copy(product(m, operand_of(m, scores, type), values), queries);
  }
}

// The result is a [a's rows, depth] times the transpose of b, in f32.
Tensor exact_product(const Math& m, const Tensor& a, const Tensor& b) {
  return product(m, operand_of(m, a, DType::f32), operand_of(m, b, DType::f32));
}

}  // namespace

// One operation takes a whole padded head, a block's scores, or the scores of all blocks' means.
bool suits_cube_attention(const Limits& limits, const Tensor& k, const Softmax& softmax) {
  if (!softmax.site->coarse_gate) return false;
  const int64_t blocks = sparse::Blocks::cubes(*softmax.site).count();
  return blocks * std::max(kBlock * std::max(k.size(2), kBlock), blocks) * size_of(DType::f32) <= limits.binding_bytes;
}

SparseTally cube_attention(const Math& m, const Tensor& q, const Tensor& k, const Tensor& v, const Softmax& softmax,
                           double density, std::optional<int64_t> flash_keys, const Tensor& y) {
  const sparse::Choice choice(*softmax.site, q.size(0), k.size(0), false);
  const Cubes cubes = cubes_of(m, choice);
  const Tensor pairs = m.empty({q.size(1)});
  for (int64_t index = 0; index < q.size(1); ++index) {
    const auto padded = [&](const Tensor& x) { return in_cubes(m, x.select(1, index), cubes); };
    PaddedHead head{padded(q), padded(k), padded(v)};
    const Tensor scores =
        m.affine(exact_product(m, means_of(m, head.q, cubes), means_of(m, head.k, cubes)), softmax.scale);
    const Tensor coarse = exact_product(m, m.softmax(scores), means_of(m, head.v, cubes).permute({1, 0}));
    head.chosen = chosen_blocks(m, scores, choice, density, cubes);
    flash_keys ? attend_with_flash(m, head, cubes, softmax.scale, *flash_keys)
               : attend_plainly(m, head, cubes, softmax.scale, q.dtype());

    const Tensor gated = m.gather(coarse, m.quotient(cubes.places, kBlock));
    m.multiply(gated, softmax.site->coarse_gate.select(1, index), gated);
    m.add(gated, m.gather(head.q.flatten(0), cubes.places), y.select(1, index));
    const Tensor keys_seen = m.sum(m.multiply(head.chosen, cubes.sizes.select(1, 0)));
    m.copy(m.sum(m.multiply(keys_seen, cubes.sizes).select(1, 0)), pairs.slice(0, index, index + 1));
  }
  SparseTally tally;
  for (const Tensor counts = download(m, pairs, DType::f32); const float count : counts.floats())
    tally += SparseTally::of_heads(1, count / static_cast<double>(q.size(0) * k.size(0)));
  return tally;
}

}  // namespace mutoscope::ggml
