#include "backends/cpu/cpu.h"

#include <algorithm>
#include <bit>

#include "backends/cpu/amx.h"
#include "backends/cpu/attention.h"
#include "backends/cpu/block_attention.h"
#include "backends/cpu/convolver.h"
#include "backends/cpu/linear.h"
#include "backends/cpu/pairs.h"
#include "backends/cpu/simd/integers.h"
#include "backends/cpu/simd/words.h"
#include "backends/cpu/winograd.h"
#include "backends/eight_bit.h"
#include "backends/sparse/attention.h"
#include "backends/tuner.h"
#include "core/text.h"
#include "platform/machine.h"

namespace mutoscope {
namespace {

// Smaller calls take less time than tuning would.
constexpr double kLeastFlopsToTune = 1e10;

constexpr int64_t kTrialColumns = 1024;

bool has_instructions(dnnl::cpu_isa set) {
  const auto wanted = static_cast<unsigned>(set);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & wanted) == wanted;
}

bool has_vnni() {
  return has_instructions(dnnl::cpu_isa::avx2_vnni) || has_instructions(dnnl::cpu_isa::avx512_core_vnni);
}

// Whose code multiplies a tile.
enum class Products : uint8_t { vectors, pairs, amx, onednn };

// The bf16 instruction doubles the rate of f32 on some processors and halves it on others, so it is timed once.
// This is the one choice of a tuner that changes results, since it sets the default type.
bool has_fast_pairs(const std::string& cache_folder) {
  if (!has_instructions(dnnl::cpu_isa::avx512_core_bf16)) return false;
  // bf16 also halves the memory, so it does a fifth less work in the trial, and wins a near tie.
  const auto trial = [](size_t candidate) {
    constexpr double kFlops = 1e8;
    candidate == 0 ? pairs::spin_multipliers(0.8 * kFlops) : simd::spin_multipliers(kFlops);
    return true;
  };
  Tuner tuner(cache_folder, processor_name());
  return tuner.choose({"multipliers", "in the registers", DType::bf16, true, {"bf16", "f32"}, [&] { return trial; }}) ==
         0;
}

// Ours is the faster wherever it has the same instructions as oneDNN's. Our vectors have VNNI only with the AVX-512 of
// Ice Lake and Zen 4 on.
Products products_for(DType type, const CpuOptions& options) {
  using Set = dnnl::cpu_isa;
  if (type == DType::f32 || type == DType::f16) return Products::vectors;
  if (type == DType::i8 && options.prefers_onednn) return Products::onednn;
  if (has_instructions(Set::avx512_core_amx) && request_amx()) return Products::amx;
  if (type == DType::bf16) return has_fast_pairs(options.cache_folder) ? Products::pairs : Products::vectors;
  return has_vnni() && !simd::reaches_vnni() ? Products::onednn : Products::vectors;
}

// Null for our vector kernel.
std::shared_ptr<const Multiplier> create_integer_kernel(Products products) {
  if (products == Products::amx) return create_amx_multiplier(DType::i8);
  return products == Products::onednn ? create_onednn_multiplier() : nullptr;
}

std::unique_ptr<Multiplier> create_multiplier(DType type, Products products) {
  if (type == DType::i8) return std::make_unique<Int8Multiplier>(create_integer_kernel(products));
  if (products == Products::amx) return create_amx_multiplier(type);
  return products == Products::pairs ? create_pair_multiplier() : create_panel_multiplier(type);
}

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(const CpuOptions& options) : workers_(options.threads), tuner_(options.cache_folder, device()) {
    for (const DType type : {DType::f32, DType::f16, DType::bf16, DType::i8}) {
      products_[type] = products_for(type, options);
      multipliers_[type] = create_multiplier(type, products_[type]);
    }
    // Without VNNI, oneDNN's sums of a file's own integers would saturate.
    if (has_vnni()) stored_kernel_ = create_integer_kernel(products_[DType::i8]);
  }

  std::string name() const override { return "cpu"; }

  std::string device() const override {
    const char* bf16 = has_instructions(dnnl::cpu_isa::avx512_core_amx) ? " with AMX" : " with bf16";
    return concat(processor_name(), ", ", simd::target_name(),
                  has_instructions(dnnl::cpu_isa::avx512_core_bf16) ? bf16 : "", ", ", workers_.count(),
                  workers_.count() == 1 ? " thread" : " threads");
  }

  DType fastest_type() const override { return arithmetic_for(DType::bf16); }

  bool multiplies(DType format) const override { return format == DType::i8; }

