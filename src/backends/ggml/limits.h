#pragma once

#include <cstdint>

namespace mutoscope::ggml {

// These sizes suit every driver. Tests shrink them, so that small tensors are cut as large ones are.
struct Limits {
  // An operation works through its tensors in slices of this many elements, which it widens to f32.
  int64_t slice = int64_t{16} << 20;
  // One of ggml's operations may span this much of a buffer. Vulkan promises 128 MiB, and an offset takes a little.
  int64_t binding_bytes = int64_t{127} << 20;
  // A larger tensor lies in several buffers of this size.
  int64_t page_bytes = int64_t{128} << 20;
  // Drivers reset a GPU that one call keeps busy for seconds, so work goes to it in batches of about this many FLOPs.
  int64_t batch_flops = int64_t{1} << 39;

  // A region of scratch memory holds four slices and their rows' scales.
  int64_t scratch_region_bytes() const { return 17 * slice; }
  // Small tensors share regions of this size.
  int64_t small_region_bytes() const { return 2 * slice; }
  // Freed buffers are kept until this much more is held than was ever in use.
  int64_t spare_bytes() const { return 12 * slice; }
  // Beside its tensors, the plan gives an operation this much. It includes some room for ggml's own buffers.
  int64_t scratch_bytes() const { return 2 * scratch_region_bytes() + 2 * small_region_bytes() + spare_bytes(); }
};

}  // namespace mutoscope::ggml
