#pragma once

#include <functional>
#include <optional>
#include <set>

#include "families/ltx2/networks/positions.h"
#include "layers/feed_forward.h"
#include "weights/blocks.h"

namespace mutoscope::ltx2 {

// One prediction that guidance wants.
struct Pass {
  size_t prompt = 0;
  std::set<int64_t> bypassed;  // the blocks whose self-attention is left out
  bool isolated = false;       // video and audio don't hear each other
};

class Transformer {
 public:
  using Config = TransformerConfig;
  using Streams = PerModality<Tensor>;

  Transformer(const TransformerConfig& config, WeightSet& weights);

  // Predicts each pass's velocities. They and `latents` are f32 [tokens, channels], and each prompt is [length, width],
  // all on the device. The passes go through a block together, so a streamed block loads once, and a pass costs nothing
  // until it first differs from the first one. The video's tokens outside `noisy` are given, and have the timestep 0.
  // `progress` gets the fraction done.
  std::vector<Streams> forward(const Streams& latents, float timestep, const Span& noisy,
                               const std::vector<Streams>& prompts, const Positions& positions,
                               const std::vector<Pass>& passes, const std::function<void(double)>& progress) const;
  Tensor embed_video(const Tensor& tokens) const { return ends_[kVideo].in(tokens); }

 private:
  // Turns a timestep into rows that are added to the blocks' modulation tables.
  struct Clock {
    Clock(const Scope& scope, int64_t width, int64_t rows);
    // [times, width] to [times, rows, width]
    Tensor rows_of(const Tensor& embedding) const;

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

  // All are f32. `main` is [times, rows, width], and the others, which all tokens share, are [rows, width].
  struct Modulation {
    Gate gate(int64_t row) const { return {main.select(1, row), segments}; }

    Tensor main;      // shift, scale and gate for self-attention, the feed-forward and the prompt's attention
    Tensor prompt;    // shift and scale of the prompt itself
    Tensor exchange;  // scale and shift for audio to video, then for video to audio
    Tensor exchange_gate;
    std::vector<Segment> segments;  // which tokens are at which of the times
  };

  // One modality's share of a block.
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
  Modulation modulation_of(const Half& half, const Modulation& time) const;
  // With this row of `m.main` as the shift, and the next as the scale.
  Tensor modulate(const Tensor& x, const Modulation& m, int64_t row) const;

  TransformerConfig config_;
  Ops& ops_;
  PerModality<Ends> ends_;
  Blocks<Clocks> clocks_;  // by modality; together they are as large as a block
  Blocks<Block> blocks_;
};

}  // namespace mutoscope::ltx2
