#include "backends/benchmark.h"

#include <algorithm>
#include <array>

#include "core/noise.h"

namespace mutoscope {
namespace {

using Work = std::function<void()>;

constexpr int64_t kHeads = 12;
constexpr int64_t kDim = 128;
constexpr int64_t kWidth = kHeads * kDim;

// Runs each once to warm up, then all in turns, and gives their median times by the device's own clock.
std::vector<double> time_in_turns(Backend& backend, const std::vector<Work>& works, int rounds) {
  for (const Work& work : works) work();
  std::vector<std::vector<double>> times(works.size(), std::vector<double>(rounds));
  for (int round = 0; round < rounds; ++round) {
    for (size_t i = 0; i < works.size(); ++i) backend.time(works[i], times[i][round]);
  }
  backend.finish();
  std::vector<double> medians;
  for (std::vector<double>& seconds : times) {
    std::ranges::sort(seconds);
    medians.push_back(seconds[seconds.size() / 2]);
  }
  return medians;
}

class Benchmarks {
 public:
  Benchmarks(Ops& ops, std::string filter) : ops_(ops), filter_(std::move(filter)) {}

  void linear(const std::string& name, int64_t in, int64_t out) {
    if (!wanted(name)) return;
    constexpr int64_t kTokens = 4680;
    const Tensor x = random({kTokens, in});
    const Tensor weights = noise_.normal({out, in});
    const auto matrix = ops_.eight_bit() ? ops_.backend().pack_eight_bit(weights, *ops_.eight_bit(), ops_.type())
                                         : ops_.backend().pack_matrix(weights, ops_.type());
    const Tensor y = ops_.empty({kTokens, out}, ops_.type());
    product(name, [&] { ops_.linear(x, *matrix, {}, y); });
  }

  void attention() {
    if (!wanted("attention")) return;
    const Tensor qkv = random({3, 4096, kHeads, kDim});
    product("attention", [&] { ops_.attention(qkv[0], qkv[1], qkv[2], {.scale = 0.088F, .may_round = true}); });
  }

  void convolution() {
    if (!wanted("convolution")) return;
    const auto filter = ops_.backend().pack_filter(noise_.normal({96, 96, 3, 3, 3}), ops_.type());
    const std::vector<Tensor> frames(3, random({256, 256, 96}));
    product("convolution", [&] { ops_.convolve(frames, *filter, {.padding = 1}); });
  }

  // A 14B model's at 720p, which only a GPU finishes in seconds. Its QKV is over 2 GiB, so it also tries the indexes.
  void long_attention() {
    if (!wanted("attention, long") || ops_.backend().place() == Place::host || ops_.type() == DType::f32) return;
    const Tensor qkv = repeated(75600, {3, 40, kDim}).permute({1, 0, 2, 3});
    product("attention, long", [&] { ops_.attention(qkv[0], qkv[1], qkv[2], {0.088F}); });
  }

  // At a width that is a power of two.
  void fused_kernels() {
    constexpr int64_t kWideHeads = 32;
    constexpr int64_t kWide = kWideHeads * kDim;
    if (!std::ranges::any_of(std::array{"norm_modulate", "scale_shift", "rms_rope", "split_rope"},
                             [this](const char* name) { return wanted(name); })) {
      return;
    }
    const int64_t tokens = round_up(ops_.backend().uncached_bytes() / kWide / size_of(ops_.type()), 256);
    const Tensor x = repeated(tokens, {kWide}).unsqueeze(0);
    const Tensor heads = x.unflatten(2, {kWideHeads, kDim});
    // These keep x at its size however often they run.
    const Tensor zeros = ops_.constant({1, 1, kWide}, 0);
    const RmsRope rms{.gain = ops_.constant({kWide}, 1),
                      .rope = ops_.constant({1, tokens, 1, kDim / 2, 2}, 0.7071F),
                      .eps = 1e-6F,
                      .interleaved = true,
                      .across_heads = true};
    SplitRope split{.grid = {tokens / 256, 16, 16}, .pad = 2};
    for (int axis = 0; axis < 3; ++axis) {
      split.tables.push_back(
          {ops_.constant({split.grid[axis], 682}, 0.6F), ops_.constant({split.grid[axis], 682}, 0.8F), axis});
    }
    fused("norm_modulate", x, [&] {
      ops_.norm_modulate(x[0], {Norm::Kind::layer, 1e-6F}, zeros[0], zeros[0], {{0, tokens, 0}}, ops_.type());
    });
    fused("scale_shift", x, [&] { ops_.scale_shift(x, zeros, zeros, true); });
    fused("rms_rope", x, [&] { ops_.rms_rope(heads, rms); });
    fused("split_rope", x, [&] { ops_.split_rope(heads, split); });
  }

  const std::vector<Measurement>& results() const { return results_; }

 private:
  bool wanted(const std::string& name) const { return name.find(filter_) != std::string::npos; }

  Tensor random(const Shape& shape) { return ops_.upload(noise_.normal(shape), ops_.type()); }

  // Random rows that repeat after some thousands, since drawing a billion numbers takes too long.
  Tensor repeated(int64_t rows, Shape shape) {
    const int64_t period = std::min<int64_t>(rows, 4096);
    shape.insert(shape.begin(), period);
    const Tensor drawn = random(shape);
    shape[0] = rows;
    Tensor all = ops_.empty(shape, ops_.type());
    for (int64_t row = 0; row < rows; row += period) {
      const int64_t count = std::min(period, rows - row);
      ops_.copy(drawn.slice(0, 0, count), all.slice(0, row, row + count));
    }
    return all;
  }

  void product(const std::string& name, const Work& work) {
    ops_.take_tallies();
    const double seconds = time_in_turns(ops_.backend(), {work}, 3)[0];
    const auto [operation, tally] = *ops_.take_tallies().begin();
    results_.push_back({.name = name,
                        .seconds = seconds,
                        .flops = tally.flops / static_cast<double>(tally.calls),
                        .type = ops_.type_of(operation)});
  }

  void fused(const std::string& name, const Tensor& x, const Work& work) {
    if (!wanted(name)) return;
    const Work pass = [&] { ops_.backend().pass_over(x); };
    const std::vector<double> seconds = time_in_turns(ops_.backend(), {pass, work}, 31);
    results_.push_back({.name = name,
                        .seconds = seconds[1],
                        .passes = seconds[1] / seconds[0],
                        .bandwidth = 2 * static_cast<double>(x.bytes()) / seconds[0]});
  }

  Ops& ops_;
  std::string filter_;
  Noise noise_{0};
  std::vector<Measurement> results_;
};

}  // namespace

std::vector<Measurement> measure_kernels(Ops& ops, const std::string& filter) {
  Benchmarks benchmarks(ops, filter);
  benchmarks.linear("linear, 1536 to 8960", kWidth, 8960);
  benchmarks.linear("linear, 8960 to 1536", 8960, kWidth);
  benchmarks.attention();
  benchmarks.long_attention();
  benchmarks.convolution();
  benchmarks.fused_kernels();
  return benchmarks.results();
}

}  // namespace mutoscope
