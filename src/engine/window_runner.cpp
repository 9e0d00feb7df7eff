#include "engine/window_runner.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "core/text.h"
#include "formats/audio.h"
#include "formats/disk_tensor.h"

namespace mutoscope {
namespace {

Shape with_length(Shape shape, int64_t length) {
  shape[1] = length;
  return shape;
}

Tensor end_of(const Tensor& latents, int64_t count) {
  return count == 0 ? Tensor() : part_of(latents, {latents.size(1) - count, count});
}

// A window's result goes into the whole video's latents, except what it was given of those.
void append(const Tensor& made, Span place, int64_t known, const Tensor& all) {
  copy_in_pieces(made.slice(1, known, place.count), all.slice(1, place.start + known, place.stop()), 1);
}

std::map<std::string, Tensor> past_to_save(const std::vector<Latents>& before, const Window& window) {
  std::map<std::string, Tensor> past;
  for (size_t i = 0; i < before.size() && window.known > 0; ++i)
    past[concat("past.video.", i)] = end_of(before[i].video, window.known);
  if (window.known_audio > 0) past["past.audio"] = end_of(before.back().audio, window.known_audio);
  return past;
}

}  // namespace

WindowRunner::WindowRunner(Timeline timeline, std::vector<Shape> stages, Shape audio, Codecs codecs)
    : timeline_(std::move(timeline)), codecs_(std::move(codecs)), audio_(std::move(audio)) {
  const Footage& footage = *timeline_.footage;
  for (const Shape& latents : stages) {
    Stage& stage =
        stages_.emplace_back(latents, EncodedClip::past_of(footage, codecs_.encoder, latents, codecs_.space_stride));
    const auto [width, height] = std::pair(latents[3] * codecs_.space_stride, latents[2] * codecs_.space_stride);
    const Shape whole = with_length(latents, timeline_.latent_frames());
    if (footage.init) stage.init = {codecs_.encoder, whole, footage.frames_of(footage.init, width, height)};
    if (footage.init && footage.mask) stage.kept = Tensor::placeholder({1, whole[1], whole[2], whole[3]});
    if (!footage.saved.video || latents == stages.back()) continue;
    // Latents can't be resized, so a smaller stage sees their frames. The last stage holds the latents themselves.
    const int64_t count = std::min(footage.past_latents, timeline_.windows[0].known + timeline_.time.unit_latents);
    decoded_end_ = std::make_shared<DecodedEnd>(codecs_.decoder, footage.saved.video, count);
    stage.past = {codecs_.encoder, with_length(latents, count),
                  [end = decoded_end_, width, height](int64_t index) { return end->frame(index, width, height); }};
  }

  if (audio_.empty()) return;
  const Window& first = timeline_.windows[0];
  if (footage.init || footage.replaces_sound()) {
    sound_ = Tensor::placeholder(with_length(audio_, timeline_.audio_length()));
  } else if (footage.has_clip_to_encode() && first.known_audio > 0) {
    sound_ = Tensor::placeholder(with_length(audio_, first.audio.start + first.known_audio));
  }
}

Latents WindowRunner::placeholders() const {
  return {Tensor::placeholder(with_length(stages_.back().latents, timeline_.latent_frames())),
          audio_.empty() ? Tensor() : Tensor::placeholder(with_length(audio_, timeline_.audio_length()))};
}

// A piece is a window's sound. The encoders are causal, except for a few convolutions, and a model has 25 to 40 latents
// a second.
AudioPieces WindowRunner::sound_pieces() const {
  const int64_t hop = std::llround(static_cast<double>(codecs_.sample_rate()) / timeline_.time.audio_rate);
  return {.length = audio_[1], .before = 32, .after = 8, .hop = hop};
}

std::vector<GivenLatents> WindowRunner::plan(Planner& planner, int64_t host_bytes) const {
  if (decoded_end_) decoded_end_->plan(planner);
  for (const Stage& stage : stages_) {
    stage.past.plan(planner, host_bytes);
    stage.init.plan(planner, host_bytes);
  }
  if (sound_) {
    AnyNetwork& encoder = codecs_.audio_encoder(planner.networks());
    encoder.weights.load(Planner::ignore);
    const AudioPieces pieces = sound_pieces();
    const Tensor samples = Tensor::placeholder({2, pieces.longest(sound_.size(1) + pieces.after) * pieces.hop});
    codecs_.encode_audio(planner.networks(), samples);
    planner.record(encoder, planner.take_work() * pieces.cost(sound_.size(1)), host_bytes + 2 * samples.bytes());
  }

  std::vector<Latents> before;
  before.reserve(stages_.size());
  for (const Stage& stage : stages_)
    before.push_back({Tensor::placeholder(stage.latents), audio_.empty() ? Tensor() : Tensor::placeholder(audio_)});
  return given_to(std::ranges::max(timeline_.windows, {}, &Window::known), before);
}

void WindowRunner::encode(Networks& networks, const Request& request, const ProgressSink& progress) {
  keeps_result_ = networks.ranks().leads();
  output_ = output_of(request, networks);
  if (decoded_end_) decoded_end_->decode(networks, output_);
  for (double done = 0; Stage& stage : stages_) {
    // A job has a past or a clip to change, and never both.
    const auto show = [&](double share) { progress((done + share) / static_cast<double>(stages_.size())); };
    stage.past.encode(networks, output_, show);
    stage.init.encode(networks, output_, show);
    if (stage.kept) stage.kept = kept_latents(stage.kept.shape(), networks.ops());
    done += 1;
  }
  if (sound_) encode_sound(networks);
}

void WindowRunner::encode_sound(Networks& networks) {
  const Footage& footage = *timeline_.footage;
  const int64_t rate = codecs_.sample_rate();
  const int64_t first = std::llround(static_cast<double>(footage.first_frame() * rate) / timeline_.fps);
  const AudioPieces pieces = sound_pieces();
  const int64_t samples = std::max<int64_t>(first, 0) + (sound_.size(1) + pieces.after) * pieces.hop;
  const Tensor track =
      footage.track.empty() ? Tensor() : read_track(footage.track, rate, samples, output_, networks.ops().stop());
  sound_ = disk_tensor(sound_.shape(), output_);
  pieces.encode(track, first, [&](const Tensor& piece) { return codecs_.encode_audio(networks, piece); }, sound_);
  release_encoder(codecs_.audio_encoder(networks));
}

// A latent is kept only if all of its pixels are. The others are restored after decoding.
Tensor WindowRunner::kept_latents(const Shape& latents, const Ops& ops) const {
  const int64_t stride = codecs_.space_stride;
  const FrameSource mask = timeline_.footage->mask_at(latents[3] * stride, latents[2] * stride);
  const TimeRule& time = timeline_.time;
  Tensor kept = disk_latents(latents, output_);
  for (int64_t frame = 0; frame < time.frames_in(time.units_of_latents(latents[1])); ++frame) {
    ops.check_for_stop();
    const std::span<float> cells = kept[0][time.latent_of(frame)].floats();
    if (frame == 0 || time.latent_of(frame) != time.latent_of(frame - 1)) std::ranges::fill(cells, 1.0F);
    const Tensor pixels = mask(frame);
    for (int64_t i = 0; const float white : pixels.floats()) {
      if (white > 0) cells[i / pixels.size(1) / stride * latents[3] + i % pixels.size(1) / stride] = 0;
      ++i;
    }
    drop_pages(kept);
  }
  return kept;
}

std::vector<Latents> WindowRunner::past() const {
  const Window& first = timeline_.windows[0];
  Tensor audio = sound_ ? sound_ : timeline_.footage->saved.audio;
  if (audio) audio = audio.slice(1, 0, std::min(first.audio.start + first.known_audio, audio.size(1)));
  std::vector<Latents> stages;
  stages.reserve(stages_.size());
  for (const Stage& stage : stages_) stages.push_back({stage.past.latents(), audio});
  return stages;
}

std::vector<GivenLatents> WindowRunner::given_to(const Window& window, const std::vector<Latents>& before) const {
  const Footage& footage = *timeline_.footage;
  std::vector<GivenLatents> all(stages_.size());
  for (size_t i = 0; i < all.size(); ++i) {
    GivenLatents& given = all[i];
    given.past = {end_of(before[i].video, window.known), end_of(before.back().audio, window.known_audio)};
    if (footage.init) given.clip.video = part_of(stages_[i].init.latents(), window.latents);
    if (stages_[i].kept) given.kept = part_of(stages_[i].kept, window.latents)[0];
    if (!sound_) continue;
    // A clip without sound starts from silence, which the model may change as much as it does the frames.
    if (footage.init) given.clip.audio = part_of(sound_, window.audio);
    if (footage.replaces_sound()) given.past.audio = part_of(sound_, window.audio);
  }
  return all;
}

std::vector<Latents> WindowRunner::saved_past(const Snapshot& saved, const Window& window) const {
  std::vector<Latents> before(stages_.size());
  for (size_t i = 0; i < before.size() && window.known > 0; ++i)
    before[i].video = saved.tensor(concat("past.video.", i), with_length(stages_[i].latents, window.known));
  if (window.known_audio > 0) before.back().audio = saved.tensor("past.audio", with_length(audio_, window.known_audio));
  return before;
}

Latents WindowRunner::run(DenoisingLoop& loop, const Hooks& hooks, const Sampler& sample) const {
  std::vector<Latents> before = past();
  if (!timeline_.is_long()) return sample(timeline_.windows[0], given_to(timeline_.windows[0], before)).back();

  Latents all = placeholders();
  if (keeps_result_) {
    all = {disk_latents(all.video.shape(), output_), all.audio ? disk_tensor(all.audio.shape(), output_) : Tensor()};
    for (const auto stream : {&Latents::video, &Latents::audio}) {
      if (const Tensor& old = before.back().*stream) append(old, {0, old.size(1)}, 0, all.*stream);
    }
  }
  const int64_t finished = loop.skip_finished_windows(timeline_.count());
  if (finished > 0) {
    before = saved_past(*loop.saved(), timeline_.windows[finished]);
    if (keeps_result_) hooks.snapshots->recall_windows(all);
  }
  for (const Window& window : std::span(timeline_.windows).subspan(finished)) {
    const bool is_first = &window == timeline_.windows.data();
    loop.start_window(window.first_new_frame, window.seed,
                      is_first ? std::map<std::string, Tensor>() : past_to_save(before, window));
    before = sample(window, given_to(window, before));
    if (!keeps_result_) continue;
    append(before.back().video, window.latents, window.known, all.video);
    if (all.audio) append(before.back().audio, window.audio, window.known_audio, all.audio);
    hooks.finish_window({all.video.slice(1, 0, window.latents.stop()),
                         all.audio ? all.audio.slice(1, 0, window.audio.stop()) : Tensor()});
  }
  return all;
}

}  // namespace mutoscope
