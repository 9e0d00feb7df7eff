#include "families/h3/denoiser.h"

#include <algorithm>

namespace mutoscope::h3 {
namespace {

// The modulation is computed for this many steps at once, which covers all but the longest jobs.
constexpr int64_t kTableSteps = 64;

Shape grid_of(const Tensor& latents) {
  return {latents.size(1), latents.size(2) / kPatchSide, latents.size(3) / kPatchSide};
}

// Latents [channels, frames, height, width] are viewed as [frames, rows, columns, channels, 2, 2].
Tensor patches_of(const Tensor& latents) {
  const Shape grid = grid_of(latents);
  return latents.unflatten(3, {grid[2], kPatchSide}).unflatten(2, {grid[1], kPatchSide}).permute({1, 2, 4, 0, 3, 5});
}

Sequence sequence_of(const Settings& settings, const Context& context) {
  using enum Condition::Kind;
  Sequence sequence(context.text.size(0), context.vision_blocks);
  for (const auto& [kind, video_latents, audio_latents] : context.conditions) {
    const Shape grid = video_latents ? grid_of(video_latents) : settings.grid;
    const int64_t length = audio_latents ? audio_latents.size(1) : 0;
    const double last_frames_time =
        static_cast<double>((settings.timeline.window_frames() - 1) * kAudioLatentsPerSecond) / kFps;
    if (audio_latents) sequence.add_audio(length, grid, kConditionAudioRow);
    if (video_latents) sequence.add_video(grid, kConditionVideoRow, kind == last_frame ? last_frames_time : 0);
    // Given frames lie within the video's own time, and each reference takes time before it.
    if (kind == image) sequence.advance_clock(1);
    if (kind == audio) sequence.advance_clock(static_cast<double>(length));
    if (kind == video) sequence.advance_clock(std::max(static_cast<double>(length), Sequence::duration_of(grid[0])));
  }
  sequence.add_audio(settings.audio_length, settings.grid, kAudioRow);
  sequence.add_video(settings.grid, kVideoRow);
  return sequence;
}

class H3Denoiser final : public Denoiser {
 public:
  H3Denoiser(Network<Transformer>& network, const Settings& settings, const Context& context)
      : ops_(network.weights.ops()),
        transformer_(network.model),
        settings_(settings),
        context_(context),
        sequence_(sequence_of(settings, context)),
        rope_(sequence_.rope(ops_, settings.transformer)) {
    for (const EncodedCondition& condition : context.conditions) {
      if (condition.audio) conditions_.push_back(audio_tokens(condition.audio));
      if (condition.video) conditions_.push_back(video_tokens(condition.video));
    }
  }

  std::vector<Streams> velocities(const Streams& x, float sigma, std::span<const size_t> /*passes*/,
                                  const ProgressSink& progress) override {
    if (!text_) text_ = transformer_.refine(ops_.upload(context_.text));
    const Modulation modulation = modulation_at(sigma);
    const double ratio = settings_.shift_ratio;
    const double gain = audio_gain(sigma, ratio);
    const Tensor audio = ops_.multiply(audio_tokens(x[1]).values, constant(1 / gain));
    std::vector<Transformer::Tokens> media = conditions_;
    media.insert(media.end(), {{true, audio}, video_tokens(x[0])});
    const Transformer::Output toward_clean = transformer_.forward(text_, media, sequence_, rope_, modulation, progress);

    // The engine's velocity points toward the noise, and the audio's is that of its carried form.
    const Tensor video_velocity = ops_.download(ops_.multiply(toward_clean.video, constant(-1)));
    const Tensor audio_velocity =
        ops_.add(ops_.multiply(audio, constant(1 - ratio)), ops_.multiply(toward_clean.audio, constant(-ratio / gain)));
    const Tensor video = zeros_like(x[0]);
    if (!video.is_placeholder()) copy_elements(video_velocity.reshape(patches_of(video).shape()), patches_of(video));
    return {{video, ops_.download(audio_velocity).reshape(x[1].shape())}};
  }

  void on_new_weights() override {
    text_ = {};
    table_.reset();
  }

  // Only the video's change decides whether a step is reused, and the audio follows that choice.
  Tensor input_rows(const Streams& x) const override { return video_tokens(x[0]).values; }
  Tensor embed(const Tensor& rows) const override { return transformer_.embed_video(rows); }

 private:
  Tensor constant(double value) const { return ops_.constant({1}, static_cast<float>(value)); }

  Transformer::Tokens audio_tokens(const Tensor& latents) const { return {true, ops_.upload(latents).flatten(0)}; }
  Transformer::Tokens video_tokens(const Tensor& latents) const {
    const Shape shape{element_count(grid_of(latents)), settings_.transformer.patch_channels()};
    return {false, ops_.upload(convert(patches_of(latents), DType::f32).reshape(shape))};
  }

  // A plan's noise level is not in the schedule, and counts as the first.
  Modulation modulation_at(float sigma) {
    const std::span<const float> sigmas = settings_.schedule.timesteps;
    const int64_t step = (std::ranges::find(sigmas, sigma) - sigmas.begin()) % std::ssize(sigmas);
    if (!table_ || step < first_step_ || step >= first_step_ + kTableSteps) {
      std::vector<Times> times;
      for (const float level : sigmas.subspan(step, std::min(kTableSteps, std::ssize(sigmas) - step)))
        times.push_back({1 - level, static_cast<float>(1 - level / audio_gain(level, settings_.shift_ratio))});
      table_.reset();
      table_ = transformer_.modulator().table_for(times);
      first_step_ = step;
      ops_.backend().trim();
    }
    return table_->at(ops_, step - first_step_);
  }

  Ops& ops_;
  const Transformer& transformer_;
  const Settings& settings_;
  const Context& context_;
  Sequence sequence_;
  Tensor rope_;
  std::vector<Transformer::Tokens> conditions_;
  // LoRAs change these two, so they are computed when a step first needs them.
  Tensor text_;
  std::optional<ModulationTable> table_;
  int64_t first_step_ = 0;  // The table starts at this step.
};

}  // namespace

std::unique_ptr<Denoiser> make_denoiser(Network<Transformer>& network, const Settings& settings,
                                        const Context& context) {
  return std::make_unique<H3Denoiser>(network, settings, context);
}

}  // namespace mutoscope::h3
