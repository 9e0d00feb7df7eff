#pragma once

#include <functional>
#include <optional>
#include <set>

#include "families/ltx2/networks/positions.h"
#include "layers/feed_forward.h"
#include "weights/blocks.h"

namespace mutoscope::ltx2 {

// A Pass is one prediction that guidance needs.
struct Pass {
  size_t prompt = 0;
  std::set<int64_t> bypassed;  // These blocks skip their self-attention.
  bool isolated = false;       // If true, video and audio don't attend to each other.
  bool spares_audio = false;   // If true, the audio keeps the first prompt and all of its self-attention.
};

// These tokens are given with a strength from 0 to 1, and have (1 - strength) times the timestep.
struct Held {
  Span tokens;
  float strength;
};

// Where two runs of a stream overlap, the later one counts.
using HeldTokens = PerModality<std::vector<Held>>;

class Transformer {
 public:
  using Config = TransformerConfig;
  using Streams = PerModality<Tensor>;

  Transformer(const TransformerConfig& config, WeightSet& weights);

  // Predicts each pass's velocities. The velocities and `latents` are f32 [tokens, channels], and each prompt is
  // [length, width], all on the device. The passes go through a block together, so a streamed block loads once, and a
  // pass costs nothing until it differs from the first pass. `progress` gets the fraction done.
  //
  // Cross-modal attention follows diffusers, and has the step's timestep throughout, unless some audio is held. Then it
  // follows upstream: a token's scale and shift come from its own timestep, and its gate from the other stream's. A
  // sound that is held whole has the timestep 0 as a stream too, in that gate and in its prompt's modulation.
  std::vector<Streams> forward(const Streams& latents, float timestep, const HeldTokens& held,
                               const std::vector<Streams>& prompts, const Positions& positions,
                               const std::vector<Pass>& passes, const std::function<void(double)>& progress) const;
  Tensor embed_video(const Tensor& tokens) const { return ends_[kVideo].in(tokens); }

 private:
  // A Clock turns a timestep into rows that are added to the blocks' modulation tables.
  struct Clock {
    Clock(const Scope& scope, int64_t width, int64_t rows);
    // `embedding` is [times, width], and the result is [times, rows, width].
    Tensor rows_of(const Tensor& embedding) const;
    Tensor rows_at(const std::vector<float>& timesteps) const;

    Ops* ops;
    int64_t rows;
    FeedForward embed;
    Linear project;
  };

  struct Clocks {
    Clocks(const TransformerConfig& config, const Scope& root, Modality modality);

    Clock main;
    Clock exchange;
    Clock exchange_gate;
    std::optional<Clock> prompt;
  };

  // All tensors are f32. `main` and `exchange` are [times, rows, width], and the others, which all tokens share, are
  // [rows, width].
  struct Modulation {
    Gate gate(int64_t row) const { return {main.select(1, row), segments}; }

    Tensor main;  // The rows are shift, scale and gate for self-attention, the feed-forward and the prompt's attention.
    Tensor prompt;    // The rows are the shift and scale of the prompt itself.
    Tensor exchange;  // The rows are scale and shift for audio to video, then for video to audio.
    Tensor exchange_gate;
    std::vector<Segment> segments;  // The segments say which tokens are at which timestep.
  };

  // A Half is one modality's part of a block.
  struct Half {
    Half(const TransformerConfig& config, const Scope& scope, Modality modality);

    Weight* table;
    Weight* prompt_table;
    Weight* exchange_table;
    Attention self;
    Attention prompt;
    Attention other;
    FeedForward feed_forward;
  };

  struct Ends {
    Ends(const TransformerConfig& config, const Scope& root, Modality modality);

    Linear in;
    Weight* table;
    Linear out;
  };

  using Block = PerModality<Half>;
  class Branches;

  void run(const Block& block, int64_t index, const PerModality<Modulation>& time, const std::vector<Streams>& prompts,
           const Positions& positions, Branches& branches) const;
  void exchange(const Block& block, const PerModality<Modulation>& m, const Positions& positions,
                const Streams& x) const;
  Tensor with_keyframe_embedding(Tensor video, const Positions& positions) const;
  Modulation modulation_of(const Half& half, const Modulation& time) const;
  // Row `row` of `m.main` is the shift, and the next row is the scale.
  Tensor modulate(const Tensor& x, const Modulation& m, int64_t row) const;

  TransformerConfig config_;
  Ops& ops_;
  const Ranks& ranks_;
  PerModality<Ends> ends_;
  Blocks<Clocks> clocks_;  // Each modality has one entry. Together they are as large as a block.
  Blocks<Block> blocks_;
  Weight* keyframe_embedding_ = nullptr;
};

}  // namespace mutoscope::ltx2
