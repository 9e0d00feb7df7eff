#include "backends/timing/typical.h"

#include <algorithm>

namespace mutoscope {
namespace {

struct Typical {
  double on_host;  // The rates of matmuls and attention are those of bf16.
  double on_device;
  std::array<int64_t, 7> trial_shape = {1};
};

Typical typical_of(Task::Kind kind) {
  using enum Task::Kind;
  switch (kind) {
    case matmul: return {200e9, 150e12, {768, 4096, 1536}};
    case attention: return {90e9, 70e12, {2048, 2048, 2}};
    case convolution: return {250e9, 100e12, {64, 64, 256, 256}};
    case copy: return {5e9, 200e9};
    case gather: return {1e9, 100e9};
    case normalize:
    case activate:
    case dequantize: return {3e9, 200e9};
    case resample: return {20e9, 1000e9};
    case pack_matrix: return {4e9, 4e9, {1, 4}};
    case pack_eight_bit:
    case pack_integers: return {2e9, 100e9};
    case pack_filter: return {1e9, 4e9, {1, 1}};
    case upload: return {5e9, 5e9};
    case join: return {3e9, 3e9};
    case fetch: return {20e9, 20e9};
    case read_memory: return {30e9, 1000e9};
    case touch_memory: return {10e9, 100e9};
    case read_file: return {10e9, 10e9};
    case write_frames: break;
  }
  return {100e6, 200e6};
}

}  // namespace

double typical_rate(const Task& task, const Backend& backend) {
  constexpr double kScalarRate = 0.5e9;
  const Typical typical = typical_of(task.kind);
  const double rate = backend.place() == Place::host ? typical.on_host : typical.on_device;
  if (backend.name() == "reference") return std::min(rate, kScalarRate);
  const bool multiplies = task.kind == Task::Kind::matmul || task.kind == Task::Kind::attention;
  return multiplies ? rate * 2 / static_cast<double>(size_of(task.form.type)) : rate;
}

std::array<int64_t, 7> usual_trial_shape(Task::Kind kind) { return typical_of(kind).trial_shape; }

}  // namespace mutoscope
