#include "families/ltx2/networks/neighbourhood_block.h"

#include <algorithm>
#include <cmath>

#include "layers/feed_forward.h"

namespace mutoscope::ltx2 {
namespace {

constexpr float kNeighbourhoodEps = 1e-6F;

int64_t swiglu_width(int64_t width) { return round_up(4 * width, 16); }

// The result is f32 [positions, channels], with the cosine and the sine for each pair of channels.
Tensor axis_rotations(const Ops& ops, Span positions, int64_t channels) {
  return ops.table({positions.count, channels}, [=](std::span<float> values) {
    for (int64_t pair = 0; pair < channels; pair += 2) {
      const auto frequency =
          static_cast<float>(std::pow(10000.0, -static_cast<double>(pair) / static_cast<double>(channels)));
      for (int64_t i = 0; i < positions.count; ++i) {
        const float angle = static_cast<float>(positions.start + i) * frequency;
        values[i * channels + pair] = std::cos(angle);
        values[i * channels + pair + 1] = std::sin(angle);
      }
    }
  });
}

// `x` is [..., rows, columns, width] for the axes' keys. The result is the view of it for their queries.
Tensor at_the_queries(Tensor x, const Neighbourhoods& axes) {
  for (const int axis : {1, 2}) {
    const int64_t start = axes[axis].queries.start - axes[axis].keys().start;
    x = x.slice(axis - 4, start, start + axes[axis].queries.count);
  }
  return x;
}

// The result is the brick of frames that starts at `first`. Each block's bricks end where the next block's keys do, so
// that no frame waits between the two.
Span brick_from(int64_t first, const Neighbourhood& time, int64_t block) {
  const int64_t length = std::min(kBrickSide, ceil_div(time.kernel, 2));
  const int64_t lag = block * ((time.kernel - 1) / 2);
  return {first, std::min(length - (first + lag) % length, time.size - first)};
}

}  // namespace

NeighbourhoodBlock::NeighbourhoodBlock(const Scope& scope, int64_t width, int64_t head_dim)
    : ops_(&scope.ops()),
      head_dim_(head_dim),
      attention_norm_(LearnedNorm::rms(scope / "norm1", width, kNeighbourhoodEps)),
      to_q_(scope / "attn.to_q", width, width),
      to_k_(scope / "attn.to_k", width, width),
      to_v_(scope / "attn.to_v", width, width),
      q_gain_(&(scope / "attn.norm_q.weight").plain({head_dim})),
      k_gain_(&(scope / "attn.norm_k.weight").plain({head_dim})),
      to_out_(scope / "attn.to_out.0", width, width),
      feed_forward_norm_(LearnedNorm::rms(scope / "norm2", width, kNeighbourhoodEps)),
      gate_(scope / "mlp.w_gate", width, swiglu_width(width), {.bias = false}),
      up_(scope / "mlp.w_up", width, swiglu_width(width), {.bias = false}),
      down_(scope / "mlp.w_down", swiglu_width(width), width, {.bias = false}) {}

Frames NeighbourhoodBlock::operator()(Frames x, const Neighbourhoods& axes, int64_t index,
                                      const Tensor& modulation) const {
  // The window holds the input from the frame `oldest` on, and `attended` is the attention's result for `brick`.
  return [=, this, x = std::move(x), window = std::deque<Tensor>(), oldest = int64_t{0}, next = int64_t{0},
          brick = Span{0, 0}, attended = Tensor()]() mutable -> Tensor {
    const Neighbourhood& time = axes[0];
    if (next == time.size) return {};
    if (next == brick.stop()) {
      brick = brick_from(next, time, index);
      while (oldest + std::ssize(window) < time.keys_of(brick).stop()) window.push_back(x());
      attended = attend(window, {{{time.size, time.kernel, brick}, axes[1], axes[2]}}, modulation);
    }
    Tensor y = finish(at_the_queries(window[next - oldest], axes), attended[next - brick.start], modulation);
    if (++next == brick.stop()) attended = {};
    for (const int64_t needed = next < time.size ? time.keys_of({next, 1}).start : next; oldest < needed; ++oldest)
      window.pop_front();
    return y;
  };
}

// Scores depend only on distances, so time counts from the window's start and stays exact in a long video.
Tensor NeighbourhoodBlock::attend(const std::deque<Tensor>& window, const Neighbourhoods& axes,
                                  const Tensor& modulation) const {
  const int64_t frames = std::ssize(window);
  const int64_t rows = window[0].size(0);
  const int64_t columns = window[0].size(1);
  const int64_t width = window[0].size(2);
  const Tensor q = ops_->empty({axes[0].queries.count, rows, columns, width}, ops_->type());
  const Tensor k = ops_->empty({frames, rows, columns, width}, ops_->type());
  const Tensor v = ops_->empty(k.shape(), ops_->type());

  // About a quarter of a head's channels turn with time, and rows and columns share the rest.
  const int64_t per_space = round_up(head_dim_ * 3 / 8, 2);
  const int64_t per_time = head_dim_ - 2 * per_space;
  const Tensor rope = ops_->empty({rows, columns, head_dim_}, DType::f32);
  const auto set_rotations = [&](int64_t first, const Tensor& table) {
    const Tensor channels = rope.slice(2, first, first + table.size(-1));
    ops_->copy(table.broadcast(channels.shape()), channels);
  };
  set_rotations(per_time, axis_rotations(*ops_, axes[1].keys(), per_space).unsqueeze(1));
  set_rotations(per_time + per_space, axis_rotations(*ops_, axes[2].keys(), per_space));
  const Tensor times = per_time > 0 ? axis_rotations(*ops_, {0, frames}, per_time) : Tensor();

  for (int64_t frame = 0; frame < frames; ++frame) {
    if (times) set_rotations(0, times[frame]);
    const Tensor x = normalized(window[frame].flatten(0), attention_norm_, modulation, 0);
    const auto project = [&](const Linear& layer, Weight& gain, const Tensor& y) {
      layer.write_to(y.flatten(0), x);
      ops_->rms_rope(y.reshape({1, rows * columns, width / head_dim_, head_dim_}),
                     {.gain = gain.tensor(),
                      .rope = rope.reshape({1, rows * columns, 1, head_dim_ / 2, 2}),
                      .eps = kNeighbourhoodEps,
                      .interleaved = true});
    };
    const int64_t query = axes[0].keys().start + frame - axes[0].queries.start;
    if (0 <= query && query < q.size(0)) project(to_q_, *q_gain_, q[query]);
    project(to_k_, *k_gain_, k[frame]);
    to_v_.write_to(v[frame].flatten(0), x);
  }
  Tensor own = at_the_queries(q, axes);
  attend_to_neighbours(*ops_, own, k, v, axes, head_dim_);
  return own;
}

Tensor NeighbourhoodBlock::finish(const Tensor& input, const Tensor& attended, const Tensor& modulation) const {
  Tensor frame = ops_->contiguous(input, DType::f32);
  const Tensor x = frame.flatten(0);
  to_out_.add_to(x, ops_->operand(attended).flatten(0));
  for_token_slices(x.size(0), {&gate_, &up_, &down_}, [&](const auto& own) {
    const Tensor y = normalized(own(x), feed_forward_norm_, modulation, 3);
    down_.add_to(own(x), gate_(y, {.activation = Activation::silu, .gate = up_(y)}));
  });
  return frame;
}

Tensor NeighbourhoodBlock::normalized(const Tensor& x, const LearnedNorm& norm, const Tensor& modulation,
                                      int64_t row) const {
  return modulation ? ops_->norm_modulate(x, norm.norm(), modulation[row + 1], modulation[row], ops_->type()) : norm(x);
}

}  // namespace mutoscope::ltx2
