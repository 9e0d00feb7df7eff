#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "backends/activation.h"
#include "backends/sparsity.h"
#include "core/encoded.h"

namespace mutoscope {

// A matrix or a filter, in whatever arrangement its back end multiplies fastest.
struct Packed {
  Packed(Shape shape, DType dtype) : shape(std::move(shape)), dtype(dtype) {}
  Packed(const Packed&) = delete;
  Packed& operator=(const Packed&) = delete;
  virtual ~Packed() = default;

  Shape shape;
  DType dtype;
};

// A weight that is held as one tensor.
struct PackedTensor final : Packed {
  PackedTensor(const Shape& shape, DType dtype, Tensor values) : Packed(shape, dtype), values(std::move(values)) {}

  Tensor values;
};

// A matrix in 8 bits. Its matmuls round their inputs, which are of `dtype`, to the same format.
struct EightBitMatrix final : Packed {
  EightBitMatrix(const Shape& shape, DType dtype, DType format, Tensor values, Tensor scales = {})
      : Packed(shape, dtype), format(format), values(std::move(values)), scales(std::move(scales)) {}

  // About what one takes.
  static int64_t bytes_for(const Shape& shape);

  DType format;  // i8 or f8_e4m3
  Tensor values;
  Tensor scales;  // f32 [out], unless the back end keeps them among the values

  // How the input meets integers that are a file's own.
  struct Stored {
    int64_t rotation;
    // A rank's share may start or end within a rotation. The input then lies after `skipped` zeros in `width` columns.
    int64_t skipped;
    int64_t width;
  };
  std::optional<Stored> stored;
};

// A matrix of GGUF's blocks, which are multiplied as they are. The parts are its rows, in order, and each `is_blocks`.
struct BlockMatrix final : Packed {
  BlockMatrix(std::vector<EncodedPart> parts, DType dtype);

  std::vector<EncodedPart> parts;
};

// Consecutive rows of a weight with LoRAs in it: base + up * down, rounded once. The factors are on the host.
struct PatchedRows {
  Tensor base;  // [rows, in], on the host or the device
  Tensor up;    // optional, f32 [rows, rank]
  Tensor down;  // f32 [rank, in]
};

// [all their rows, the codes in a row]
Shape shape_of(std::span<const EncodedPart> parts);

// A further matmul, such as a LoRA's second half, that is summed with a linear layer's own.
struct Term {
  Tensor x;              // [tokens, rank]
  const Packed* matrix;  // [out, rank]
};

// What follows a matmul p, in f32: y = residual + gate * activation(p + terms + bias). Each part is optional.
struct Epilogue {
  Tensor bias;  // [out]
  Activation activation = Activation::none;
  Tensor gate;      // [tokens, out], or anything that broadcasts to it
  Tensor residual;  // [tokens, out]; may be y itself
  std::vector<Term> terms;
};

struct Convolution {
  Tensor bias;          // f32 [out]
  Tensor residual;      // added to the result
  int64_t padding = 0;  // zeros on all four sides
};

// A filter along a signal, the same for every channel, whose first and last samples go on for ever:
// y[i * phases + p] = sum over j of taps[p, j] * x[i * step + first + j].
struct Resampling {
  Tensor taps;  // f32 [phases, count]
  int64_t first;
  int64_t step = 1;
};

struct Softmax {
  float scale;  // positive
  Tensor bias;  // f32, broadcast to [heads, queries, keys], and added after scaling
  // In an 8-bit run, the back end may then round both matmuls to int8, which moves the result by a few percent.
  bool may_round = false;
  std::optional<AttentionSite> site;  // Only `Ops::self_attention` sets it.
};

struct Norm {
  // `deviation` is a LayerNorm that adds eps to the standard deviation, not to the variance.
  enum class Kind : uint8_t { rms, layer, deviation };
  Kind kind;
  float eps;
  Tensor gain;  // optional, [width]
  Tensor bias;  // optional, [width]
};

// Tokens start..stop-1 use this row of the modulation tables.
struct Segment {
  int64_t start;
  int64_t stop;
  int64_t row;
};

// The row for a token, or -1. The segments are sorted and not empty.
int64_t row_of(std::span<const Segment> segments, int64_t token);

struct RmsRope {
  Tensor gain;  // [dim], or [heads * dim] when normalising across heads
  Tensor rope;  // optional, [1 or batch, tokens, 1, pairs, 2] of cos and sin
  float eps;
  bool interleaved = false;
  bool across_heads = false;
  // For x that holds only some of the heads: f32 [batch, tokens] summed over all of them, and their total width.
  Tensor sum_of_squares;
  int64_t full_width = 0;
};

struct AxisTable {
  Tensor cos;  // [positions, columns]
  Tensor sin;
  int axis;  // of the grid
};

struct SplitRope {
  std::vector<AxisTable> tables;
  Shape grid;  // row-major, of up to three axes
  int64_t pad = 0;
  int64_t head_start = 0;
  bool pad_every_third_head = false;  // as WanGP does
  int64_t first_token = 0;            // The rotated tensor starts at this token of the grid.

