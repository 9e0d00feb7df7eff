#include "backends/cpu/cpu.h"

#include <algorithm>
#include <bit>

#include "backends/cpu/attention.h"
#include "backends/cpu/convolver.h"
#include "backends/cpu/linear.h"
#include "backends/tuner.h"
#include "core/machine.h"
#include "core/text.h"

namespace mutoscope {
namespace {

// Smaller calls take less time than tuning would.
constexpr double kLeastFlopsToTune = 1e10;

constexpr int64_t kTrialColumns = 1024;

bool has_bf16_instructions() {
  const auto wanted = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_bf16);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & wanted) == wanted;
}

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(const CpuOptions& options) : workers_(options.threads), tuner_(options.cache_folder, device()) {
    for (const DType type : {DType::f32, DType::f16, DType::bf16}) {
      const bool onednn = type == DType::bf16 ? native_bf16_ : type == DType::f32 && options.onednn_for_f32;
      multipliers_[type] = onednn ? create_onednn_multiplier(type) : create_panel_multiplier(type);
    }
  }

  std::string name() const override { return "cpu"; }

  std::string device() const override {
    return concat(processor_name(), ", ", simd::target_name(), native_bf16_ ? " with bf16, " : ", ", workers_.count(),
                  workers_.count() == 1 ? " thread" : " threads");
  }

  DType fastest_type() const override { return native_bf16_ ? DType::bf16 : DType::f32; }

  double peak_flops(DType type) override {
    if (arithmetic_for(type) == DType::f32) return best_rate([](int) { return simd::spin_multipliers(); });
    // The bf16 instructions are reached only through oneDNN, so their peak is its rate on a tile that stays in the
    // cache.
    constexpr int64_t kSide = 256;
    constexpr int kRepeats = 200;
    const Multiplier& multiplier = *multipliers_.at(type);
    const Tensor operand = Tensor::zeros({kSide, kSide}, type);
    const Tensor packed = workers_.allocate({multiplier.packed_bytes(kSide, kSide)}, DType::u8);
    const Tensor sums = workers_.scratch(kSide, kSide, DType::f32);
    multiplier.pack(operand, packed.data());
    return best_rate([&](int worker) {
      for (int i = 0; i < kRepeats; ++i) multiplier.multiply(operand, packed.data(), sums[worker], false);
      return 2.0 * kRepeats * kSide * kSide * kSide;
    });
  }

  void pass_over(const Tensor& x) override {
    workers_.run_rows(x, [&](simd::Range rows) {
      simd::negate(x.row(rows.begin), (rows.end - rows.begin) * x.size(-1) * size_of(x.dtype()));
    });
  }

  DType held_filter_type(DType type) const override { return arithmetic_for(type); }

  // Each worker's copy of its rows, and as much again twice for the tuner's trial.
  int64_t scratch_bytes(int64_t rows, int64_t width) const override {
    const int64_t copied_rows = rows >= trial_rows() ? 3 * trial_rows() / 2 + kTrialColumns
                                                     : std::min(rows + 24L * workers_.count(), trial_rows() / 2);
    return copied_rows * width * size_of(DType::f32);
  }

  void watch(const std::stop_token& stop) override { workers_.watch(stop); }

  Tensor allocate(Shape shape, DType dtype) override { return workers_.allocate(std::move(shape), dtype); }

  void trim() override { workers_.trim(); }

  std::unique_ptr<Packed> pack_matrix(const Tensor& host, DType dtype) override {
    return pack_patched(std::array{PatchedRows{host}}, dtype);
  }

  std::unique_ptr<Packed> pack_patched(std::span<const PatchedRows> parts, DType dtype) override {
    const Multiplier& multiplier = *multipliers_.at(dtype);
    if (!cpu::can_pack_directly(multiplier, parts)) return Backend::pack_patched(parts, dtype);
    return cpu::pack_matrix(workers_, multiplier, parts, dtype);
  }

  std::unique_ptr<Packed> pack_stack(std::span<const Tensor> hosts, DType dtype) override {
    return cpu::pack_stack(workers_, *multipliers_.at(dtype), hosts, dtype);
  }

  std::unique_ptr<Packed> pack_filter(const Tensor& host, DType dtype) override {
    return convolver_.pack(host, dtype, arithmetic_for(dtype));
  }

  void copy(const Tensor& x, const Tensor& y) override { workers_.copy(x, y); }

  void dequantize(const EncodedPart& part, const Tensor& y) override {
    workers_.run_rows(y, [&](simd::Range rows) {
      std::vector<float> values(y.size(1));
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        decode_row(part, row, values);
        simd::convert(reinterpret_cast<std::byte*>(values.data()), DType::f32, y.row(row), y.dtype(), y.size(1));
      }
    });
  }

  void add(const Tensor& a, const Tensor& b, const Tensor& y) override {
    workers_.run_rows(y, [&](simd::Range rows) { simd::pair_up(a, simd::Pairing::add, b, y, rows); });
  }

  void multiply(const Tensor& a, const Tensor& b, const Tensor& y) override {
    workers_.run_rows(y, [&](simd::Range rows) { simd::pair_up(a, simd::Pairing::multiply, b, y, rows); });
  }

  void resample(const Tensor& x, const Resampling& options, const Tensor& y) override {
    workers_.run_rows(y, [&](simd::Range rows) { simd::resample(x, options, y, rows); });
  }

  void activate(const Tensor& x, Activation activation, const Tensor& y) override {
    workers_.run_rows(y, [&](simd::Range rows) { simd::activate(x, activation, y, rows); });
  }

  void linear(const Tensor& x, const Packed& matrix, const Epilogue& epilogue, const Tensor& y) override {
    const Multiplier& multiplier = *multipliers_.at(matrix.dtype);
    const int64_t depth = x.size(1);
    const int64_t tile =
        row_tile(multiplier, "linear", depth, x.dtype(), x.size(0), 2.0 * static_cast<double>(depth * y.count()), [&] {
          const Tensor left = zeros({trial_rows(), depth}, x.dtype());
          const std::shared_ptr<Packed> right = pack_matrix(zeros({kTrialColumns, depth}, x.dtype()), x.dtype());
          const Tensor result = zeros({trial_rows(), kTrialColumns}, y.dtype());
          return [=, this, &multiplier](int64_t rows) {
            cpu::linear(workers_, multiplier, rows, left, *right, {}, result);
          };
        });
    cpu::linear(workers_, multiplier, tile, x, matrix, epilogue, y);
  }

  void grouped_linear(const Tensor& x, const Packed& stack, Groups groups, const Epilogue& epilogue,
                      const Tensor& y) override {
    cpu::grouped_linear(workers_, *multipliers_.at(stack.dtype), x, stack, groups, epilogue, y);
  }

  void convolve(std::span<const Tensor> frames, const Packed& filter, const Convolution& options,
                const Tensor& y) override {
    convolver_.convolve(frames, filter, options, y);
  }

  void attention(const Tensor& q, const Tensor& k, const Tensor& v, const Softmax& softmax, const Tensor& y) override {
    const Multiplier& multiplier = *multipliers_.at(arithmetic_for(q.dtype()));
    const int64_t dim = q.size(2);
    const int64_t tile = row_tile(
        multiplier, "attention", dim, q.dtype(), q.size(0), 4.0 * static_cast<double>(k.size(0) * q.count()), [&] {
          const Tensor queries = zeros({trial_rows(), 1, dim}, q.dtype());
          const Tensor keys = zeros({4096, 1, dim}, q.dtype());
          const Tensor result = zeros(queries.shape(), q.dtype());
          return [=, this, &multiplier](int64_t rows) {
            cpu::attention(workers_, multiplier, rows, queries, keys, keys, {.scale = 1}, result);
          };
        });
    cpu::attention(workers_.for_work_of(q.count() * k.size(0)), multiplier, tile, q, k, v, softmax, y);
  }

  void attention_received(const Tensor& q, int64_t group, const Tensor& k, float scale, const Tensor& y) override {
    cpu::attention_received(workers_, *multipliers_.at(arithmetic_for(q.dtype())), q, group, k, scale, y);
  }

  void normalize(const Tensor& x, const Norm& norm, Activation activation, const Tensor& y) override {
    workers_.run_rows(y, [&](simd::Range rows) { simd::normalize(x, norm, activation, y, rows); });
  }

  void sum_squares(const Tensor& x, const Tensor& y) override {
    workers_.run_rows(x, [&](simd::Range rows) { simd::sum_squares(x, y, rows); });
  }

  void norm_modulate(const Tensor& x, const Norm& norm, const Tensor& shift, const Tensor& scale,
                     std::span<const Segment> segments, const Tensor& y) override {
    workers_.run_rows(y, [&](simd::Range rows) { simd::norm_modulate(x, norm, shift, scale, segments, y, rows); });
  }

  void scale_shift(const Tensor& x, const Tensor& scale, const Tensor& shift, const Tensor& y) override {
    workers_.run_rows(y, [&](simd::Range rows) { simd::scale_shift(x, scale, shift, y, rows); });
  }

  void rms_rope(const Tensor& x, const RmsRope& options) override {
    workers_.run_rows(x, x.size(0) * x.size(1), [&](simd::Range tokens) { simd::rms_rope(x, options, tokens); });
  }

  void split_rope(const Tensor& x, const SplitRope& options) override {
    workers_.run_rows(x, x.size(0) * x.size(1), [&](simd::Range tokens) { simd::split_rope(x, options, tokens); });
  }

 private:
  using TileTrial = std::function<void(int64_t row_tile)>;

  DType arithmetic_for(DType type) const { return type == DType::bf16 && native_bf16_ ? type : DType::f32; }

  // Enough for two of the largest tile on every worker.
  int64_t trial_rows() const { return 2 * kTallestRowTile * workers_.count(); }

  Tensor zeros(const Shape& shape, DType dtype) const {
    return workers_.copy_of(Tensor::zeros({shape.back()}, dtype).broadcast(shape), dtype);
  }

  int64_t row_tile(const Multiplier& multiplier, const char* kernel, int64_t depth, DType dtype, int64_t rows,
                   double flops, const std::function<TileTrial()>& prepare) {
    const std::vector<int64_t> tiles = multiplier.row_tiles();
    Tuner::Call call{.kernel = kernel,
                     .shape_class = "depth below " + std::to_string(std::bit_ceil(static_cast<uint64_t>(depth) + 1)),
                     .dtype = dtype,
                     .large_enough_to_time = tiles.size() > 1 && flops >= kLeastFlopsToTune && rows >= trial_rows()};
    for (const int64_t tile : tiles) call.candidates.push_back(std::to_string(tile) + " rows");
    call.prepare = [&]() -> Tuner::Trial {
      return [&tiles, trial = prepare()](size_t candidate) {
        trial(tiles[candidate]);
        return true;
      };
    };
    return tiles[tuner_.choose(call)];
  }

  // `work` returns the FLOPs that it did.
  double best_rate(const std::function<double(int worker)>& work) const {
    double best = 0;
    for (int round = 0; round < 20; ++round) {
      std::vector<double> flops(workers_.count());
      const Stopwatch stopwatch;
      workers_.run(workers_.count(), [&](int64_t task, int worker) { flops[task] = work(worker); });
      best = std::max(best, flops[0] * workers_.count() / stopwatch.seconds());
    }
    return best;
  }

  bool native_bf16_ = has_bf16_instructions();
  Workers workers_;
  Tuner tuner_;
  cpu::Convolver convolver_{workers_};
  std::map<DType, std::unique_ptr<Multiplier>> multipliers_;
};

}  // namespace

std::unique_ptr<Backend> create_cpu_backend(const CpuOptions& options) { return std::make_unique<CpuBackend>(options); }

extern "C" Backend* mutoscope_create_backend(int threads, int /*gpu*/) {
  return create_cpu_backend({.threads = threads, .cache_folder = cache_folder()}).release();
}

}  // namespace mutoscope
