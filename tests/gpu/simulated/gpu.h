#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <string>
#include <string_view>

// A stand-in for the CUDA runtime, cuBLASLt and cuDNN, written from their documentation, which the back end links to
// unchanged. It is as unkind as the rules allow: work is done only when something waits for it, new memory holds NaN,
// and freed memory goes back to the allocator, where ASan watches it. These variables steer it:
//
//   SIMULATED_GPU_COUNT     how many the machine has
//   SIMULATED_GPU_SM        its compute capability, 90 by default
//   SIMULATED_GPU_BYTES     its memory
//   SIMULATED_GPU_FREE      what it claims is free, if not the truth
//   SIMULATED_GPU_REFUSES   any of "driver", "generation", "cudnn", "heuristic", "epilogues", "products", "launches",
//                           "pinning" and "network", or one of our attentions, such as "hopper-int8"
//   SIMULATED_GPU_WRONG     the name of a path whose results are too large
//   SIMULATED_GPU_LOG       a file that gets a word for each call of note
namespace simulated {

void enqueue(cudaStream_t stream, std::function<void()> work);
bool carries_uploads(cudaStream_t stream);
int capability();
bool refuses(std::string_view what);
// From now on every wait fails, as it does after a kernel has crashed.
cudaError_t crash();
// A path multiplies its results by this, which is 1 unless it is to be wrong.
float error_in(std::string_view path);
void log(std::string_view word);
// What the hardware would answer with a fault or a wrong result ends the process.
void require(bool holds, std::string_view rule);
bool is_device_memory(const void* address);

}  // namespace simulated
