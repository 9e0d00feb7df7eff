#include "output/composition.h"

#include <algorithm>
#include <cmath>

#include "core/text.h"
#include "formats/audio.h"
#include "formats/disk_tensor.h"

namespace mutoscope {
namespace {

// A clip's sound fades into the model's over this long, since a step in the signal would click.
constexpr double kFadeSeconds = 0.01;

class Composition final : public Decoding {
 public:
  Composition(std::unique_ptr<Decoding> decoding, const Footage& footage, double fps)
      : decoding_(std::move(decoding)), footage_(footage), fps_(fps), decoded_(decoding_->format(fps)) {}

  VideoFormat format(double fps) const override {
    VideoFormat video = decoding_->format(fps);
    video.frames += footage_.first_frame();
    if (footage_.past_clip || !footage_.track.empty()) {
      const int64_t rate = decoded_.audio.channels > 0 ? decoded_.audio.rate : footage_.track_rate;
      video.audio = {rate > 0 ? 2 : 0, std::llround(static_cast<double>(video.frames * rate) / fps_), rate};
    }
    return video;
  }

  void expect_windows() override { decoding_->expect_windows(); }
  void plan(Planner& planner) override { decoding_->plan(planner); }

  Tensor decode_audio(Networks& networks, const Latents& latents, const Hooks& hooks,
                      const std::string& output) const override {
    const AudioFormat audio = format(fps_).audio;
    Tensor made = decoding_->decode_audio(networks, latents, hooks, output);
    if (audio.channels == 0 || (!footage_.past_clip && footage_.track.empty())) return made;
    Tensor track = track_at(audio, output, networks.ops().stop());
    if (footage_.track_is_past) go_on_with(made, track, audio.rate);
    return track;
  }

  void play_lead_in(const FrameSink& sink) const override {
    if (!footage_.past_clip) return;
    const FrameSource frames = footage_.frames_of(footage_.past_clip, decoded_.width, decoded_.height);
    // The sink changes a frame in place.
    for (int64_t i = 0; i < footage_.past_clip->frames(); ++i) sink(convert(frames(i), DType::f32));
  }

  void decode_frames(Networks& networks, const Latents& latents, const Hooks& hooks, const std::string& output,
                     const FrameSink& sink) const override {
    decoding_->decode_frames(networks, latents, hooks, output,
                             [&sink, compose = start_composing()](const Tensor& frame) { compose(frame, sink); });
  }

  ChunkDecoder start_chunks(Networks& networks, const Hooks& hooks) const override {
    return [decode = decoding_->start_chunks(networks, hooks), compose = start_composing()](const Tensor& latents,
                                                                                            const FrameSink& sink) {
      decode(latents, [&](const Tensor& frame) { compose(frame, sink); });
    };
  }

 private:
  // A saved sound at another rate than the model's is left out, since the audio latents hold that sound too.
  bool has_track_at(int64_t rate) const {
    return !footage_.track.empty() && (!footage_.saved_sound || footage_.track_rate == rate);
  }

  Tensor track_at(const AudioFormat& audio, const std::string& output, const std::stop_token& stop) const {
    if (has_track_at(audio.rate) && !footage_.saved_sound) {
      Tensor track = read_track(footage_.track, audio.rate, audio.samples, output, stop);
      if (!track) throw RunError(footage_.track + ": has lost its audio since the job began");
      return track;
    }
    Tensor track = disk_tensor({2, audio.samples}, output);
    if (!has_track_at(audio.rate)) return track;
    const int64_t count = std::min(audio.samples, footage_.saved_sound.size(1));
    copy_in_pieces(footage_.saved_sound.slice(1, 0, count), track.slice(1, 0, count), 1);
    return track;
  }

  // The result takes one video's decoded frames in turn, and passes on those that the output shows.
  std::function<void(const Tensor&, const FrameSink&)> start_composing() const {
    const bool is_masked = footage_.init && footage_.mask;
    return [skipped = footage_.past_clip ? footage_.past_frames : 0,
            clip = is_masked ? footage_.frames_of(footage_.init, decoded_.width, decoded_.height) : nullptr,
            mask = is_masked ? footage_.mask_at(decoded_.width, decoded_.height) : nullptr,
            index = int64_t{0}](const Tensor& frame, const FrameSink& sink) mutable {
      if (mask) restore(frame, clip(index), mask(index));
      if (index++ >= skipped) sink(frame);
    };
  }

  static void restore(const Tensor& frame, const Tensor& original, const Tensor& mask) {
    const std::span<const float> kept = original.floats();
    const std::span<const float> white = mask.floats();
    for (size_t i = 0; float& value : frame.floats()) {
      if (std::isfinite(value)) value = std::lerp(kept[i], std::clamp(value, -1.0F, 1.0F), white[i / 3]);
      ++i;
    }
  }

  // From the clip's end on, the track becomes what the model has made, or else silence.
  void go_on_with(const Tensor& made, const Tensor& track, int64_t rate) const {
    const auto sample_at = [&](int64_t frame) { return std::llround(static_cast<double>(frame * rate) / fps_); };
    const int64_t offset = sample_at(footage_.first_frame());
    const int64_t join = footage_.saved_sound && !has_track_at(rate) ? offset : sample_at(footage_.past_clip->frames());
    const int64_t fade =
        std::clamp<int64_t>(std::llround(kFadeSeconds * static_cast<double>(rate)), 1, std::max<int64_t>(join, 1));
    const int64_t first = std::max<int64_t>(join - fade, 0);
    for (int64_t channel = 0; channel < 2; ++channel) {
      const std::span<const float> added = made ? made[channel % made.size(0)].floats() : std::span<float>();
      const std::span<float> samples = track[channel].floats();
      for (const Span& piece : pieces_of(track, 1)) {
        for (int64_t i = std::max(piece.start, first); i < piece.stop(); ++i) {
          const float value = i >= offset && i - offset < std::ssize(added) ? added[i - offset] : 0;
          samples[i] = std::lerp(samples[i], value,
                                 std::min(static_cast<float>(i - first + 1) / static_cast<float>(fade), 1.0F));
        }
        drop_pages(track);
        drop_pages(made);
      }
    }
  }

  std::unique_ptr<Decoding> decoding_;
  const Footage& footage_;
  double fps_;
  VideoFormat decoded_;
};

}  // namespace

std::unique_ptr<Decoding> decoding_with(const Footage* footage, const Recipe& recipe, Latents latents, double fps) {
  if (footage == nullptr) return recipe.decoding_of(latents);
  if (footage->replaces_sound()) latents.audio = {};
  return std::make_unique<Composition>(recipe.decoding_of(latents), *footage, fps);
}

void describe_footage(const Footage* footage, const Request& request, OutputDescription& output) {
  if (footage == nullptr) return;
  const auto add = [&](bool is_needed, const char* flag, const std::string& value) {
    if (is_needed) output.footage_flags += concat(" ", flag, " ", shell_word(value));
  };
  const bool is_masked = footage->init && footage->mask;
  add(footage->past_clip != nullptr, "--extend", request.extend);
  add(is_masked || (footage->init && footage->track == request.init_video), "--init-video", request.init_video);
  add(is_masked, "--mask", request.mask);
  add(!request.audio.empty(), "--audio", request.audio);
  if (output.footage_flags.empty()) return;
  add(footage->fit != Fit::crop, "--fit", request.fit.value_or(""));
  output.past_frames = footage->past_clip ? footage->past_frames : 0;
}

}  // namespace mutoscope