  // Rounding the keys and values pays once enough queries share them.
  bool rounds_attention(const Tensor& q, const Tensor& k) const override {
    return q.size(0) >= 512 && k.size(0) >= 256 && q.size(2) >= eight_bit::kBlock;
  }

  bool skips_blocks() const override { return true; }

  double peak_flops(DType type) override {
    constexpr double kSpunFlops = 2e9;
    if (products_.at(type) == Products::amx) return best_rate([type](int) { return amx::spin_multipliers(type); });
    if (products_.at(type) == Products::pairs)
      return best_rate([](int) { return pairs::spin_multipliers(kSpunFlops); });
    if (products_.at(type) == Products::vectors)
      return best_rate([type](int) {
        return type == DType::i8 ? simd::spin_integer_multipliers() : simd::spin_multipliers(kSpunFlops);
      });
    // For oneDNN's matmuls it is the rate on a tile that stays in the cache.
    constexpr int64_t kSide = 256;
    constexpr int kRepeats = 100;
    constexpr int64_t kDepth = 1024;
    const Multiplier* multiplier = multipliers_.at(type).get();
    const Tensor left = workers_.scratch(kSide, multiplier->operand_width(kDepth), multiplier->operand_type())[0];
    multiplier->prepare(Tensor::zeros({kSide, kDepth}), left);
    const Tensor packed = workers_.allocate({multiplier->packed_bytes(kDepth, kSide)}, DType::u8);
    const Tensor sums = workers_.scratch(kSide, kSide, DType::f32);
    multiplier->pack(Tensor::zeros({kDepth, kSide}), packed.data());
    return best_rate([&](int worker) {
      for (int i = 0; i < kRepeats; ++i) multiplier->multiply(left, packed.data(), sums[worker], false);
      return 2.0 * kRepeats * kSide * kSide * kDepth;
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

  int64_t sparse_scratch_bytes(const Tensor& q, const Tensor& k) const override {
    return sparse::scratch_bytes(workers_.count(), q, k);
  }

  int64_t convolution_scratch_bytes(const Tensor& frame, const Packed& filter) const override {
    if (uses_winograd(filter.shape, filter.dtype)) return cpu::winograd::scratch_bytes(workers_, frame, filter.shape);
    return Backend::convolution_scratch_bytes(frame, filter);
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

  std::unique_ptr<Packed> pack_eight_bit(const Tensor& matrix, DType format, DType dtype) override {
    const auto packed = cpu::pack_matrix(workers_, *multipliers_.at(format), std::array{PatchedRows{matrix}}, dtype);
    return std::make_unique<EightBitMatrix>(matrix.shape(), dtype, format, dynamic_cast<PackedTensor&>(*packed).values);
  }

  std::unique_ptr<EightBitMatrix> pack_integers(std::span<const EncodedPart> parts, DType dtype) override {
    const StoredInt8Multiplier multiplier(stored_kernel_, parts[0].rotation);
    return std::make_unique<EightBitMatrix>(shape_of(parts), dtype, DType::i8,
                                            cpu::pack_integers(workers_, multiplier, parts));
  }

  std::unique_ptr<Packed> pack_stack(std::span<const Tensor> hosts, DType dtype) override {
    return cpu::pack_stack(workers_, *multipliers_.at(dtype), hosts, dtype);
  }

  std::unique_ptr<Packed> pack_filter(const Tensor& host, DType dtype) override {
    if (uses_winograd(host.shape(), dtype)) return cpu::winograd::pack(workers_, host, dtype, arithmetic_for(dtype));
    return convolver_.pack(host, dtype, arithmetic_for(dtype));
  }

  void copy(const Tensor& x, const Tensor& y) override { workers_.copy(x, y); }

  void dequantize(const EncodedPart& part, const Tensor& y) override {
    workers_.run_rows(y, [&](simd::Range rows) {
      std::vector<float> values(part.codes_in_a_row());
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        const std::span<float> own = decode_row(part, row, y.size(1), values, simd::convrot);
        simd::convert(reinterpret_cast<std::byte*>(own.data()), DType::f32, y.row(row), y.dtype(), y.size(1));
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
    const auto* rounded = dynamic_cast<const EightBitMatrix*>(&matrix);
    const DType type = rounded != nullptr ? DType::i8 : matrix.dtype;
    const Multiplier& multiplier = *multipliers_.at(type);
    const int64_t tile = row_tile(multiplier, type, x, y);
    std::optional<StoredInt8Multiplier> stored;
    if (rounded != nullptr && rounded->stored) stored.emplace(stored_kernel_, rounded->stored->rotation);
    cpu::linear(workers_, stored ? *stored : multiplier, tile, x, matrix, epilogue, y,
                multipliers_.at(matrix.dtype).get());
  }

  void grouped_linear(const Tensor& x, const Packed& stack, Groups groups, const Epilogue& epilogue,
                      const Tensor& y) override {
    cpu::grouped_linear(workers_, *multipliers_.at(stack.dtype), x, stack, groups, epilogue, y);
  }

  void convolve(std::span<const Tensor> frames, const Packed& filter, const Convolution& options,
                const Tensor& y) override {
    if (uses_winograd(filter.shape, filter.dtype)) return cpu::winograd::convolve(workers_, frames, filter, options, y);
    convolver_.convolve(frames, filter, options, y);
  }

  void attention(const Tensor& q, const Tensor& k, const Tensor& v, const Softmax& softmax, const Tensor& y) override {
    const Workers workers = workers_.for_work_of(q.count() * k.size(0));
    if (!softmax.may_round && (softmax.bias || std::min(q.size(0), k.size(0)) < sparse::kBlock))
      return cpu::attention(workers, *multipliers_.at(arithmetic_for(q.dtype())), q, k, v, softmax, y);
    block_kernel(workers, q.dtype(), softmax).attend_densely(q, k, v, y);
  }

  SparseTally sparse_attention(const Tensor& q, const Tensor& k, const Tensor& v, const Softmax& softmax,
                               const Sparsity& sparsity, const Tensor& y) override {
    return sparse::attention(block_kernel(workers_, q.dtype(), softmax), q, k, v, softmax, sparsity, y);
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
  DType arithmetic_for(DType type) const { return products_.at(type) == Products::vectors ? DType::f32 : type; }

  cpu::BlockKernel block_kernel(const Workers& workers, DType dtype, const Softmax& softmax) const {
    const DType type = softmax.may_round ? DType::i8 : arithmetic_for(dtype);
    const bool has_pairs = products_.at(type) == Products::pairs && simd::reaches_pairs();
    const bool uses_amx = products_.at(type) == Products::amx;
    return {workers, {type == DType::bf16 && !has_pairs && !uses_amx ? DType::f32 : type, uses_amx}, softmax.scale};
  }

  // A quarter of the matmuls in f32 take less time than all of them in bf16, except on AMX.
  bool uses_winograd(const Shape& filter, DType type) const {
    return products_.at(type) != Products::amx && cpu::winograd::suits(filter);
  }

  // Enough for two of the largest tile on every worker.
  int64_t trial_rows() const { return 2 * kTallestRowTile * workers_.count(); }

  Tensor zeros(const Shape& shape, DType dtype) const {
    return workers_.copy_of(Tensor::zeros({shape.back()}, dtype).broadcast(shape), dtype);
  }

  // The result is for a linear layer from x to y, whose matmuls are of this type.
  int64_t row_tile(const Multiplier& multiplier, DType type, const Tensor& x, const Tensor& y) {
    const int64_t depth = x.size(1);
    const double flops = 2.0 * static_cast<double>(depth * y.count());
    const std::vector<int64_t> tiles = multiplier.row_tiles();
    Tuner::Call call{
        .kernel = "linear",
        .shape_class = "depth below " + std::to_string(std::bit_ceil(static_cast<uint64_t>(depth) + 1)),
        .dtype = type,
        .large_enough_to_time = tiles.size() > 1 && flops >= kLeastFlopsToTune && x.size(0) >= trial_rows()};
    for (const int64_t tile : tiles) call.candidates.push_back(std::to_string(tile) + " rows");
    call.prepare = [&]() -> Tuner::Trial {
      const Tensor left = zeros({trial_rows(), depth}, x.dtype());
      const std::shared_ptr<Packed> right = cpu::pack_matrix(
          workers_, multiplier, std::array{PatchedRows{zeros({kTrialColumns, depth}, x.dtype())}}, x.dtype());
      const Tensor result = zeros({trial_rows(), kTrialColumns}, y.dtype());
      return [=, this, &multiplier](size_t candidate) {
        cpu::linear(workers_, multiplier, tiles[candidate], left, *right, {}, result);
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

  Workers workers_;
  Tuner tuner_;
  cpu::Convolver convolver_{workers_};
  std::map<DType, Products> products_;
  std::map<DType, std::unique_ptr<Multiplier>> multipliers_;
  std::shared_ptr<const Multiplier> stored_kernel_;
};

}  // namespace

std::unique_ptr<Backend> create_cpu_backend(const CpuOptions& options) { return std::make_unique<CpuBackend>(options); }

extern "C" Backend* mutoscope_create_backend(int threads, int /*gpu*/) {
  return create_cpu_backend({.threads = threads, .cache_folder = cache_folder()}).release();
}

}  // namespace mutoscope
