#include "backends/cuda/cuda.h"

#include <algorithm>
#include <array>
#include <bit>

#include "backends/cuda/first_use.h"
#include "backends/cuda/parking.h"
#include "backends/cuda/sparse.h"
#include "backends/cuda/timeline.h"
#include "backends/gpu.h"
#include "core/noise.h"
#include "mutoscope/error.h"
#include "platform/machine.h"

namespace mutoscope {
namespace {

static_assert(cuda::Limits().slice_bytes == GpuBackend::kSliceBytes,
              "a plan for an absent GPU must be that for a real one");

class CudaBackend final : public GpuBackend {
 public:
  CudaBackend(std::shared_ptr<cuda::Device> device, const CudaOptions& options, const cuda::Verdicts& verdicts)
      : GpuBackend(options.limits.slice_bytes),
        limits_(options.limits),
        device_(std::move(device)),
        kernels_(*device_, limits_, paths_, options.cache_folder) {
    paths_.allowed = verdicts.right;
    for (const std::string& fault : verdicts.faults) paths_.report(fault);
  }

  static cuda::Examinee examinee_on(const std::shared_ptr<cuda::Device>& device) {
    auto backend = std::make_unique<CudaBackend>(device, CudaOptions(), cuda::Verdicts());
    cuda::Paths& paths = backend->paths_;
    return {{std::move(backend), DType::bf16}, paths};
  }

  // The members are released on their own GPU.
  ~CudaBackend() override { device_->select(); }

  std::string device() const override { return device_->description(); }
  std::vector<std::string> faults() const override { return paths_.faults(); }
  bool rounds_attention(const Tensor& q, const Tensor& k) const override { return attention_.gains_from_int8(q, k); }
  bool multiplies(DType format) const override { return format == DType::i8 || device_->capability() >= 89; }
  // The B300 has few tensor cores for int8.
  DType format_for_fp8_files() const override { return device_->capability() == 103 ? DType::f8_e4m3 : DType::i8; }

  // Its best on a matmul that fills the GPU. Zeros would draw less power, and so run faster than real data can.
  double peak_flops(DType type) override {
    const auto side = static_cast<int64_t>(std::bit_floor(64U * device_->properties().multiProcessorCount));
    const bool rounds = !is_compute_type(type);
    if (rounds && !multiplies(type)) return 0;
    const Tensor some = upload(Noise(0).normal({side / 16, side}), rounds ? DType::bf16 : type);
    Tensor x = kernels_.contiguous(some.broadcast({16, side / 16, side}), some.dtype()).reshape({side, side});
    if (rounds) x = dynamic_cast<const EightBitMatrix&>(*pack_eight_bit(x, type, x.dtype())).values;
    x = x.unsqueeze(0);
    const Tensor y = allocate(x.shape(), type);
    const auto multiply = [&] {
      rounds ? static_cast<void>(products_.eight_bit_sums(x, x)) : products_.multiply({x, x, y});
    };
    std::array<double, 10> seconds{};
    for (double& round : seconds) time(multiply, round);
    finish();
    return 2.0 * static_cast<double>(side * side * side) / std::ranges::min(seconds);
  }

  int64_t uncached_bytes() const override { return int64_t{16} * device_->properties().l2CacheSize; }

  void pass_over(const Tensor& x) override { device_->copy_bytes(x, allocate(x.shape(), x.dtype())); }
  int64_t available_bytes() const override { return device_->available_bytes(); }

  void time(const std::function<void()>& operation, double& seconds) override { timeline_.time(operation, seconds); }
  void finish() override { timeline_.finish(); }

  Gpu gpu() const override {
    const cudaDeviceProp& card = device_->properties();
    return {(card.pciDomainID & 0x7fff) << 16 | card.pciBusID << 8 | card.pciDeviceID, device_->compute().get(),
            [device = device_] { device->select(); }};
  }
  Tensor allocate(Shape shape, DType dtype) override { return device_->allocate(std::move(shape), dtype); }
  void trim() override { device_->trim(); }
  Tensor upload(const Tensor& host, DType dtype) override { return transfers_.upload(host, dtype); }
  Tensor download(const Tensor& x, DType dtype) override { return transfers_.download(x, dtype); }
  std::unique_ptr<Parked> park(std::span<const Tensor> tensors) override { return cuda::park(*device_, tensors); }

  std::unique_ptr<Packed> pack_matrix(const Tensor& host, DType dtype) override {
    // The GPU transposes far faster than the host does.
    const bool transposed = host.stride(1) != 1 && host.stride(0) == 1;
    const Tensor values = transposed ? kernels_.contiguous(upload(host.permute({1, 0}), dtype).permute({1, 0}), dtype)
                                     : upload(host, dtype);
    return std::make_unique<PackedTensor>(host.shape(), dtype, values);
  }

  std::unique_ptr<Packed> adopt_matrix(const Tensor& matrix) override {
    return std::make_unique<PackedTensor>(matrix.shape(), matrix.dtype(), matrix);
  }

  // A piece at a time, so that the GPU never holds the whole of a host's matrix unrounded.
  std::unique_ptr<Packed> pack_eight_bit(const Tensor& matrix, DType format, DType dtype) override {
    std::unique_ptr<EightBitMatrix> packed = products_.empty_eight_bit(matrix.shape(), format, dtype);
    const DType exact = is_compute_type(matrix.dtype()) ? matrix.dtype() : DType::f32;
    const bool on_host = matrix.place() == Place::host;
    const int64_t most =
        on_host ? std::max<int64_t>(limits_.staging_bytes / size_of(exact) / matrix.size(1), 1) : matrix.size(0);
    for (int64_t first = 0; first < matrix.size(0); first += most) {
      const auto piece = [&](const Tensor& x) { return x.slice(0, first, std::min(first + most, matrix.size(0))); };
      kernels_.round(on_host ? upload(piece(matrix), exact) : matrix, eight_bit::Side::weights, piece(packed->values),
                     piece(packed->scales));
    }
    return packed;
  }

