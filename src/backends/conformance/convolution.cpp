#include "backends/conformance/checks.h"
#include "core/text.h"

namespace mutoscope::conformance {

void add_convolution_checks(Checks& checks) {
  struct Case {
    Shape filter;
    int64_t frames;
    int64_t padding;
  };
  for (const Case& c : {Case{{3, 5, 3, 3, 3}, 3, 1},
                        {{40, 33, 3, 3, 3}, 2, 1},
                        {{8, 4, 3, 1, 1}, 1, 0},
                        {{16, 2, 1, 2, 2}, 1, 1},
                        {{32, 24, 3, 3, 3}, 3, 1}}) {
    checks.push_back({concat("convolve ", to_string(c.filter), " over ", c.frames), false, [c](Trial& t) {
                        const auto filter = t.ops.backend().pack_filter(t.host(c.filter, 0.1F), t.type);
                        std::vector<Tensor> frames(c.frames);
                        for (Tensor& frame : frames) frame = t.random({5, 9, c.filter[1]});
                        const Tensor first = t.ops.convolve(frames, *filter, {.padding = c.padding});
                        return t.ops.convolve(frames, *filter, {t.f32({c.filter[0]}), first, c.padding});
                      }});
  }
  // Filters that the CPU takes by Winograd's method, on frames that leave ragged patches, several blocks of them, or a
  // single one.
  for (const auto& [c, frame] : {std::pair{Case{{70, 32, 3, 3, 3}, 3, 1}, Shape{5, 9, 32}},
                                 {{{3, 32, 1, 3, 3}, 1, 1}, {38, 43, 32}},
                                 {{{20, 272, 3, 3, 3}, 2, 0}, {6, 11, 272}},
                                 {{{200, 48, 3, 3, 3}, 1, 1}, {1, 2, 48}},
                                 {{{24, 64, 1, 2, 2}, 1, 1}, {9, 11, 64}}}) {
    checks.push_back({concat("convolve ", to_string(c.filter), " over ", c.frames, " of ", to_string(frame)), false,
                      [c, frame](Trial& t) {
                        const auto filter = t.ops.backend().pack_filter(t.host(c.filter, 0.1F), t.type);
                        std::vector<Tensor> frames(c.frames);
                        for (Tensor& each : frames) each = t.random(frame);
                        if (c.filter[3] == 2) return t.ops.convolve(frames, *filter, {.padding = c.padding});
                        const int64_t growth = 2 * c.padding - 2;
                        const Tensor residual = t.strided({frame[0] + growth, frame[1] + growth, c.filter[0]});
                        return t.ops.convolve(frames, *filter, {t.f32({c.filter[0]}), residual, c.padding});
                      }});
  }
}

}  // namespace mutoscope::conformance
