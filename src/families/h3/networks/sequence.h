#pragma once

#include <array>

#include "families/h3/networks/modulation.h"

namespace mutoscope::h3 {

// The transformer attends over one sequence: text, conditions, audio and video. A Sequence gives each token its row of
// the modulation and its position (time, height, width). Time counts audio latents.
class Sequence {
 public:
  // `vision` lists Qwen's vision blocks among the text's tokens, which are modulated as video.
  Sequence(int64_t text_tokens, std::span<const Span> vision);

  // A grid is [latent frames, rows, columns] of tokens. `delay` is how long after the clock's time it starts.
  void add_video(const Shape& grid, ModulationRow row, double delay = 0);
  // The left channel's tokens come first, and lie on the first column of `beside`. The right channel's lie on the last.
  void add_audio(int64_t length, const Shape& beside, ModulationRow row);
  void advance_clock(double time) { clock_ += time; }
  // This many latent frames last so long.
  static double duration_of(int64_t latent_frames);

  int64_t tokens() const { return segments_.empty() ? 0 : segments_.back().stop; }
  const std::vector<Segment>& segments() const { return segments_; }
  // The result is the grid that was added last.
  const Shape& video_grid() const { return runs_.back().grid; }
  // The result lists what comes before that grid: the text, and then runs of video and of audio in turn.
  std::vector<Conditioning> conditioning() const;
  // The result is f32 [1, tokens, 1, pairs, 2], with the pairs of one axis after another.
  Tensor rope(const Ops& ops, const TransformerConfig& config) const;

 private:
  using Position = std::array<double, 3>;

  struct Run {
    int64_t tokens() const { return audio_length > 0 ? 2 * audio_length : element_count(grid); }
    Position position_of(int64_t token) const;

    Shape grid;
    double start_time;
    int64_t audio_length = 0;  // This is 0 for video.
  };

  void add_tokens(int64_t count, ModulationRow row);

  int64_t text_tokens_;
  double clock_;
  std::vector<Run> runs_;
  std::vector<Segment> segments_;
};

}  // namespace mutoscope::h3
