#include "backends/ops.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <utility>

#include "backends/eight_bit.h"
#include "core/stop.h"
#include "core/text.h"
#include "mutoscope/error.h"

namespace mutoscope {
namespace {

// Checks one operation's arguments, with errors that name it and the sizes.
class Arguments {
 public:
  explicit Arguments(const char* operation) : operation_(operation) {}

  void require(bool holds, std::string_view rule) const {
    if (!holds) throw std::invalid_argument(concat(operation_, ": ", rule));
  }

  // A size of -1 is free.
  void shape(const char* name, const Tensor& tensor, const Shape& wanted) const {
    const auto fits = [](int64_t size, int64_t wanted_size) { return wanted_size < 0 || size == wanted_size; };
    if (!tensor) require(false, concat(name, " is missing"));
    if (!std::ranges::equal(tensor.shape(), wanted, fits)) {
      require(false, concat(name, " is ", to_string(tensor.shape()), ", but must be ", to_string(wanted)));
    }
    if (!is_compute_type(tensor.dtype())) require(false, concat(name, " is ", name_of(tensor.dtype())));
  }

  void rows(const char* name, const Tensor& tensor, const Shape& wanted) const {
    shape(name, tensor, wanted);
    if (tensor.size(-1) > 1 && tensor.stride(-1) != 1 && tensor.count() > 0) {
      require(false, concat(name, " must have contiguous channels"));
    }
  }

  void optional_rows(const char* name, const Tensor& tensor, const Shape& wanted) const {
    if (tensor) rows(name, tensor, wanted);
  }

  void type(const char* name, const Tensor& tensor, DType wanted) const {
    if (tensor && tensor.dtype() != wanted) {
      require(false, concat(name, " is ", name_of(tensor.dtype()), ", but must be ", name_of(wanted)));
    }
  }

  void norm(const Norm& norm, int64_t width) const {
    optional_rows("gain", norm.gain, {width});
    optional_rows("bias", norm.bias, {width});
  }

  void part(const EncodedPart& part, int64_t columns) const {
    require((is_quantized(part.dtype) || part.dtype == DType::i8) && part.codes.dtype() == DType::u8,
            "the part must be quantised");
    const int64_t codes = part.codes_in_a_row();
    require(part.skipped >= 0 && part.skipped + columns <= codes, "the codes must cover the columns");
    require(codes % part.group == 0 && codes % part.rotation == 0, "the codes must be whole groups and rotations");
    optional_rows("levels", part.levels, {part.top_bits ? 64 : 16});
    optional_rows("row_factors", part.row_factors, {part.rows()});
    optional_rows("column_factors", part.column_factors, {columns});
  }

