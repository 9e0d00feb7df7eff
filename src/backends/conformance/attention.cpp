#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/conformance/checks.h"
#include "core/text.h"

namespace mutoscope::conformance {

void add_attention_checks(Checks& checks) {
  // queries, keys, heads, dim
  for (const Shape& size :
       {Shape{1, 1, 1, 2}, {103, 600, 2, 14}, {20, 1030, 1, 128}, {9, 31, 1, 300}, {65, 129, 1, 300}, {0, 3, 2, 8}}) {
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
  checks.push_back({"attention whose largest score keeps growing", false, [](Trial& t) {
                      const Tensor k = t.host({700, 1, 16});
                      const Tensor q = t.host({70, 1, 16});
                      for (int64_t key = 0; key < 700; ++key) k[key].floats()[0] = static_cast<float>(key) / 100;
                      for (int64_t query = 0; query < 70; ++query) q[query].floats()[0] = query % 2 == 0 ? 16 : -16;
                      return t.ops.attention(t.ops.upload(q, t.type), t.ops.upload(k, t.type), t.random(k.shape()),
                                             {0.25F});
                    }});
  for (const int64_t queries : {3, 70}) {
    checks.push_back({concat("attention of ", queries, " queries passes NaN on"), false, [queries](Trial& t) {
                        const Tensor q = t.host({queries, 1, 16});
                        q.floats()[20] = std::numeric_limits<float>::quiet_NaN();
                        const Tensor kv = t.random({80, 1, 16});
                        return t.ops.attention(t.ops.upload(q, t.type), kv, kv, {0.25F});
                      }});
  }
}

void add_sparse_checks(Checks& checks, bool skips_blocks) {
  for (const bool gated : {false, true}) {
    if (!gated && !skips_blocks) continue;
    checks.push_back({concat("sparse attention", gated ? " with a coarse branch" : ""), false, [gated](Trial& t) {
                        const Tensor x = t.strided({4, 420, 2, 24});
                        const AttentionSite site{{5, 7, 10}, 0, 0, {{66}, {4, true}}, gated ? x[3] : Tensor()};
                        Tensor y = t.ops.empty(x[0].shape(), t.type);
                        t.ops.backend().sparse_attention(x[0], x[1], x[2], {.scale = 0.3F, .site = site},
                                                         {.density = 0.2}, y);
                        return y;
                      }});
  }
}

}  // namespace mutoscope::conformance