  int64_t position(int64_t token, int axis) const;
  // How many of a head's first pairs are left as they are.
  int64_t unrotated_pairs(int64_t head, int64_t pairs_per_head) const;
};

// Rows start..stop-1 of a grouped matmul are multiplied by matrix number `row` of a stack.
using Groups = std::span<const Segment>;

// What a library needs to work on a back end's GPU.
struct Gpu {
  std::optional<int> address;    // on its machine's bus, unless processes may share it
  void* stream = nullptr;        // CUDA's, in which all operations are ordered
  std::function<void()> select;  // This makes it the calling thread's GPU.
};

// Parked tensors have left a device for the host's pinned memory, from which they return with no work for the host.
class Parked {
 public:
  Parked() = default;
  Parked(const Parked&) = delete;
  Parked& operator=(const Parked&) = delete;
  virtual ~Parked() = default;

  // `prefetch` starts the copy that the next `fetch` gives, beside the operations that are queued from now on.
  virtual void prefetch() = 0;
  virtual std::vector<Tensor> fetch() = 0;
};

// Memory and arithmetic on one device. Models use it through Ops, which documents each operation and checks its
// arguments, so an implementation checks nothing. Results go to `y`. An operation that is not overridden runs on the
// host, with a note. An override may also hand this class the cases that it lacks, unless they have a weight that it
// has packed in a layout of its own.
class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  virtual std::string name() const = 0;
  virtual std::string device() const = 0;
  virtual DType fastest_type() const { return DType::f32; }
  // Whether it has matmuls of this 8-bit format.
  virtual bool multiplies(DType /*format*/) const { return false; }
  // Whether `linear` takes a BlockMatrix of this type, in 16 bits.
  virtual bool multiplies_blocks(DType /*type*/) const { return false; }
  // Whether its norms, fused kernels and `dequantize` give the reference's bits. If not, they agree within rounding.
  virtual bool keeps_roundings() const { return true; }
  // An fp8 file's weights are rounded again in either format. int8 loses less, so it serves wherever it is as fast.
  virtual DType format_for_fp8_files() const { return DType::i8; }
  // Whether attention with keys like these gains from 8 bits.
  virtual bool rounds_attention(const Tensor& /*q*/, const Tensor& /*k*/) const { return false; }
  // Whether it has sparse attention of its own, which is then faster than its dense attention.
  virtual bool skips_blocks() const { return false; }
  // Measures the most that matmuls of this type could reach, in FLOP/s. 0 if it can't.
  virtual double peak_flops(DType /*type*/) { return 0; }
  // A size at which a tensor is read from memory and not from a cache.
  virtual int64_t uncached_bytes() const { return int64_t{64} << 20; }
  // Reads and writes a contiguous tensor's bytes as cheaply as can be: the yardstick for the fused kernels.
  virtual void pass_over(const Tensor& x) { copy(x, x); }
  // For planning: the memory that is free, the type that a filter is really held in, and the most that operations take
  // for themselves: on rows this wide, in sparse attention, or on one frame.
  virtual int64_t available_bytes() const;
  virtual DType held_filter_type(DType type) const { return type; }
  virtual int64_t scratch_bytes(int64_t /*rows*/, int64_t /*width*/) const { return 0; }
  virtual int64_t sparse_scratch_bytes(const Tensor& /*q*/, const Tensor& /*k*/) const { return 0; }
  virtual int64_t convolution_scratch_bytes(const Tensor& frame, const Packed& filter) const;
  // False if tensors are placeholders and operations do nothing.
  virtual bool computes() const { return true; }
  // Lets a long operation end early by throwing Cancelled.
  virtual void watch(const std::stop_token& stop) { fallback_stop_ = stop; }

  // What the user should know, such as that a slower path runs. Each is given out once.
  void note(std::string text) { notes_.push_back(std::move(text)); }
  std::vector<std::string> take_notes() { return std::exchange(notes_, {}); }
  // The result counts the operations that have run on the host in this one's place.
  int64_t fallback_calls() const { return fallback_calls_; }
  // These are the fast paths that have turned out wrong or were refused. Each has had its note.
  virtual std::vector<std::string> faults() const { return {}; }

  // Operations may return before the device has done them. This adds one's time to `seconds`, by the next `finish`.
  virtual void time(const std::function<void()>& operation, double& seconds);
  // Waits for all operations.
  virtual void finish() {}

