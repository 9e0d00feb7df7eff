#include <cmath>

#include "backends/conformance/checks.h"
#include "core/text.h"

namespace mutoscope::conformance {
namespace {

// The values are about this large. f16 itself can't hold them, so its own checks stay within a tenth of the exponent.
Tensor host_of_size(Trial& t, const Shape& shape, float size) {
  return t.host(shape, t.type == DType::f16 ? std::pow(size, 0.1F) : size);
}

Tensor of_size(Trial& t, const Shape& shape, float size) { return t.ops.upload(host_of_size(t, shape, size), t.type); }

}  // namespace

void add_range_checks(Checks& checks) {
  for (const auto& [inputs, weights] : {std::pair{3e6F, 1.0F}, {1e-8F, 3e6F}, {1e12F, 1e-8F}}) {
    const std::string sizes = concat(" of ", inputs, " by weights of ", weights);
    for (const int64_t tokens : {1, 40}) {
      checks.push_back({concat("linear on ", tokens, " tokens", sizes), false, [=](Trial& t) {
                          const auto matrix = t.ops.backend().pack_matrix(host_of_size(t, {24, 96}, weights), t.type);
                          Tensor y = t.f32({tokens, 24});
                          t.ops.linear(of_size(t, {tokens, 96}, inputs), *matrix, {}, y);
                          return y;
                        }});
    }
    checks.push_back({"convolve on pixels" + sizes, false, [=](Trial& t) {
                        const auto filter =
                            t.ops.backend().pack_filter(host_of_size(t, {8, 8, 1, 3, 3}, weights), t.type);
                        return t.ops.convolve(std::array{of_size(t, {5, 6, 8}, inputs)}, *filter, {.padding = 1});
                      }});
  }
  // The scores are ordinary all the same.
  for (const float queries : {3e6F, 3e-7F}) {
    checks.push_back({concat("attention on queries of ", queries, " and values of 3e+06"), false, [=](Trial& t) {
                        const Tensor q = of_size(t, {70, 2, 128}, queries);
                        const Tensor k = of_size(t, {90, 2, 128}, 1 / queries);
                        return t.ops.attention(q, k, of_size(t, k.shape(), 3e6F), {0.1F});
                      }});
  }
}

}  // namespace mutoscope::conformance