 private:
  const char* operation_;
};

double product(std::initializer_list<int64_t> factors) {
  double result = 1;
  for (const int64_t factor : factors) result *= static_cast<double>(factor);
  return result;
}

}  // namespace

std::string Ops::type_name() const {
  return std::string(eight_bit_ ? eight_bit::name_of(*eight_bit_) : name_of(type_));
}

DType Ops::type_of(std::string_view operation) const {
  if (!operation.ends_with("_8bit")) return type_;
  return operation.starts_with("linear") ? eight_bit_.value_or(type_) : DType::i8;
}

void Ops::watch(const std::stop_token& stop) {
  stop_ = stop;
  backend_->watch(stop);
}

void Ops::check_for_stop() const { throw_if_stopped(stop_); }

std::map<std::string, Ops::Tally> Ops::take_tallies() {
  backend_->finish();
  return std::exchange(tallies_, {});
}

void Ops::run(const char* name, const Tensor& result, double flops, const std::function<void()>& operation) {
  check_for_stop();
  Tally& tally = tallies_[name];
  const int64_t fallback_calls = backend_->fallback_calls();
  if (result.count() > 0) backend_->time(operation, tally.seconds);
  tally.fallback_calls += backend_->fallback_calls() > fallback_calls ? 1 : 0;
  tally.calls += 1;
  tally.flops += flops;
}

void Ops::exchange(double bytes_sent, const std::function<void()>& operation) {
  run("exchange", Tensor::placeholder({1}), 0, operation);
  tallies_["exchange"].traffic += bytes_sent;
}

Tensor Ops::table(Shape shape, const std::function<void(std::span<float>)>& fill) const {
  if (!backend_->computes()) return empty(std::move(shape), DType::f32);
  const Tensor host = Tensor::empty(std::move(shape));
  fill(host.floats());
  return upload(host);
}

Tensor Ops::constant(Shape shape, float value) const {
  return table(std::move(shape), [value](std::span<float> values) { std::ranges::fill(values, value); });
}

Tensor Ops::download(const Tensor& x) const {
  if (!backend_->computes()) return Tensor::placeholder(x.shape());
  Tensor values = backend_->download(x, DType::f32);
  check_for_stop();  // which may have cut an exchange short
  return values;
}

void Ops::copy(const Tensor& x, const Tensor& y) {
  Arguments("copy").shape("x", x, y.shape());
  run("copy", y, 0, [&] { backend_->copy(x, y); });
}

void Ops::clear(const Tensor& y) {
  if (!zero_) zero_ = constant({1}, 0);
  copy(zero_.broadcast(y.shape()), y);
}

Tensor Ops::between_zeros(const Tensor& x, int64_t skipped, int64_t width) {
  Tensor wide = empty({x.size(0), width}, x.dtype());
  clear(wide.slice(1, 0, skipped));
  copy(x, wide.slice(1, skipped, skipped + x.size(1)));
  clear(wide.slice(1, skipped + x.size(1), width));
  return wide;
}

Tensor Ops::contiguous(const Tensor& x, DType dtype) {
  Tensor y = empty(x.shape(), dtype);
  copy(x, y);
  return y;
}

void Ops::dequantize(const EncodedPart& part, const Tensor& y) {
  const Arguments check("dequantize");
  check.rows("y", y, {part.rows(), -1});
  check.part(part, y.size(1));
  run("dequantize", y, 0, [&] { backend_->dequantize(part, y); });
}

std::unique_ptr<Packed> Ops::pack_integers(std::span<const EncodedPart> parts, int64_t columns, DType dtype) {
  const Arguments check("pack_integers");
  const EightBitMatrix::Stored stored{parts[0].rotation, parts[0].skipped, parts[0].codes_in_a_row()};
  for (const EncodedPart& part : parts) {
    check.part(part, columns);
    check.require(part.is_integer() && part.row_factors && !part.column_factors,
                  "a part must be int8 with row factors");
    check.require(
        part.rotation == stored.rotation && part.skipped == stored.skipped && part.codes_in_a_row() == stored.width,
        "the parts must be rotated alike");
  }
  std::unique_ptr<EightBitMatrix> matrix = backend_->pack_integers(parts, dtype);
  matrix->shape[1] = columns;
  matrix->stored = stored;
  return matrix;
}

void Ops::add(const Tensor& a, const Tensor& b, const Tensor& y) {
  Arguments("add").shape("y", y, a.shape());
  const Tensor addend = b.broadcast(a.shape());
  run("add", y, 0, [&] { backend_->add(a, addend, y); });
}

Tensor Ops::add(const Tensor& a, const Tensor& b) {
  Tensor y = empty(a.shape(), a.dtype());
  add(a, b, y);
  return y;
}

void Ops::multiply(const Tensor& a, const Tensor& b, const Tensor& y) {
  Arguments("multiply").shape("y", y, a.shape());
  const Tensor factor = b.broadcast(a.shape());
  run("multiply", y, 0, [&] { backend_->multiply(a, factor, y); });
}

Tensor Ops::multiply(const Tensor& a, const Tensor& b) {
  Tensor y = empty(a.shape(), a.dtype());
  multiply(a, b, y);
  return y;
}

Tensor Ops::resample(const Tensor& x, const Resampling& options) {
  const Arguments check("resample");
  check.rows("x", x, {-1, -1});
  check.rows("taps", options.taps, {-1, -1});
  check.type("taps", options.taps, DType::f32);
  check.require(options.step > 0 && x.size(0) % options.step == 0, "the step must divide the samples");
  Tensor y = empty({x.size(0) / options.step * options.taps.size(0), x.size(1)}, x.dtype());
  run("resample", y, 0, [&] { backend_->resample(x, options, y); });
  return y;
}

Tensor Ops::activate(const Tensor& x, Activation activation) {
  Arguments("activate").rows("x", x, x.shape());
  Tensor y = empty(x.shape(), x.dtype());
  run("activate", y, 0, [&] { backend_->activate(x, activation, y); });
  return y;
}

void Ops::linear(const Tensor& x, const Packed& matrix, Epilogue epilogue, const Tensor& y) {
  const Arguments check("linear");
  check.require(matrix.shape.size() == 2, "the weight is not a matrix");
  const int64_t out = matrix.shape[0];
  const int64_t in = matrix.shape[1];
  check.rows("x", x, {-1, in});
  check.type("x", x, matrix.dtype);
  check.rows("y", y, {x.size(0), out});
  if (epilogue.gate) epilogue.gate = epilogue.gate.broadcast(y.shape());
  check.optional_rows("bias", epilogue.bias, {out});
  check.optional_rows("gate", epilogue.gate, y.shape());
  check.optional_rows("residual", epilogue.residual, y.shape());
  int64_t depth = in;
  for (const Term& term : epilogue.terms) {
    check.rows("a term's x", term.x, {x.size(0), -1});
    check.type("a term's x", term.x, matrix.dtype);
    check.require(term.matrix->shape == Shape{out, term.x.size(1)} && term.matrix->dtype == matrix.dtype,
                  "a term's matrix must be [out, rank], in the type of the first");
    depth += term.x.size(1);
  }
  const auto* rounded = dynamic_cast<const EightBitMatrix*>(&matrix);
  check.require(rounded == nullptr || in <= eight_bit::kMostDepth, "the rows are too long for 8 bits");
  const auto stored = rounded != nullptr ? rounded->stored : std::nullopt;
  const Tensor input = stored && stored->width > in ? between_zeros(x, stored->skipped, stored->width) : x;
  run(rounded != nullptr ? "linear_8bit" : "linear", y, product({2, x.size(0), depth, out}),
      [&] { backend_->linear(input, matrix, epilogue, y); });
}

void Ops::grouped_linear(const Tensor& x, const Packed& stack, Groups groups, const Epilogue& epilogue,
                         const Tensor& y) {
  const Arguments check("grouped_linear");
  check.require(stack.shape.size() == 3, "the weight is not a stack");
  check.rows("x", x, {-1, stack.shape[2]});
  check.type("x", x, stack.dtype);
  check.rows("y", y, {x.size(0), stack.shape[1]});
  check.optional_rows("gate", epilogue.gate, y.shape());
  check.require(!epilogue.bias && !epilogue.residual && epilogue.terms.empty(), "takes only an activation and a gate");
  int64_t covered = 0;
  for (const auto& [start, stop, matrix] : groups) {
    check.require(std::exchange(covered, stop) == start && start < stop, "groups must follow each other");
    check.require(0 <= matrix && matrix < stack.shape[0], "a group's matrix is not in the stack");
  }
  check.require(covered == x.size(0), "groups must cover the tokens");
  run("grouped_linear", y, product({2, x.size(1), y.count()}),
      [&] { backend_->grouped_linear(x, stack, groups, epilogue, y); });
}

Tensor Ops::convolve(std::span<const Tensor> frames, const Packed& filter, const Convolution& options) {
  const Arguments check("convolve");
  check.require(filter.shape.size() == 5, "the weight is not a filter");
  check.require(!frames.empty() && std::ssize(frames) <= filter.shape[2], "needs from one frame to as many as taps");
  check.shape("a frame", frames[0], {-1, -1, filter.shape[1]});
  for (const Tensor& frame : frames) {
    check.shape("a frame", frame, frames[0].shape());
    check.type("a frame", frame, filter.dtype);
    check.require(frame.is_contiguous(), "frames must be contiguous");
  }
  const int64_t height = frames[0].size(0) + 2 * options.padding - filter.shape[3] + 1;
  const int64_t width = frames[0].size(1) + 2 * options.padding - filter.shape[4] + 1;
  check.require(height > 0 && width > 0 && frames[0].count() > 0, "the frame is smaller than the filter");
  Tensor y = empty({height, width, filter.shape[0]}, DType::f32);
  check.optional_rows("bias", options.bias, {filter.shape[0]});
  check.type("bias", options.bias, DType::f32);
  check.optional_rows("residual", options.residual, y.shape());
  const double flops = product({2, y.count(), std::ssize(frames), filter.shape[1], filter.shape[3], filter.shape[4]});
  run("convolve", y, flops, [&] { backend_->convolve(frames, filter, options, y); });
  return y;
}

Softmax Ops::checked(const Tensor& q, const Tensor& k, const Tensor& v, Softmax softmax) const {
  const Arguments check("attention");
  check.rows("q", q, {-1, -1, -1});
  check.rows("k", k, {-1, q.size(1), q.size(2)});
  check.rows("v", v, k.shape());
  check.type("k", k, q.dtype());
  check.type("v", v, q.dtype());
  check.require(k.size(0) > 0, "there are no keys");
  check.require(softmax.scale > 0, "the scale must be positive");
  if (softmax.bias) softmax.bias = softmax.bias.broadcast({q.size(1), q.size(0), k.size(0)});
  check.optional_rows("bias", softmax.bias, {-1, -1, -1});
  check.type("bias", softmax.bias, DType::f32);
  softmax.may_round = softmax.may_round && !softmax.bias && eight_bit_ && backend_->rounds_attention(q, k);
  return softmax;
}

Tensor Ops::attention(const Tensor& q, const Tensor& k, const Tensor& v, Softmax softmax) {
  softmax = checked(q, k, v, std::move(softmax));
  Tensor y = empty(q.shape(), q.dtype());
  run(softmax.may_round ? "attention_8bit" : "attention", y, product({4, q.count(), k.size(0)}),
      [&] { backend_->attention(q, k, v, softmax, y); });
  return y;
}

// A short sequence has too little to skip, and measuring an error pays only on a longer one still.
bool Ops::runs_sparsely(const AttentionSite& site, int64_t keys) {
  constexpr int64_t kLeastTokens = 1024;
  constexpr int64_t kLeastPairsToMeasure = int64_t{1} << 25;
  if (site.coarse_gate) return true;
  const int64_t tokens = element_count(site.grid);
  if (sparsity_.is_dense() || tokens < kLeastTokens || !backend_->skips_blocks()) return false;
  return !sparsity_.error || tokens * keys >= kLeastPairsToMeasure;
}

Tensor Ops::self_attention(const Tensor& q, const Tensor& k, const Tensor& v, Shape grid, int64_t layer,
                           std::vector<Conditioning> conditioning, Tensor coarse_gate) {
  const auto scale = static_cast<float>(1 / std::sqrt(static_cast<double>(q.size(-1))));
  const AttentionSite site{std::move(grid), layer, step_, std::move(conditioning), std::move(coarse_gate)};
  Softmax softmax{.scale = scale, .may_round = true, .site = site};
  const bool is_video = site.grid.size() == 3;
  if (!is_video || !runs_sparsely(site, k.size(0))) {
    if (is_video) sparse_tally_ += SparseTally::of_heads(q.size(1));
    return attention(q, k, v, softmax);
  }

  const Arguments check("self_attention");
  softmax = checked(q, k, v, softmax);
  int64_t tokens = element_count(site.grid);
  for (const Conditioning& run : site.conditioning) tokens += run.tokens;
  check.require(q.size(0) % tokens == 0 && k.size(0) >= tokens, "the queries and keys must cover the tokens");
  check.optional_rows("coarse_gate", site.coarse_gate, q.shape());
  check.require((site.conditioning.empty() && !site.coarse_gate) || (q.size(0) == tokens && k.size(0) == tokens),
                "conditioning and a coarse gate need one query and one key for each token");
  check.require(!site.coarse_gate || (!sparsity_.error && !sparsity_.regroups), "a coarse gate needs fixed blocks");
  Tensor y = empty(q.shape(), q.dtype());
  const char* name = softmax.may_round ? "sparse_8bit" : "sparse";
  SparseTally reached;
  run(name, y, 0, [&] { reached = backend_->sparse_attention(q, k, v, softmax, sparsity_, y); });
  tallies_[name].flops += reached.densities * product({4, q.size(0), q.size(2), k.size(0)});
  sparse_tally_ += reached;
  return y;
}

Tensor Ops::attention_received(const Tensor& q, int64_t group, const Tensor& k, float scale) {
  const Arguments check("attention_received");
  check.rows("q", q, {-1, -1, -1});
  check.rows("k", k, {-1, q.size(1), q.size(2)});
  check.type("k", k, q.dtype());
  check.require(group > 0 && q.size(0) > 0 && q.size(0) % group == 0, "the queries must be whole groups");
  check.require(scale > 0, "the scale must be positive");
  Tensor y = empty({k.size(1), k.size(0)}, DType::f32);
  run("attention_received", y, product({2, q.count(), k.size(0)}),
      [&] { backend_->attention_received(q, group, k, scale, y); });
  return y;
}

Tensor Ops::normalize(const Tensor& x, const Norm& norm, DType dtype, Activation activation) {
  const Arguments check("normalize");
  check.rows("x", x, x.shape());
  check.norm(norm, x.size(-1));
  Tensor y = empty(x.shape(), dtype);
  run("normalize", y, 0, [&] { backend_->normalize(x, norm, activation, y); });
  return y;
}

Tensor Ops::sum_squares(const Tensor& x) {
  Arguments("sum_squares").rows("x", x, {-1, -1, -1});
  Tensor y = empty({x.size(0), x.size(1)}, DType::f32);
  run("sum_squares", y, 0, [&] { backend_->sum_squares(x, y); });
  return y;
}

Tensor Ops::norm_modulate(const Tensor& x, const Norm& norm, const Tensor& shift, const Tensor& scale,
                          std::vector<Segment> segments, DType dtype) {
  const Arguments check("norm_modulate");
  check.rows("x", x, {-1, -1});
  check.norm(norm, x.size(1));
  check.rows("shift", shift, {-1, x.size(1)});
  check.rows("scale", scale, shift.shape());
  std::erase_if(segments, [](const Segment& segment) { return segment.start == segment.stop; });
  std::ranges::sort(segments, {}, &Segment::start);
  int64_t covered = 0;
  for (const Segment& segment : segments) {
    check.require(covered <= segment.start && segment.start < segment.stop && segment.stop <= x.size(0),
                  "segments must lie among the tokens and must not overlap");
    check.require(0 <= segment.row && segment.row < shift.size(0), "a segment's row is not in the tables");
    covered = segment.stop;
  }
  Tensor y = empty(x.shape(), dtype);
  run("norm_modulate", y, 0, [&] { backend_->norm_modulate(x, norm, shift, scale, segments, y); });
  return y;
}

Tensor Ops::scale_shift(const Tensor& x, const Tensor& scale, const Tensor& shift, bool in_place) {
  const Arguments check("scale_shift");
  check.rows("x", x, {-1, -1, -1});
  check.rows("scale", scale, {x.size(0), -1, x.size(2)});
  check.rows("shift", shift, scale.shape());
  check.require(x.size(1) == 0 || (scale.size(1) > 0 && x.size(1) % scale.size(1) == 0),
                "the tables' rows must divide the tokens");
  Tensor y = in_place ? x : empty(x.shape(), x.dtype());
  run("scale_shift", y, 0, [&] { backend_->scale_shift(x, scale, shift, y); });
  return y;
}

void Ops::rms_rope(const Tensor& x, RmsRope options) {
  const Arguments check("rms_rope");
  check.rows("x", x, {-1, -1, -1, -1});
  check.rows("gain", options.gain, {options.across_heads ? x.size(2) * x.size(3) : x.size(3)});
  if (options.rope) {
    check.rows("rope", options.rope, {-1, x.size(1), 1, -1, 2});
    const int64_t pairs = options.rope.size(3);
    check.require(2 * pairs <= x.size(3), "rope has more pairs than a head");
    check.require(pairs < 2 || options.rope.stride(3) == 2, "a token's pairs must be contiguous");
    options.rope = options.rope.broadcast({x.size(0), x.size(1), 1, pairs, 2});
  }
  if (options.sum_of_squares) {
    check.rows("sum_of_squares", options.sum_of_squares, {x.size(0), x.size(1)});
    check.type("sum_of_squares", options.sum_of_squares, DType::f32);
    check.require(options.across_heads && options.full_width >= options.gain.count(),
                  "a given sum of squares needs across_heads and the full width");
  }
  run("rms_rope", x, 0, [&] { backend_->rms_rope(x, options); });
}

void Ops::split_rope(const Tensor& x, const SplitRope& options) {
  const Arguments check("split_rope");
  check.rows("x", x, {-1, -1, -1, -1});
  check.require(options.first_token >= 0 && options.first_token + x.size(1) <= element_count(options.grid),
                "the tokens must lie in the grid");
  check.require(x.size(3) % 2 == 0, "a head must have an even number of channels");
  check.require(options.pad >= 0 && options.head_start >= 0, "pad and head_start can't be negative");
  const int64_t axes = std::ssize(options.tables);
  check.require(1 <= axes && axes <= 3 && options.grid.size() <= 3, "needs one to three tables and axes");
  const int64_t rotated = (options.head_start + x.size(2)) * (x.size(3) / 2) - options.pad;
  for (int64_t index = 0; const AxisTable& table : options.tables) {
    check.require(0 <= table.axis && table.axis < std::ssize(options.grid), "a table's axis is not in the grid");
    check.rows("cos", table.cos, {options.grid[table.axis], -1});
    check.rows("sin", table.sin, table.cos.shape());
    check.type("cos", table.cos, options.tables[0].cos.dtype());
    check.type("sin", table.sin, table.cos.dtype());
    check.require(table.cos.dtype() == DType::f32 || table.cos.dtype() == x.dtype(), "tables must be f32 or as x is");
    check.require(table.cos.size(1) >= ceil_div(rotated - index++, axes), "a table has too few columns");
  }
  run("split_rope", x, 0, [&] { backend_->split_rope(x, options); });
}

}  // namespace mutoscope
