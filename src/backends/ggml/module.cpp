#include "backends/ggml/module.h"

#include <algorithm>

#include "backends/ggml/activations.h"
#include "backends/ggml/attention.h"
#include "backends/ggml/cube_attention.h"
#include "backends/ggml/decoding.h"
#include "backends/ggml/devices.h"
#include "backends/ggml/flash.h"
#include "backends/ggml/norms.h"
#include "backends/ggml/products.h"
#include "backends/ggml/transfers.h"
#include "backends/select.h"
#include "core/text.h"
#include "mutoscope/error.h"
#include "platform/machine.h"

namespace mutoscope::ggml {
namespace {

class GgmlBackend final : public DeviceBackend {
 public:
  explicit GgmlBackend(const Options& options)
      : name_(options.name), device_(options.device), queue_(device_, options.limits, options.threads) {
    if (!options.paths) {
      first_use_ =
          std::make_unique<FirstUse>(*this, options.cache_folder, queue_.limits(), [options](const FastPaths& paths) {
            Options unchecked = options;
            unchecked.paths = paths;
            return std::make_unique<GgmlBackend>(unchecked);
          });
    }
    paths_ = options.paths ? *options.paths : first_use_->right_paths();
    m_.keep_nans(!paths_.rounding);
  }

  const Memory& memory() const override { return queue_.memory(); }
  std::string name() const override { return name_; }
  std::string device() const override {
    return concat(ggml_backend_dev_description(device_), ", through ggml ", ggml_version());
  }
  std::vector<std::string> faults() const override {
    return first_use_ ? first_use_->faults() : std::vector<std::string>();
  }

  DType fastest_type() const override { return DType::bf16; }
  bool keeps_roundings() const override { return false; }
  bool multiplies_blocks(DType type) const override {
    return paths_.quantized_products && (!first_use_ || first_use_->multiplies_rightly(type));
  }
  void pass_over(const Tensor& x) override { copy(x, allocate(x.shape(), x.dtype())); }
  int64_t uncached_bytes() const override { return int64_t{512} << 20; }

  bool shares_host_memory() const override { return ggml::shares_host_memory(device_); }
  // A quarter of the host's memory is left to the host, where the device has none of its own.
  int64_t available_bytes() const override {
    size_t free = 0;
    size_t total = 0;
    ggml_backend_dev_memory(device_, &free, &total);
    // ggml's subtraction wraps round when other programs have taken what was promised to this one.
    const auto own = static_cast<int64_t>(free > total ? 0 : free);
    return queue_.memory().spare_bytes() + (shares_host_memory() ? std::min(own, available_memory() / 4 * 3) : own);
  }
  // Attention's width is its keys, and it holds all of a head's, of 128 channels.
  int64_t scratch_bytes(int64_t /*rows*/, int64_t width) const override {
    return queue_.limits().scratch_bytes() * std::max<int64_t>(ceil_div(width * 128, queue_.limits().slice), 1);
  }
  // Cubes are padded, and a head's queries are held beside its keys.
  int64_t sparse_scratch_bytes(const Tensor& q, const Tensor& k) const override {
    return scratch_bytes(q.size(0), 2 * k.size(0));
  }
  int64_t convolution_scratch_bytes(const Tensor& /*frame*/, const Packed& /*filter*/) const override {
    return queue_.limits().scratch_bytes();
  }

  void watch(const std::stop_token& stop) override {
    Backend::watch(stop);
    queue_.watch(stop);
  }
  void time(const std::function<void()>& operation, double& seconds) override { queue_.time(operation, seconds); }
  void finish() override { queue_.finish(); }

  Place place() const override { return Place::device; }
  Gpu gpu() const override { return {.address = address_of(device_)}; }
  Tensor allocate(Shape shape, DType dtype) override {
    return queue_.allocate(std::move(shape), dtype, Memory::Use::tensor);
  }
  void trim() override { queue_.trim(); }
  Tensor upload(const Tensor& host, DType dtype) override { return ggml::upload(m_, host, dtype); }
  Tensor download(const Tensor& x, DType dtype) override { return ggml::download(m_, x, dtype); }
  std::unique_ptr<Parked> park(std::span<const Tensor> tensors) override { return ggml::park(queue_, tensors); }

  std::unique_ptr<Packed> pack_matrix(const Tensor& host, DType dtype) override {
    return adopt_matrix(upload(host, dtype));
  }
  std::unique_ptr<Packed> adopt_matrix(const Tensor& matrix) override {
    return std::make_unique<PackedTensor>(matrix.shape(), matrix.dtype(), matrix);
  }
  std::unique_ptr<Packed> pack_patched(std::span<const PatchedRows> parts, DType dtype) override {
    return adopt_matrix(sum_patched(parts, dtype));
  }
  std::unique_ptr<Packed> pack_filter(const Tensor& host, DType dtype) override {
    const Tensor stored = upload(host, dtype).permute({0, 2, 3, 4, 1});
    const Tensor values = allocate(stored.shape(), dtype);
    copy(stored, values);
    return std::make_unique<PackedTensor>(host.shape(), dtype, values);
  }

