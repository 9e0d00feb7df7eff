#pragma once

#include <array>
#include <compare>
#include <map>

#include "core/dtype.h"

namespace mutoscope {

// A Task describes an operation closely enough for another like it to be timed in its place.
struct Task {
  // Each comment gives the shape, which is [rows, width] where there is none.
  enum class Kind : uint8_t {
    matmul,       // [rows, in, out]
    attention,    // [queries, keys, heads, dim]
    convolution,  // [height, width, in, out, frames, the filter's rows, its columns]
    copy,         // Sums and products of elements count as copies.
    gather,       // This is a copy whose rows are not contiguous.
    normalize,    // Rotary embeddings count as norms.
    activate,
    resample,  // [rows, width, taps]
    dequantize,
    pack_matrix,
    pack_eight_bit,
    pack_integers,
    pack_filter,  // [out, in, frames, rows, columns]
    upload,
    // The other kinds count bytes.
    join,          // The host puts a weight's pieces together.
    fetch,         // A parked weight returns to the device.
    read_memory,   // A weight is read, and is in no cache.
    touch_memory,  // Memory is used for the first time.
    read_file,
    write_frames,  // The bytes are those of 8-bit RGB.
  };

  // These details choose among a back end's kernels, so tasks that differ in them don't stand for each other.
  struct Form {
    auto operator<=>(const Form&) const = default;

    DType type = DType::f32;    // The arithmetic or the result has this type.
    DType source = DType::f32;  // The input has this one.
    int64_t rotation = 0;       // This is set for a quantised file's codes.
    int64_t group = 0;          // This is set if groups of codes have scales.
    DType scale_type = DType::f32;
    bool has_bias = false;  // Only attention sets it.
  };

  // Axes that are left out have the size 1.
  static Task of(Kind kind, std::initializer_list<int64_t> sizes, const Form& form);
  static Task of_bytes(Kind kind) { return of(kind, {12288, 4096}, {}); }

  auto operator<=>(const Task&) const = default;
  // A task's work is counted in units, of which it has the product of its shape.
  double units() const;

  Kind kind;
  Form form;
  std::array<int64_t, 7> shape;
};

// A Workload has the units of work of each task.
class Workload {
 public:
  void add(const Task& task) { add(task, task.units()); }
  void add(const Task& task, double units) { units_[task] += units; }
  void add_bytes(Task::Kind kind, double bytes) { add(Task::of_bytes(kind), bytes); }
  void add(const Workload& other, double times = 1);
  // The attention that has the most work gets these FLOPs more.
  void add_attention(double flops);

  const std::map<Task, double>& units() const { return units_; }

 private:
  std::map<Task, double> units_;
};

}  // namespace mutoscope
