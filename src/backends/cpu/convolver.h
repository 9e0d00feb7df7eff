#pragma once

#include <array>
#include <map>

#include "backends/backend.h"
#include "backends/cpu/onednn.h"
#include "backends/cpu/workers.h"

namespace mutoscope::cpu {

// Convolutions through oneDNN: a 2-D one for each tap in time, summed in place, so that frames are never joined.
class Convolver {
 public:
  explicit Convolver(const Workers& workers) : workers_(workers) {}

  // Values are rounded to `dtype` and multiplied in `arithmetic`.
  std::unique_ptr<Packed> pack(const Tensor& host, DType dtype, DType arithmetic) const;
  void convolve(std::span<const Tensor> frames, const Packed& packed, const Convolution& options, const Tensor& y);

 private:
  struct Tap;
  struct Filter;
  struct Kernel {
    dnnl::convolution_forward::primitive_desc plan;
    dnnl::convolution_forward primitive;
  };

  const Kernel& kernel_for(const Tensor& frame, const Filter& filter, int64_t padding, bool biased, bool accumulate,
                           const Tensor& y);
  void rearrange(Tap& tap, const dnnl::memory::desc& layout);

  const Workers& workers_;
  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  std::map<std::array<int64_t, 10>, Kernel> kernels_;
};

}  // namespace mutoscope::cpu
