#pragma once

#include <bitset>
#include <string>
#include <vector>

#include "backends/backend.h"

namespace mutoscope::cuda {

// Each fast path has a plainer one to take its place, which uses only those that come before it here.
enum class Path : uint8_t {
  specialised_kernels,
  f32_matmul,
  matmul,  // This is in 16 bits.
  int8_matmul,
  fp8_matmul,
  epilogue,
  f32_epilogue,
  fp8_epilogue,
  convolution,
  cudnn_attention,
  tiled_attention,
  int8_attention,
  hopper_tiled_attention,
  hopper_int8_attention,
};
constexpr size_t kPathCount = static_cast<size_t>(Path::hopper_int8_attention) + 1;

using PathSet = std::bitset<kPathCount>;

// Paths says which fast paths a back end may take, and tells the user of those that fail.
class Paths {
 public:
  explicit Paths(Backend& backend) : backend_(backend) {}

  bool has(Path path) const { return allowed.test(static_cast<size_t>(path)); }
  const std::vector<std::string>& faults() const { return faults_; }
  int64_t refusals() const { return refusals_; }
  void report(const std::string& fault);
  // A library has refused what it was expected to take. Each kind of work is reported once.
  void report_refusal(std::string_view library, const std::string& work, const Tensor& operand,
                      std::string_view reason);

  PathSet allowed;

 private:
  Backend& backend_;
  std::vector<std::string> faults_;
  std::vector<std::string> refused_work_;
  int64_t refusals_ = 0;
};

}  // namespace mutoscope::cuda
