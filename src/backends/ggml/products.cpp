#include "backends/ggml/products.h"

#include <algorithm>

#include "backends/ggml/activations.h"
#include "backends/ggml/operand.h"

namespace mutoscope::ggml {
namespace {

// A device has a limit on the tiles of one matmul.
constexpr int64_t kMostRows = int64_t{1} << 19;

// A Panel is some rows of a weight, which are made ready once for all the tokens.
class Panel {
 public:
  // One token needs no tiles, so every device multiplies it in f32, and the weight is read only once.
  Panel(const Math& m, const Tensor& rows, int64_t tokens) : m_(m) {
    if (tokens == 1) {
      stored_ = rows;
    } else {
      operand_ = operand_of(m, rows, rows.dtype());
    }
  }

  Panel(const Math& m, const Tensor& bytes, DType blocks) : m_(m), stored_(m.packed_blocks(bytes)), blocks_(blocks) {}

  // x [tokens, in] gives f32 [tokens, rows].
  Tensor times(const Tensor& x) const {
    if (!stored_) return product(m_, operand_of(m_, x, x.dtype()), operand_);
    const Tensor values = m_.packed(x);
    if (!blocks_) return m_.matmul(values, stored_);
    const Tensor scale = scale_for(m_, m_.sum_of_squares(values));
    const Tensor sums = m_.matmul(m_.divide(values, scale), stored_, blocks_);
    return m_.multiply(sums, scale, sums);
  }

