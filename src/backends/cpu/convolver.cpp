#include "backends/cpu/convolver.h"

namespace mutoscope::cpu {

using dnnl::memory;

// One [out, in, rows, columns] slice of a filter.
struct Convolver::Tap {
  Tensor storage;
  memory::desc layout;
};

struct Convolver::Filter final : Packed {
  using Packed::Packed;

  memory::dims tap_shape() const { return {shape[0], shape[1], shape[3], shape[4]}; }

  DType arithmetic = DType::f32;
  // The best layout depends on the frame's size, so a tap is rearranged when it is first used.
  mutable std::vector<Tap> taps;
};

std::unique_ptr<Packed> Convolver::pack(const Tensor& host, DType dtype, DType arithmetic) const {
  auto filter = std::make_unique<Filter>(host.shape(), dtype);
  filter->arithmetic = arithmetic;
  const Tensor values = workers_.copy_of(host.reshape({host.size(0), host.count() / host.size(0)}), dtype);
  const int64_t area = host.size(3) * host.size(4);
  for (int64_t tap = 0; tap < host.size(2); ++tap) {
    const Tensor slice = values.reshape({host.size(0) * host.size(1), host.size(2), area}).select(1, tap);
    filter->taps.push_back({workers_.copy_of(slice, arithmetic),
                            {filter->tap_shape(), onednn_type(arithmetic), memory::format_tag::oihw}});
  }
  return filter;
}

void Convolver::convolve(std::span<const Tensor> frames, const Packed& packed, const Convolution& options,
                         const Tensor& y) {
  const ThreadLimit threads(workers_.count());
  const auto& filter = dynamic_cast<const Filter&>(packed);
  if (options.residual) workers_.copy(options.residual, y);
  for (size_t i = 0; i < frames.size(); ++i) {
    const Tensor frame = filter.dtype == filter.arithmetic ? frames[i] : workers_.copy_of(frames[i], filter.arithmetic);
    const bool biased = i == 0 && options.bias;
    const Kernel& kernel = kernel_for(frame, filter, options.padding, biased, i > 0 || options.residual, y);
    Tap& tap = filter.taps[filter.taps.size() - frames.size() + i];
    if (tap.layout != kernel.plan.weights_desc()) rearrange(tap, kernel.plan.weights_desc());

    const memory::desc scratch_layout = kernel.plan.scratchpad_desc();
    const Tensor scratch = workers_.allocate({static_cast<int64_t>(scratch_layout.get_size())}, DType::u8);
    std::unordered_map<int, memory> arguments{{DNNL_ARG_SRC, {kernel.plan.src_desc(), engine_, frame.data()}},
                                              {DNNL_ARG_WEIGHTS, {tap.layout, engine_, tap.storage.data()}},
                                              {DNNL_ARG_DST, {kernel.plan.dst_desc(), engine_, y.data()}},
                                              {DNNL_ARG_SCRATCHPAD, {scratch_layout, engine_, scratch.data()}}};
    if (biased) arguments.emplace(DNNL_ARG_BIAS, memory(kernel.plan.bias_desc(), engine_, options.bias.data()));
    kernel.primitive.execute(stream_, arguments);
    stream_.wait();
  }
}

const Convolver::Kernel& Convolver::kernel_for(const Tensor& frame, const Filter& filter, int64_t padding, bool biased,
                                               bool accumulate, const Tensor& y) {
  Kernel& kernel = kernels_[{frame.size(0), frame.size(1), frame.size(2), y.size(2), filter.shape[3], filter.shape[4],
                             padding, static_cast<int64_t>(filter.arithmetic), biased ? 1 : 0, accumulate ? 1 : 0}];
  if (kernel.primitive) return kernel;
  const auto image = [](const Tensor& x) {
    return memory::desc({1, x.size(2), x.size(0), x.size(1)}, onednn_type(x.dtype()), memory::format_tag::nhwc);
  };
  kernel.plan = {engine_,
                 dnnl::prop_kind::forward_inference,
                 dnnl::algorithm::convolution_direct,
                 image(frame),
                 {filter.tap_shape(), onednn_type(filter.arithmetic), memory::format_tag::any},
                 biased ? memory::desc({y.size(2)}, memory::data_type::f32, memory::format_tag::a) : memory::desc(),
                 image(y),
                 {1, 1},
                 {padding, padding},
                 {padding, padding},
                 onednn_attributes(accumulate)};
  kernel.primitive = dnnl::convolution_forward(kernel.plan);
  return kernel;
}

void Convolver::rearrange(Tap& tap, const memory::desc& layout) {
  Tap rearranged{workers_.allocate({static_cast<int64_t>(layout.get_size())}, DType::u8), layout};
  memory from(tap.layout, engine_, tap.storage.data());
  memory to(layout, engine_, rearranged.storage.data());
  dnnl::reorder(from, to).execute(stream_, from, to);
  stream_.wait();
  tap = std::move(rearranged);
}

}  // namespace mutoscope::cpu
