#include "backends/cuda/cuda.h"

#include <algorithm>
#include <array>
#include <bit>

#include "backends/cuda/products.h"
#include "backends/cuda/timeline.h"
#include "backends/cuda/transfers.h"
#include "core/noise.h"
#include "mutoscope/error.h"
#include "platform/machine.h"

namespace mutoscope {
namespace {

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(const CudaOptions& options)
      : limits_(options.limits),
        device_(std::make_shared<cuda::Device>(options.gpu)),
        kernels_(*device_, limits_, options.cache_folder) {}

  std::string name() const override { return "cuda"; }
  std::string device() const override { return device_->description(); }
  DType fastest_type() const override { return DType::bf16; }
  bool multiplies(DType format) const override { return format == DType::i8 || device_->capability() >= 89; }

  // Its best on a matmul that fills the GPU. Zeros would draw less power, and so run faster than real data can.
  double peak_flops(DType type) override {
    const auto side = static_cast<int64_t>(std::bit_floor(64U * device_->properties().multiProcessorCount));
    const bool rounds = !is_compute_type(type);
    if (rounds && !multiplies(type)) return 0;
    const Tensor some = upload(Noise(0).normal({side / 16, side}), rounds ? DType::bf16 : type);
    Tensor x = kernels_.contiguous(some.broadcast({16, side / 16, side}), some.dtype()).reshape({side, side});
    if (rounds) x = dynamic_cast<const EightBitMatrix&>(*pack_eight_bit(x, type, x.dtype())).values;
    const cuda::Product product{x.unsqueeze(0), x.unsqueeze(0),
                                allocate({1, side, side}, rounds ? cuda::sum_type_of(type) : type)};
    std::array<double, 10> seconds{};
    for (double& round : seconds) time([&] { products_.multiply(product); }, round);
    finish();
    return 2.0 * static_cast<double>(side * side * side) / std::ranges::min(seconds);
  }

  int64_t uncached_bytes() const override { return int64_t{16} * device_->properties().l2CacheSize; }

  void pass_over(const Tensor& x) override {
    const Tensor y = allocate(x.shape(), x.dtype());
    cuda::check(cudaMemcpyAsync(y.data(), x.data(), x.bytes(), cudaMemcpyDeviceToDevice, device_->compute().get()),
                "copying");
  }

  int64_t available_bytes() const override { return device_->available_bytes(); }

  // A slice of scores and its weights, or an 8-bit matmul's slice and the stages of rows too wide for shared memory.
  int64_t scratch_bytes(int64_t /*rows*/, int64_t /*width*/) const override { return 2 * limits_.slice_bytes; }

  int64_t convolution_scratch_bytes(const Tensor& frame, const Packed& filter) const override {
    return products_.convolution_scratch_bytes(frame, filter);
  }

  void time(const std::function<void()>& operation, double& seconds) override { timeline_.time(operation, seconds); }
  void finish() override { timeline_.finish(); }

  Place place() const override { return Place::device; }
  Gpu gpu() const override {
    const cudaDeviceProp& card = device_->properties();
    return {(card.pciDomainID & 0x7fff) << 16 | card.pciBusID << 8 | card.pciDeviceID, device_->compute().get()};
  }
  Tensor allocate(Shape shape, DType dtype) override { return device_->allocate(std::move(shape), dtype); }
  void trim() override { device_->trim(); }
  Tensor upload(const Tensor& host, DType dtype) override { return transfers_.upload(host, dtype); }
  Tensor download(const Tensor& x, DType dtype) override { return transfers_.download(x, dtype); }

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
    products_.attention(q, k, v, softmax, y);
  }

  void attention_received(const Tensor& q, int64_t group, const Tensor& k, float scale, const Tensor& y) override {
    products_.attention_received(q, group, k, scale, y);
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
  cuda::Kernels kernels_;
  cuda::Transfers transfers_{*device_, kernels_, limits_.staging_bytes};
  cuda::Refusals refusals_{*this};
  cuda::Products products_{*device_, kernels_, limits_, refusals_};
};

}  // namespace

std::unique_ptr<Backend> create_cuda_backend(const CudaOptions& options) try {
  return std::make_unique<CudaBackend>(options);
} catch (const RunError& cause) {
  throw InputError(cause.what());  // as when another program holds all of its memory
}

extern "C" Backend* mutoscope_create_backend(int /*threads*/, int gpu) {
  return create_cuda_backend({.cache_folder = cache_folder(), .gpu = gpu}).release();
}

}  // namespace mutoscope