 private:
  const Math& m_;
  Operand operand_;
  Tensor stored_;
  std::optional<DType> blocks_;
};

std::vector<Span> panels_of(const Math& m, const Tensor& matrix) {
  const int64_t row_bytes = std::max<int64_t>(matrix.size(1), 1) * size_of(matrix.dtype());
  return spans_of(matrix.size(0), std::min({m.limits().binding_bytes / row_bytes, m.limits().slice, kMostRows}));
}

int64_t most_tokens(const Math& m, int64_t in, int64_t out) {
  const int64_t flops = std::max<int64_t>(2 * in * out, 1);
  return std::min({m.limits().slice / std::max(in, out), m.limits().batch_flops / flops, kMostRows});
}

const Tensor& values_of(const Packed& matrix) { return dynamic_cast<const PackedTensor&>(matrix).values; }

// It fills the columns of y that the panel's rows give.
void apply_panel(const Math& m, const Tensor& x, const Panel& panel, Span columns, const Epilogue& epilogue,
                 const Tensor& y) {
  int64_t depth = x.size(1);
  std::vector<Panel> terms;
  for (const Term& term : epilogue.terms) {
    terms.emplace_back(m, slice(values_of(*term.matrix), 0, columns), x.size(0));
    depth = std::max(depth, term.x.size(1));
  }
  for (const Span tokens : spans_of(x.size(0), most_tokens(m, depth, columns.count))) {
    m.queue().check_for_stop();
    Tensor sums = panel.times(slice(x, 0, tokens));
    for (size_t i = 0; i < terms.size(); ++i) m.add(sums, terms[i].times(slice(epilogue.terms[i].x, 0, tokens)), sums);
    if (epilogue.bias) m.add(sums, slice(epilogue.bias, 0, columns), sums);
    sums = activated(m, sums, epilogue.activation, y.dtype());
    if (epilogue.gate) m.multiply(sums, block_of(epilogue.gate, tokens, columns), sums);
    if (epilogue.residual) {
      m.add(sums, block_of(epilogue.residual, tokens, columns), block_of(y, tokens, columns));
    } else {
      m.copy(sums, block_of(y, tokens, columns));
    }
  }
}

// The result is f32 [rows, columns, frames, in], with zeros wherever it reaches past the frames' edges.
Tensor patch_of(const Math& m, std::span<const Tensor> frames, Span rows, Span columns) {
  Tensor patch = m.empty({rows.count, columns.count, std::ssize(frames), frames[0].size(2)});
  const auto within = [](Span span, int64_t size) {
    const int64_t start = std::clamp<int64_t>(span.start, 0, size);
    return Span{start, std::clamp(span.stop(), start, size) - start};
  };
  const Span own_rows = within(rows, frames[0].size(0));
  const Span own_columns = within(columns, frames[0].size(1));
  if (own_rows.count < rows.count || own_columns.count < columns.count) m.fill(patch, 0);
  if (own_rows.count == 0 || own_columns.count == 0) return patch;
  const Tensor inside = block_of(patch, {own_rows.start - rows.start, own_rows.count},
                                 {own_columns.start - columns.start, own_columns.count});
  for (int64_t tap = 0; const Tensor& frame : frames)
    m.copy(block_of(frame, own_rows, own_columns), inside.select(2, tap++));
  return patch;
}

// This is im2col. Each window of the patch becomes a row of [frames, the filter's rows, its columns, in].
Tensor windows_of(const Math& m, const Tensor& patch, const Shape& filter) {
  if (!patch) return patch;
  const int64_t rows = patch.size(0) - filter[2] + 1;
  const int64_t columns = patch.size(1) - filter[3] + 1;
  const Tensor windows = m.empty({rows, columns, patch.size(2), filter[2], filter[3], filter[4]}, patch.dtype());
  for (int64_t i = 0; i < filter[2]; ++i) {
    for (int64_t j = 0; j < filter[3]; ++j)
      m.copy(block_of(patch, {i, rows}, {j, columns}), windows.select(3, i).select(3, j));
  }
  return windows.reshape({rows * columns, windows.count() / (rows * columns)});
}

}  // namespace

void linear(const Math& m, const Tensor& x, const Packed& matrix, const Epilogue& epilogue, const Tensor& y) {
  const auto* quantized = dynamic_cast<const BlockMatrix*>(&matrix);
  if (quantized == nullptr) {
    for (const Span rows : panels_of(m, values_of(matrix)))
      apply_panel(m, x, Panel(m, slice(values_of(matrix), 0, rows), x.size(0)), rows, epilogue, y);
    return;
  }
  for (int64_t first = 0; const EncodedPart& part : quantized->parts) {
    for (const Span rows : panels_of(m, part.codes))
      apply_panel(m, x, Panel(m, slice(part.codes, 0, rows), part.dtype), {first + rows.start, rows.count}, epilogue,
                  y);
    first += part.rows();
  }
}

void convolve(const Math& m, std::span<const Tensor> frames, const Tensor& filter, const Convolution& options,
              const Tensor& y) {
  const Shape& size = filter.shape();
  const int64_t tap = size[2] * size[3] * size[4];
  const int64_t depth = std::ssize(frames) * tap;
  // Missing frames are the earliest, so only the last taps count.
  const Tensor matrix = filter.reshape({size[0], size[1] * tap}).slice(1, size[1] * tap - depth, size[1] * tap);
  for (const Span channels : panels_of(m, matrix)) {
    const Operand panel = operand_of(m, slice(matrix, 0, channels), filter.dtype());
    // The windows are f16, so a tile can have more of them than a slice would.
    const int64_t pixels = std::min({most_tokens(m, 2 * std::ssize(frames) * size[4], channels.count),
                                     m.limits().binding_bytes / (depth * size_of(filter.dtype())),
                                     m.limits().batch_flops / (2 * depth * channels.count)});
    for (const Span columns : spans_of(y.size(1), pixels)) {
      for (const Span rows : spans_of(y.size(0), pixels / columns.count)) {
        m.queue().check_for_stop();
        const Operand patch =
            operand_with_one_scale(m,
                                   patch_of(m, frames, {rows.start - options.padding, rows.count + size[2] - 1},
                                            {columns.start - options.padding, columns.count + size[3] - 1}),
                                   filter.dtype());
        const Operand windows{windows_of(m, patch.high, size), windows_of(m, patch.low, size), patch.scale};
        const Tensor sums = product(m, windows, panel).unflatten(0, {rows.count, columns.count});
        const auto own = [&](const Tensor& all) { return slice(block_of(all, rows, columns), 2, channels); };
        if (options.residual) m.add(sums, own(options.residual), sums);
        if (options.bias) {
          m.add(sums, slice(options.bias, 0, channels), own(y));
        } else {
          m.copy(sums, own(y));
        }
      }
    }
  }
}

void resample(const Math& m, const Tensor& x, const Resampling& options, const Tensor& y) {
  const auto& [taps, first, step] = options;
  const int64_t phases = taps.size(0);
  const int64_t channels = x.size(1);
  const Tensor by_phase = y.unflatten(0, {y.size(0) / phases, phases});
  for (const Span span : spans_of(by_phase.size(0), m.limits().slice / (channels * std::max(step, phases)))) {
    // These are the samples that the span reads, where the first and the last go on for ever.
    const Span read{span.start * step + first, span.count * step + taps.size(1) - 1};
    const Tensor samples = m.empty({read.count, channels});
    const int64_t before = std::clamp<int64_t>(-read.start, 0, read.count);
    const int64_t after = std::clamp(x.size(0) - read.start, before, read.count);
    m.copy(x[0].broadcast({before, channels}), samples.slice(0, 0, before));
    if (after > before) m.copy(x.slice(0, read.start + before, read.start + after), samples.slice(0, before, after));
    m.copy(x[x.size(0) - 1].broadcast({read.count - after, channels}), samples.slice(0, after, read.count));

    const Tensor sums = m.empty({span.count, phases, channels});
    m.fill(sums, 0);
    for (int64_t j = 0; j < taps.size(1); ++j) {
      const Tensor under_tap =
          samples.slice(0, j, j + span.count * step).unflatten(0, {span.count, step}).slice(1, 0, 1);
      m.add(sums, m.multiply(under_tap.broadcast(sums.shape()), taps.slice(1, j, j + 1)), sums);
    }
    m.copy(sums, slice(by_phase, 0, span));
  }
}

}  // namespace mutoscope::ggml