  void copy(const Tensor& x, const Tensor& y) override { m_.copy_with_nans(x, y); }
  void dequantize(const EncodedPart& part, const Tensor& y) override {
    paths_.byte_decoding || is_gguf_type(part.dtype) ? ggml::dequantize(m_, part, y) : Backend::dequantize(part, y);
  }
  void add(const Tensor& a, const Tensor& b, const Tensor& y) override {
    for_each_slice({a, b, y}, 0, m_.limits().slice, [this](const Tensors& own) { m_.add(own[0], own[1], own[2]); });
  }
  void multiply(const Tensor& a, const Tensor& b, const Tensor& y) override {
    for_each_slice({a, b, y}, 0, m_.limits().slice,
                   [this](const Tensors& own) { m_.multiply(own[0], own[1], own[2]); });
  }
  void activate(const Tensor& x, Activation activation, const Tensor& y) override {
    for_each_slice({x, y}, 0, m_.limits().slice, [&](const Tensors& own) {
      m_.copy(activated(m_, m_.packed(own[0]), activation, y.dtype()), own[1]);
    });
  }
  void resample(const Tensor& x, const Resampling& options, const Tensor& y) override {
    ggml::resample(m_, x, options, y);
  }

  void linear(const Tensor& x, const Packed& matrix, const Epilogue& epilogue, const Tensor& y) override {
    ggml::linear(m_, x, matrix, epilogue, y);
  }
  void convolve(std::span<const Tensor> frames, const Packed& filter, const Convolution& options,
                const Tensor& y) override {
    ggml::convolve(m_, frames, dynamic_cast<const PackedTensor&>(filter).values, options, y);
  }

  void attention(const Tensor& q, const Tensor& k, const Tensor& v, const Softmax& softmax, const Tensor& y) override {
    if (!can_hold_a_head(m_.limits(), k)) return Backend::attention(q, k, v, softmax, y);
    if (takes_flash(q) && !softmax.bias) return flash_attention(m_, q, k, v, softmax.scale, paths_.flash_keys, y);
    plain_attention(m_, q, k, v, softmax, y);
  }
  SparseTally sparse_attention(const Tensor& q, const Tensor& k, const Tensor& v, const Softmax& softmax,
                               const Sparsity& sparsity, const Tensor& y) override {
    if (!suits_cube_attention(m_.limits(), k, softmax)) return Backend::sparse_attention(q, k, v, softmax, sparsity, y);
    return cube_attention(m_, q, k, v, softmax, sparsity.density,
                          takes_flash(q) ? std::optional(paths_.flash_keys) : std::nullopt, y);
  }
  void attention_received(const Tensor& q, int64_t group, const Tensor& k, float scale, const Tensor& y) override {
    if (!can_hold_a_head(m_.limits(), k, group)) return Backend::attention_received(q, group, k, scale, y);
    ggml::attention_received(m_, q, group, k, scale, y);
  }

  void normalize(const Tensor& x, const Norm& norm, Activation activation, const Tensor& y) override {
    ggml::normalize(m_, x, norm, activation, y);
  }
  void sum_squares(const Tensor& x, const Tensor& y) override { ggml::sum_squares(m_, x, y); }
  void norm_modulate(const Tensor& x, const Norm& norm, const Tensor& shift, const Tensor& scale,
                     std::span<const Segment> segments, const Tensor& y) override {
    ggml::norm_modulate(m_, x, norm, shift, scale, segments, y);
  }
  void scale_shift(const Tensor& x, const Tensor& scale, const Tensor& shift, const Tensor& y) override {
    ggml::scale_shift(m_, x, scale, shift, y);
  }
  void rms_rope(const Tensor& x, const RmsRope& options) override { ggml::rms_rope(m_, x, options); }
  void split_rope(const Tensor& x, const SplitRope& options) override { ggml::split_rope(m_, x, options); }

 private:
  bool takes_flash(const Tensor& q) const { return paths_.flash_attention && FlashHeads::suit(q); }

  std::string name_;
  ggml_backend_dev_t device_;
  Queue queue_;
  Math m_{queue_};
  std::unique_ptr<FirstUse> first_use_;
  FastPaths paths_;
};

}  // namespace

std::unique_ptr<DeviceBackend> create_backend(const Options& options) try {
  return std::make_unique<GgmlBackend>(options);
} catch (const InputError&) {
  throw;
} catch (const std::runtime_error& cause) {
  throw InputError(concat("the ", ggml_backend_dev_description(options.device), " can't be used: ", cause.what()));
}

extern "C" Backend* mutoscope_create_ggml_backend(const GgmlChoice& choice) {
  // A device that is named may be no GPU at all, so `auto` ignores the name.
  const std::string named = choice.is_asked_for ? environment_variable("MUTOSCOPE_GGML_DEVICE") : "";
  Options options{.name = choice.name, .threads = choice.threads, .cache_folder = cache_folder()};
  options.device = named.empty() ? find_gpu(choice.api, choice.gpu, choice.is_asked_for) : find_device(named);
  // Such a device is about a tenth as fast as a card.
  if (shares_host_memory(options.device)) options.limits.batch_flops /= 8;
  std::unique_ptr<Backend> backend = create_backend(options);
  if (!choice.is_asked_for && backend->shares_host_memory())
    backend->note(
        concat("running on the integrated ", backend->device(), ". If it is a small one, --backend cpu is faster"));
  return backend.release();
}

}  // namespace mutoscope::ggml