  std::unique_ptr<EightBitMatrix> pack_integers(std::span<const EncodedPart> parts, DType dtype) override {
    std::unique_ptr<EightBitMatrix> packed = products_.empty_eight_bit(shape_of(parts), DType::i8, dtype);
    for (int64_t first = 0; const EncodedPart& part : parts) {
      kernels_.write_integers(part, packed->values.slice(0, first, first + part.rows()));
      kernels_.copy(part.row_factors, packed->scales.slice(0, first, first + part.rows()));
      first += part.rows();
    }
    return packed;
  }

  std::unique_ptr<Packed> pack_patched(std::span<const PatchedRows> parts, DType dtype) override {
    return adopt_matrix(sum_patched(parts, dtype));
  }

  std::unique_ptr<Packed> pack_filter(const Tensor& host, DType dtype) override {
    return std::make_unique<PackedTensor>(host.shape(), dtype, products_.pack_filter(upload(host, dtype)));
  }

  void copy(const Tensor& x, const Tensor& y) override { kernels_.copy(x, y); }
  void dequantize(const EncodedPart& part, const Tensor& y) override { kernels_.dequantize(part, y); }
  void add(const Tensor& a, const Tensor& b, const Tensor& y) override { kernels_.combine(a, {.residual = b}, y); }
  void multiply(const Tensor& a, const Tensor& b, const Tensor& y) override { kernels_.combine(a, {.gate = b}, y); }

  void resample(const Tensor& x, const Resampling& options, const Tensor& y) override {
    kernels_.resample(x, options, y);
  }

  void activate(const Tensor& x, Activation activation, const Tensor& y) override {
    kernels_.combine(x, {.activation = activation}, y);
  }

  void linear(const Tensor& x, const Packed& matrix, const Epilogue& epilogue, const Tensor& y) override {
    products_.linear(x, matrix, epilogue, y);
  }

  void convolve(std::span<const Tensor> frames, const Packed& filter, const Convolution& options,
                const Tensor& y) override {
    products_.convolve(frames, filter, options, y);
  }

  void attention(const Tensor& q, const Tensor& k, const Tensor& v, const Softmax& softmax, const Tensor& y) override {
    attention_.dense(q, k, v, softmax, y);
  }

  SparseTally sparse_attention(const Tensor& q, const Tensor& k, const Tensor& v, const Softmax& softmax,
                               const Sparsity& sparsity, const Tensor& y) override {
    return cuda::sparse_attention({*device_, kernels_, products_, attention_, transfers_}, q, k, v, softmax, sparsity,
                                  y);
  }

  void attention_received(const Tensor& q, int64_t group, const Tensor& k, float scale, const Tensor& y) override {
    attention_.received(q, group, k, scale, y);
  }

  void normalize(const Tensor& x, const Norm& norm, Activation activation, const Tensor& y) override {
    kernels_.normalize(x, norm, activation, y);
  }

  void sum_squares(const Tensor& x, const Tensor& y) override { kernels_.sum_squares(x, y); }

  void norm_modulate(const Tensor& x, const Norm& norm, const Tensor& shift, const Tensor& scale,
                     std::span<const Segment> segments, const Tensor& y) override {
    kernels_.norm_modulate(x, norm, shift, scale, segments, y);
  }

  void scale_shift(const Tensor& x, const Tensor& scale, const Tensor& shift, const Tensor& y) override {
    kernels_.scale_shift(x, scale, shift, y);
  }

  void rms_rope(const Tensor& x, const RmsRope& options) override { kernels_.rms_rope(x, options); }
  void split_rope(const Tensor& x, const SplitRope& options) override { kernels_.split_rope(x, options); }

 private:
  cuda::Limits limits_;
  std::shared_ptr<cuda::Device> device_;
  cuda::Timeline timeline_{device_->compute()};
  cuda::Paths paths_{*this};
  cuda::Kernels kernels_;
  cuda::Transfers transfers_{*device_, kernels_, limits_.staging_bytes};
  cuda::Dnn dnn_{*device_, limits_, paths_};
  cuda::Products products_{*device_, kernels_, dnn_, limits_, paths_};
  cuda::Attention attention_{*device_, kernels_, products_, dnn_, limits_, paths_};
};

}  // namespace

std::unique_ptr<Backend> create_cuda_backend(const CudaOptions& options) try {
  const auto device = std::make_shared<cuda::Device>(options.gpu);
  const cuda::Verdicts verdicts =
      options.paths
          ? cuda::Verdicts{*options.paths}
          : cuda::check_paths(*device, options.cache_folder, [&device] { return CudaBackend::examinee_on(device); });
  return std::make_unique<CudaBackend>(device, options, verdicts);
} catch (const cuda::CrashedInCheck&) {
  throw;
} catch (const RunError& cause) {
  throw InputError(cause.what());  // as when another program holds all of its memory
}

extern "C" Backend* mutoscope_create_backend(int /*threads*/, int gpu) {
  return create_cuda_backend({.cache_folder = cache_folder(), .gpu = gpu}).release();
}

}  // namespace mutoscope
