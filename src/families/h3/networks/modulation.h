#pragma once

#include <array>
#include <optional>

#include "families/h3/networks/config.h"
#include "layers/feed_forward.h"

// Two fifths of the transformer's weights only turn the time into shifts, scales and gates. They are run once for all
// of a job's times, one matrix after another, and so are never resident.
namespace mutoscope::h3 {

// A token's row of the modulation depends on its modality and its time. The first three are the modalities, in the
// order of `adaln_proj`'s outputs.
enum ModulationRow : uint8_t { kVideoRow, kTextRow, kAudioRow, kConditionVideoRow, kConditionAudioRow, kRowCount };

// A visual condition holds this much signal, and noise for the rest.
constexpr float kConditionTime = 0.999F;

// Time runs from 0, which is noise, to 1.
struct Times {
  float video;
  float audio;
};

// These are one step's rows, in f32.
struct Modulation {
  Tensor blocks;     // [rows, layers, 6, width]: shift, scale and gate for the attention, then for the feed-forward
  Tensor video_out;  // [2, width]: the last norm's shift and scale
  Tensor audio_out;
};

// A ModulationTable holds the rows of several steps. Each tensor has a time for each step, and one for conditions.
class ModulationTable {
 public:
  Modulation at(Ops& ops, int64_t step) const;

 private:
  friend class Modulator;

  std::vector<Times> steps_;
  Tensor blocks_;              // [modalities, layers, times, 6 * width]
  std::array<Tensor, 2> out_;  // The video's and the audio's are each [times, 2 * width].
};

class Modulator {
 public:
  Modulator(const TransformerConfig& config, WeightSet& weights);

  ModulationTable table_for(std::span<const Times> steps) const;

 private:
  // The result is the input of every modulation layer, as f32 [times, channels].
  Tensor embed(std::span<const float> times) const;

  TransformerConfig config_;
  WeightSet& weights_;
  Ops& ops_;
  // A pruned checkpoint has a table of that input in place of the time embedder.
  std::optional<Piece> time_table_;
  std::optional<FeedForward> time_embedder_;
  Share channels_;                             // The ranks share each modality's outputs.
  std::vector<std::array<Linear, 3>> layers_;  // Each block has one for each modality.
  std::optional<Linear> out_;
};

}  // namespace mutoscope::h3
