#include "families/h3/networks/modulation.h"

#include <algorithm>
#include <cmath>

#include "layers/timestep.h"

namespace mutoscope::h3 {
namespace {

constexpr const char* kTimeTable = "adaln_t_table";

}  // namespace

Modulation ModulationTable::at(Ops& ops, int64_t step) const {
  const int64_t layers = blocks_.size(1);
  const int64_t width = blocks_.size(3) / 6;
  const int64_t conditions = std::ssize(steps_);
  const Tensor rows = ops.empty({kRowCount, layers, 6 * width}, DType::f32);
  for (const ModulationRow row : {kVideoRow, kTextRow, kAudioRow}) ops.copy(blocks_[row].select(1, step), rows[row]);
  // A visual condition is never noisier than the video.
  ops.copy(blocks_[kVideoRow].select(1, steps_[step].video > kConditionTime ? step : conditions),
           rows[kConditionVideoRow]);
  ops.copy(blocks_[kAudioRow].select(1, conditions), rows[kConditionAudioRow]);
  return {rows.unflatten(2, {6, width}), out_[0][step].unflatten(0, {2, width}),
          out_[1][step].unflatten(0, {2, width})};
}

Modulator::Modulator(const TransformerConfig& config, WeightSet& weights)
    : config_(config), weights_(weights), ops_(weights.ops()), channels_(Scope(weights).channels(6 * config.width)) {
  const Scope root(weights);
  int64_t in = config.time_width;
  if (const auto table = weights.checkpoint().tensors.find(kTimeTable); table != weights.checkpoint().tensors.end()) {
    const Shape& shape = table->second.shape;
    if (shape.size() != 2 || shape[0] < 2 || shape[1] < 1) table->second.file.refuse("has a damaged adaln_t_table");
    weights.claim(time_table_.emplace(Piece::whole(kTimeTable, shape)));
    in = shape[1];
  } else {
    const LinearOptions options{.keep_f32 = true, .transient = true};
    time_embedder_.emplace(
        Linear(root / "time_embedder.linear_1", config.time_frequencies, config.time_hidden, options), Activation::silu,
        Linear(root / "time_embedder.linear_2", config.time_hidden, in, options));
  }

  const LinearOptions options{.keep_f32 = time_table_.has_value(), .transient = true};
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    const auto of_modality = [&](int64_t modality) {
      return Linear(root / "transformer_blocks" / layer / "adaln_proj.linear", in, 3 * channels_.whole,
                    {{modality * channels_.whole + channels_.start, channels_.count}}, options);
    };
    layers_.push_back({of_modality(kVideoRow), of_modality(kTextRow), of_modality(kAudioRow)});
  }
  out_.emplace(root / "norm_out.linear", in, 2 * config.width, options);
}

ModulationTable Modulator::table_for(std::span<const Times> steps) const {
  const int64_t count = std::ssize(steps) + 1;
  std::vector<float> times(2 * count);
  std::ranges::transform(steps, times.begin(), &Times::video);
  times[count - 1] = kConditionTime;
  std::ranges::transform(steps, times.begin() + count, &Times::audio);
  times.back() = 1;
  const Tensor inputs = embed(times);

  ModulationTable table;
  table.steps_.assign(steps.begin(), steps.end());
  table.blocks_ = ops_.empty({3, config_.layers, count, channels_.whole}, DType::f32);
  for (int64_t layer = 0; layer < config_.layers; ++layer) {
    for (const ModulationRow modality : {kVideoRow, kTextRow, kAudioRow}) {
      // Text is at the video's time.
      const Tensor input = inputs.unflatten(0, {2, count})[modality == kAudioRow ? 1 : 0];
      const Tensor rows = table.blocks_[modality][layer];
      if (!channels_.is_whole()) ops_.clear(rows);
      layers_[layer][modality].write_to(rows.slice(1, channels_.start, channels_.stop()), input);
      if (!channels_.is_whole()) weights_.ranks().sum_over_shards(ops_, rows);
    }
  }
  const Tensor out = out_.value()(inputs, {}, DType::f32).unflatten(0, {2, count});
  table.out_ = {out[0], out[1]};
  return table;
}

Tensor Modulator::embed(std::span<const float> times) const {
  if (time_embedder_) {
    const Tensor waves = ops_.empty({std::ssize(times), config_.time_frequencies}, DType::f32);
    for (int64_t i = 0; i < waves.size(0); ++i) ops_.copy(sinusoid(ops_, times[i], waves.size(1))[0], waves[i]);
    return ops_.activate((*time_embedder_)(waves), Activation::silu);
  }
  const Piece& piece = time_table_.value();
  return ops_.table({std::ssize(times), piece.shape[1]}, [&](std::span<float> inputs) {
    const Tensor table = weights_.read_floats(piece);
    for (auto next = inputs.begin(); const float time : times) {
      const float at = std::clamp(time, 0.0F, 1.0F) * static_cast<float>(table.size(0) - 1);
      const int64_t row = std::min(static_cast<int64_t>(at), table.size(0) - 2);
      const auto between = [share = at - static_cast<float>(row)](float a, float b) { return std::lerp(a, b, share); };
      next = std::ranges::transform(table[row].floats(), table[row + 1].floats(), next, between).out;
    }
  });
}

}  // namespace mutoscope::h3