  virtual Place place() const { return Place::host; }
  // An integrated GPU is a device whose memory is taken from the host's.
  virtual bool shares_host_memory() const { return false; }
  virtual Gpu gpu() const { return {}; }
  virtual Tensor allocate(Shape shape, DType dtype) = 0;
  // Gives memory that no tensor uses back to the system.
  virtual void trim() {}
  // Each gives a new contiguous tensor. Bytes stay bytes.
  virtual Tensor upload(const Tensor& host, DType dtype);
  virtual Tensor download(const Tensor& x, DType dtype);
  // These two copy only if the device has memory of its own.
  Tensor to_device(const Tensor& x) { return place() == x.place() ? x : upload(x, x.dtype()); }
  Tensor to_host(const Tensor& x) { return place() == Place::host ? x : download(x, x.dtype()); }
  // The tensors are contiguous. The result is null if the host's memory can't be pinned.
  virtual std::unique_ptr<Parked> park(std::span<const Tensor> /*tensors*/) { return nullptr; }
  virtual std::unique_ptr<Packed> pack_matrix(const Tensor& host, DType dtype);
  // The same for a matrix that is on the device, contiguous and of its final type.
  virtual std::unique_ptr<Packed> adopt_matrix(const Tensor& matrix) { return pack_matrix(matrix, matrix.dtype()); }
  // The matrix has contiguous rows, and is on the host or the device. The back end `multiplies` the format.
  virtual std::unique_ptr<Packed> pack_eight_bit(const Tensor& matrix, DType format, DType dtype);
  // Stacks the rows of parts on the device, whose integers are not rounded again. Its shape has all of their columns.
  virtual std::unique_ptr<EightBitMatrix> pack_integers(std::span<const EncodedPart> parts, DType dtype);
  virtual std::unique_ptr<Packed> pack_filter(const Tensor& host, DType dtype);
  // Equal matrices [out, in], as one weight [matrices, out, in].
  virtual std::unique_ptr<Packed> pack_stack(std::span<const Tensor> hosts, DType dtype);
  // These two stack the parts' rows. By default the first packs what the second gives.
  virtual std::unique_ptr<Packed> pack_patched(std::span<const PatchedRows> parts, DType dtype);
  Tensor sum_patched(std::span<const PatchedRows> parts, DType dtype);

  virtual void copy(const Tensor& x, const Tensor& y) = 0;
  virtual void dequantize(const EncodedPart& part, const Tensor& y);
  virtual void add(const Tensor& a, const Tensor& b, const Tensor& y);
  virtual void multiply(const Tensor& a, const Tensor& b, const Tensor& y);
  virtual void resample(const Tensor& x, const Resampling& options, const Tensor& y);
  virtual void activate(const Tensor& x, Activation activation, const Tensor& y);
  virtual void linear(const Tensor& x, const Packed& matrix, const Epilogue& epilogue, const Tensor& y);
  // By default, a `linear` for each group.
  virtual void grouped_linear(const Tensor& x, const Packed& stack, Groups groups, const Epilogue& epilogue,
                              const Tensor& y);
  virtual void convolve(std::span<const Tensor> frames, const Packed& filter, const Convolution& options,
                        const Tensor& y);
  virtual void attention(const Tensor& q, const Tensor& k, const Tensor& v, const Softmax& softmax, const Tensor& y);
  // The softmax has a site and no bias.
  virtual SparseTally sparse_attention(const Tensor& q, const Tensor& k, const Tensor& v, const Softmax& softmax,
                                       const Sparsity& sparsity, const Tensor& y);
  virtual void attention_received(const Tensor& q, int64_t group, const Tensor& k, float scale, const Tensor& y);
  virtual void normalize(const Tensor& x, const Norm& norm, Activation activation, const Tensor& y);
  virtual void sum_squares(const Tensor& x, const Tensor& y);

  // The fused kernels, whose roundings docs/kernels.md fixes for a back end that `keeps_roundings`.
  virtual void norm_modulate(const Tensor& x, const Norm& norm, const Tensor& shift, const Tensor& scale,
                             std::span<const Segment> segments, const Tensor& y);
  virtual void scale_shift(const Tensor& x, const Tensor& scale, const Tensor& shift, const Tensor& y);
  virtual void rms_rope(const Tensor& x, const RmsRope& options);
  virtual void split_rope(const Tensor& x, const SplitRope& options);

 private:
  // Gives the back end that runs this one's missing operations. It notes each operation once.
  Backend& fallback_for(const std::string& operation);

  std::vector<std::string> notes_;
  std::unique_ptr<Backend> fallback_;
  std::stop_token fallback_stop_;
  int64_t fallback_calls_ = 0;
  std::vector<std::string> missing_operations_;
};

// What a module exports, under the name "mutoscope_create_backend". The caller owns the result. If the hardware is not
// there, it throws an InputError that gives the cause.
// `gpu` is an index into the visible GPUs, modulo their count.
using BackendFactory = Backend*(int threads, int gpu);

}  // namespace mutoscope
